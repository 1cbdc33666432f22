#!/bin/bash
# usage: label-roles.sh NODE_NAME
# A kubelet may not set node-role.kubernetes.io/* labels, so it sets role.node.kubernetes.io/*, which this script copies.
# The control plane role is never copied: each controller sets it only on its own node, NODE_NAME.
set -euo pipefail
node_name=$1
pending_label=node.kubernetes.io/roles-pending

until kubectl label --overwrite node "$node_name" node-role.kubernetes.io/control-plane=; do sleep 2; done

# Prints the name and the role labels of each node with $pending_label.
watch_role_requests() {
  kubectl get nodes --selector="$pending_label" --watch --output=json |
    jq --raw-output --unbuffered '.metadata | [.name] + [.labels | to_entries[]
      | select(.key | test("^role[.]node[.]kubernetes[.]io/(?!(control-plane|master)$)"))
      | "node-role.kubernetes.io/\(.key | split("/")[1])=\(.value)"] | join(" ")'
}

# Not a pipeline: after a failure in the loop, a pipeline would not exit until the next watch event.
while read -ra name_and_labels; do
  kubectl label --overwrite node "${name_and_labels[@]}" "$pending_label-"
done < <(watch_role_requests)
