#!/bin/bash
# A config that lists one member bootstraps a cluster if every other machine is off, even if the cluster has since
# grown. Stops that member when the older cluster connects to it, so that only one cluster serves the API.
set -uo pipefail
# shellcheck source=common.sh
source /etc/firesteel/etcd/common.sh

get_cluster_id() { run_etcdctl "$1" endpoint status --write-out fields 2>/dev/null | grep '^"ClusterID"'; }

# Succeeds if this member is its cluster's only one, and the peer lists this machine under another cluster ID.
is_in_older_cluster() {
  local other_peer_url=$1 own_member_count other_members other_client_url own_cluster_id other_cluster_id
  own_member_count=$(fetch_url "$peer_url/members" | jq length 2>/dev/null)
  [[ $own_member_count == 1 ]] || return
  other_members=$(fetch_url "$other_peer_url/members") || return
  [[ $other_members == \[*"\"$peer_url\""* ]] || return
  own_cluster_id=$(get_cluster_id "$client_url") || return
  other_client_url=$(find_client_url "$other_peer_url" <<<"$other_members")
  other_cluster_id=$(get_cluster_id "$other_client_url") || return
  [[ $own_cluster_id != "$other_cluster_id" ]]
}

while sleep 2; do
  while IFS='=' read -r address url; do
    is_in_older_cluster "$url" || continue
    systemctl stop etcd.service
    echo "stopped etcd: $address is a member of an older cluster that lists this machine"
    echo "to join that cluster, run '$bin_dir/etcd-admin set-aside' and reboot"
  done < <(list_connected_peers)
done
