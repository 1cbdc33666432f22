#!/bin/bash
# Runs once etcd is serving. Exits when this member is a voting member with the configured peer URL.
set -uo pipefail
# shellcheck source=common.sh
source /etc/firesteel/etcd/common.sh

write_policy deny

# A learner rejects membership requests, so they are also sent to the voters.
list_voter_urls() {
  fetch_url "$peer_url/members" | jq -r '[.[] | select(.isLearner | not).clientURLs[0] // empty] | join(",")'
}

find_own_entry() { list_members "$1" 2>/dev/null | awk -F'|' -v name="$member_name" '$3 == name'; }

while kill -0 "$MAINPID" 2>/dev/null; do
  endpoints=$client_url,$(list_voter_urls)
  endpoints=${endpoints%,}
  IFS='|' read -r member_id _ _ registered_peer_url _ is_learner < <(find_own_entry "$endpoints")
  if [[ -z $member_id ]]; then
    log_wait_reason "no cluster with a quorum lists member $member_name"
  elif [[ $registered_peer_url != "$peer_url" ]]; then
    # A single member leaves loopback when the site gains a vip or an endpoint.
    run_etcdctl "$endpoints" member update "$member_id" --peer-urls "$peer_url" && continue
  elif [[ $is_learner == false ]]; then
    exit 0
  elif output=$(run_etcdctl "$endpoints" member promote "$member_id" 2>&1); then
    echo "promoted $member_name from learner to voting member"
    exit 0
  else
    log_wait_reason "cannot promote $member_name to voting member yet (${output##*Error: })"
  fi
  sleep 1
done
