# shellcheck shell=bash
# Settings and functions shared by the etcd scripts.

# shellcheck source=/dev/null
source /etc/firesteel/etcd/settings
: "${bin_dir:?}" "${member_name:?}" "${peer_url:?}" "${client_url:?}" "${data_dir:?}" "${wal_dir:?}"
: "${ca:?}" "${cert:?}" "${key:?}"

# Connections to members never use a proxy.
export NO_PROXY='*' no_proxy='*'

# Contains `deny` once a cluster is known to have run, or `allow` after --destroy-etcd-data. Absent on a first install.
policy_file=/var/lib/firesteel-etcd/bootstrap-policy

# run_etcdctl ENDPOINTS ARGUMENT...
run_etcdctl() { "$bin_dir/etcdctl" --cacert "$ca" --cert "$cert" --key "$key" --endpoints "$@"; }

# fetch_url URL: prints the response body. Uses HTTP/1.1, since the peer port negotiates HTTP/2 but does not serve it.
fetch_url() {
  curl --silent --fail --http1.1 --cacert "$ca" --cert "$cert" --key "$key" --connect-timeout 2 --max-time 5 "$1"
}

# Prints NAME=PEER_URL for each member in this machine's config.
list_configured_members() { sed -n 's/^ETCD_INITIAL_CLUSTER=//p' /etc/etcd/members.env | tr -d '"' | tr , '\n'; }

# list_members ENDPOINTS: prints ID|STATUS|NAME|PEER_URL|CLIENT_URL|IS_LEARNER for each member. Requires a quorum.
list_members() { run_etcdctl "$1" member list | sed 's/, /|/g'; }

# get_received_byte_count CLIENT_URL SENDER_ID: prints the number of bytes that the member at CLIENT_URL has received
# from member SENDER_ID. Fails unless the member at CLIENT_URL is the leader.
get_received_byte_count() {
  fetch_url "$1/metrics" | awk -v series="etcd_network_peer_received_bytes_total{From=\"$2\"}" '
    $0 == "etcd_server_is_leader 1" { is_leader = 1 }
    $1 == series { byte_count = $2 }
    END { print byte_count; exit !is_leader }'
}

# get_member_activity ENDPOINTS MEMBER_ID: prints `active`, `inactive`, or nothing if the activity is unknown.
# An active member replies to each heartbeat of the leader. etcd's active peer count can be stale after a power loss.
get_member_activity() {
  local endpoints=$1 member_id=$2 candidate_id candidate_url count_before count_after
  while IFS='|' read -r candidate_id _ _ _ candidate_url _; do
    # Only the leader passes this check.
    count_before=$(get_received_byte_count "$candidate_url" "$member_id") || continue
    sleep 3
    count_after=$(get_received_byte_count "$candidate_url" "$member_id") || return
    if [[ $candidate_id == "$member_id" || $count_before != "$count_after" ]]; then
      echo active
    else
      echo inactive
    fi
    return
  done < <(list_members "$endpoints")
}

# Filters NAME=PEER_URL lines: removes this member's URL and duplicate URLs.
filter_other_peers() { awk -F= -v own_url="$peer_url" '$2 != own_url && !seen[$2]++'; }

# Prints ADDRESS=PEER_URL for each other address that is connected to the peer port.
list_connected_peers() {
  local port=${peer_url##*:}
  ss -Htn state connected "sport = :$port" | sed -E "s|.* ([^ ]+):[0-9]+ *$|\1=https://\1:$port|" | filter_other_peers
}

# find_client_url PEER_URL: reads a /members response, and prints the client URL of the member with PEER_URL.
find_client_url() { jq -r --arg url "$1" '.[] | select(.peerURLs[0] == $url).clientURLs[0] // ""'; }

read_policy() { cat "$policy_file" 2>/dev/null; }

# write_policy POLICY: replaces the policy file atomically and durably.
write_policy() {
  local policy=$1 temporary_file
  [[ $(read_policy) != "$policy" ]] || return 0
  temporary_file=$(mktemp "$policy_file.XXXXXX") || return
  echo "$policy" >"$temporary_file" || return
  chmod 644 "$temporary_file" || return
  sync "$temporary_file" || return
  mv --force "$temporary_file" "$policy_file" || return
  sync "${policy_file%/*}"
}

# read_revision FILE: prints the revision of a snapshot or database.
read_revision() { "$bin_dir/etcdutl" snapshot status --write-out json "$1" | jq --exit-status .revision; }

# log_wait_reason REASON: logs REASON unless it repeats the previous reason.
log_wait_reason() {
  [[ $1 == "${previous_wait_reason:-}" ]] || echo "waiting: $1"
  previous_wait_reason=$1
}

exit_with_error() {
  echo "$1" >&2
  exit 1
}
