#!/bin/bash
# usage: probe.sh URL INITIAL_DELAY PERIOD TIMEOUT FAILURE_THRESHOLD
# Kills a hung member, so that systemd restarts it. URL is the member's /livez, which requires no quorum.
set -uo pipefail
liveness_url=$1 initial_delay=$2 period=$3 timeout=$4 failure_threshold=$5
metrics_url=${liveness_url%/*}/metrics

query_endpoint() { curl --silent --fail --noproxy '*' --max-time "$timeout" "$1"; }

is_hung() {
  query_endpoint "$liveness_url" >/dev/null
  case $? in
  # 7 is a refused connection: the member is waiting for peers or replaying its log.
  0 | 7) return 1 ;;
  esac
  # Defragmentation blocks reads until it ends, and a restart would only repeat it.
  ! grep -qx 'etcd_disk_defrag_inflight 1' <(query_endpoint "$metrics_url")
}

while sleep "$initial_delay"; do
  failure_count=0
  while ((failure_count < failure_threshold)); do
    sleep "$period"
    if is_hung; then ((++failure_count)); else failure_count=0; fi
  done
  echo "$liveness_url failed $failure_threshold consecutive checks: restarting etcd"
  systemctl kill --signal=KILL etcd.service
done
