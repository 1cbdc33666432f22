#!/bin/bash
# usage: announce.sh API_URL SOCAT_ADDRESS...
# Once the cluster has been ready, announces that to each SOCAT_ADDRESS every second. An empty etcd member cannot
# query workers, since its config lists none.
set -uo pipefail
api_url=$1
targets=("${@:2}")
marker_file=$STATE_DIRECTORY/cluster-has-run
pki_dir=/etc/kubernetes/pki

# An etcd-only machine has no API client certificate, but has a bootstrap policy.
has_cluster_run() {
  grep -qsx deny /var/lib/firesteel-etcd/bootstrap-policy ||
    curl --silent --fail --output /dev/null --max-time 5 --noproxy '*' --globoff \
      --cacert $pki_dir/ca.crt --cert $pki_dir/kubelet-client.crt --key $pki_dir/kubelet.key "$api_url/readyz"
}

repeat_message() { while echo "$message"; do sleep 1; done; }

if [[ ! -e $marker_file ]]; then
  until has_cluster_run; do sleep 2; done
  touch "$marker_file" && sync "$STATE_DIRECTORY"
fi

message=$(jq --raw-output '"\(.ca) \(.name)"' /etc/firesteel/machine.json)
for target in "${targets[@]}"; do
  # socat exits if there is no route to the target.
  while :; do
    repeat_message | socat -u STDIN "$target"
    sleep 1
  done 2>/dev/null &
done
wait
