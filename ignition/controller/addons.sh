#!/bin/bash
# Applies /etc/kubernetes/addons once per cluster, so that a reinstalled controller does not revert later changes.
set -euo pipefail
marker_configmap=(--namespace=kube-system configmap firesteel-addons)

until existing_marker=$(kubectl get --ignore-not-found --output=name "${marker_configmap[@]}"); do sleep 2; done
[ -z "$existing_marker" ] || exit 0

# A large CRD exceeds the annotation size limit of a client-side apply. Retried, since an object may precede its CRD.
until kubectl apply --server-side --force-conflicts --field-manager=firesteel --filename=/etc/kubernetes/addons; do
  sleep $((SECONDS < 300 ? 3 : 30))
done
kubectl create "${marker_configmap[@]}"
