#!/bin/bash
# Runs before etcd. If the data directory is empty, decides whether this member joins or bootstraps a cluster.
#
# Only $bootstrap_member may bootstrap a cluster, and the new cluster has no other member. Every other member
# joins as a learner, so the bootstrap has no race, and a reboot is safe at any point.
set -uo pipefail
# shellcheck source=common.sh
source /etc/firesteel/etcd/common.sh
: "${bootstrap_member:?}" "${api_urls:?}" "${peer_discovery_seconds:?}"

peer_address=${peer_url#https://}
membership_file=/run/etcd/members.env
# Members of other releases compare this exact text. They refuse to bootstrap on any longer response.
empty_status="empty, and $bootstrap_member may found"

# write_empty_status POLICY: writes the response that reports this member as empty, with POLICY if there is one.
write_empty_status() {
  local body=$empty_status${1:+; $1}
  printf 'HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s' "${#body}" "$body" >/run/etcd/members.new
  mv /run/etcd/members.new /run/etcd/members
}

# Serves that response over mutual TLS at /members, where a running member lists its cluster.
# s_server handles one connection at a time, so it is restarted periodically in case a connection stalls.
serve_empty_status() {
  local -r timeout_exit_status=124
  cd /run/etcd || return
  trap 'kill $! 2>/dev/null; wait; exit' TERM
  while :; do
    timeout 30 openssl s_server -HTTP -quiet -accept "$peer_address" -cert "$cert" -key "$key" \
      -CAfile "$ca" -no-CApath -no-CAstore -partial_chain -Verify 1 -verify_return_error &>/dev/null &
    wait $!
    if (($? != timeout_exit_status)); then
      log_wait_reason "cannot listen on $peer_address"
      sleep 1
    fi
  done
}

# Prints NAME=PEER_URL for the other configured members, then for the connected peers. A cluster that has gained
# members since this config was built keeps connecting to this member's address.
list_peers() {
  { list_configured_members && list_connected_peers; } | filter_other_peers
}

# join_cluster PEER_NAME ENDPOINT: adds this member to the peer's cluster as a learner, after removing any previous
# entry with the same name or peer URL. On failure, appends to `wait_reasons`.
join_cluster() {
  local peer_name=$1 endpoint=$2 members entry_id entry_name entry_url etcdctl_output
  if [[ -z $endpoint ]] || ! members=$(list_members "$endpoint" 2>/dev/null); then
    wait_reasons+=("$peer_name has data, but has no quorum or is a learner")
    return 1
  fi
  while IFS='|' read -r entry_id _ entry_name entry_url _; do
    [[ $entry_name == "$member_name" || $entry_url == "$peer_url" ]] || continue
    if [[ $(get_member_activity "$endpoint" "$entry_id") != inactive ]]; then
      wait_reasons+=("cannot replace member $entry_name at $entry_url: still active in the cluster of $peer_name")
      return 1
    fi
    change_membership "$peer_name" "$endpoint" remove "$entry_id" || return
    echo "removed this machine's previous member entry, $entry_id"
  done <<<"$members"
  change_membership "$peer_name" "$endpoint" add "$member_name" --learner --peer-urls "$peer_url" || return
  grep -E '^ETCD_INITIAL_CLUSTER(_STATE)?=' <<<"$etcdctl_output" >"$membership_file" || exit
  echo "joining the cluster of $peer_name as a learner"
}

# change_membership PEER_NAME ENDPOINT OPERATION ARGUMENT...: runs `etcdctl member OPERATION`, and sets the caller's
# `etcdctl_output`. etcd rejects a change that would put the quorum at risk.
change_membership() {
  local peer_name=$1 endpoint=$2 operation=$3
  if etcdctl_output=$(run_etcdctl "$endpoint" member "$operation" "${@:4}" 2>&1); then
    return 0
  fi
  local error=${etcdctl_output##*Error: }
  wait_reasons+=("$peer_name cannot $operation a member while another is down or joining ($error)")
  return 1
}

bootstrap_cluster() {
  # A new token gives a new cluster ID, so members of a previous cluster at these addresses reject this cluster.
  printf '%s\n' "ETCD_INITIAL_CLUSTER=$member_name=$peer_url" ETCD_INITIAL_CLUSTER_STATE=new \
    "ETCD_INITIAL_CLUSTER_TOKEN=$INVOCATION_ID" >"$membership_file" || exit
  echo "bootstrapping a new cluster: every configured member is empty, and no API server responds"
}

# Queries every peer once, and joins the first cluster that accepts this member. Otherwise fails, and sets
# `wait_reasons` to the conditions that prevent a bootstrap and `policies` to the empty members' bootstrap policies.
discover_cluster() {
  local peer_name url response
  wait_reasons=()
  policies=$(read_policy)
  write_empty_status "$policies"
  while IFS='=' read -r peer_name url; do
    response=$(fetch_url "$url/members") || response="curl: $?"
    case $response in
    "$empty_status" | "$empty_status; "*)
      policies+=${response#"$empty_status"}
      ;;
    empty*)
      wait_reasons+=("$peer_name is empty, but its config names a different bootstrap member")
      ;;
    \[*)
      if join_cluster "$peer_name" "$(find_client_url "$url" <<<"$response")"; then
        return 0
      fi
      ;;
    "curl: 60")
      wait_reasons+=("$peer_name has an untrusted certificate: it belongs to another cluster, or a clock is wrong")
      ;;
    *)
      if grep -qxF "$peer_name=$url" <(list_configured_members); then
        wait_reasons+=("$peer_name does not respond at $url, and may have data")
      fi
      ;;
    esac
  done < <(list_peers)
  return 1
}

# Prints the URL of a running API server. An API server starts serving only after it has connected to etcd, and still
# responds to /livez/ping after it has lost that connection.
find_running_api_server() {
  local url
  for url in "${api_urls[@]}"; do
    curl --silent --insecure --globoff --output /dev/null --connect-timeout 3 --max-time 10 "$url/livez/ping" &&
      echo "$url" &
  done | sort | grep --max-count 1 .
}

# Evaluates the result of the last `discover_cluster`. On failure, `wait_reasons` is not empty.
can_bootstrap_cluster() {
  local api_url
  ((${#wait_reasons[@]} == 0)) || return
  if [[ $policies == *deny* && $policies != *allow* ]]; then
    wait_reasons=("this cluster has run before, and no configured member has its data: restore a snapshot"
      "or, for an empty cluster, run: $bin_dir/etcd-admin bootstrap --destroy-etcd-data")
  elif [[ $member_name != "$bootstrap_member" ]]; then
    wait_reasons=("every configured member is empty, and only $bootstrap_member may bootstrap the cluster")
  elif ((query_start_seconds < peer_discovery_seconds)); then
    wait_reasons=("listening for members that this config does not list")
  elif ! systemctl --quiet is-active firesteel-etcd-listen.service; then
    wait_reasons=("firesteel-etcd-listen.service is not active, so a previous cluster cannot be detected")
  elif api_url=$(find_running_api_server); then
    wait_reasons=("an API server responds at $api_url, so a cluster exists, but no configured member has its data")
  elif [[ $(read_policy) == deny && $policies != *allow* ]]; then
    wait_reasons=("received an announcement after the members were queried")
  fi
  ((${#wait_reasons[@]} == 0))
}

has_write_ahead_log() { compgen -G "$wal_dir/*.wal" >/dev/null; }

# A failed first start leaves a database without keys: a sparse file of 16 MB at revision 0, or a truncated file.
has_stored_keys() {
  local database=$data_dir/member/snap/db revision nonzero_byte_count
  [[ -s $database ]] || return
  if revision=$(read_revision "$database" 2>/dev/null); then
    ((revision > 0))
  else
    nonzero_byte_count=$(tr --delete '\0' <"$database" | head --bytes 4096 | wc --bytes)
    ((nonzero_byte_count == 4096))
  fi
}

if has_write_ahead_log; then
  # Best effort: a full root file system must not stop a member that has data.
  write_policy deny
  exit 0
fi
if has_stored_keys; then
  exit_with_error "$data_dir has a database but no write-ahead log; to rejoin as an empty member, run: $bin_dir/etcd-admin set-aside"
fi
rm -rf "$data_dir/member"

write_empty_status "$(read_policy)"
serve_empty_status &
server_pid=$!
trap 'kill "$server_pid"; wait' EXIT
while :; do
  query_start_seconds=$SECONDS
  if discover_cluster; then
    break
  fi
  if can_bootstrap_cluster; then
    bootstrap_cluster
    break
  fi
  printf -v joined_reasons '%s; ' "${wait_reasons[@]}"
  log_wait_reason "${joined_reasons%; }"
  sleep 1
done
