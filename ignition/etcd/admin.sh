#!/bin/bash
set -euo pipefail
# shellcheck source=common.sh
source /etc/firesteel/etcd/common.sh

backup_dir=/var/lib/etcd-backups
max_backup_count=${KEEP:-4}

exit_with_usage() {
  cat >&2 <<END
usage: etcd-admin COMMAND
  ctl ARGUMENT...  runs etcdctl against this member
  backup           saves a snapshot in $backup_dir, keeps the newest $max_backup_count, and prints its path
  remove NAME      removes a member that is powered off from the cluster
  set-aside        stops this member and moves its data to a subdirectory, so that it starts empty
  restore FILE     starts a new cluster from a snapshot, with this machine as its only member
  reclaim          compacts the history, defragments every member, and clears the NOSPACE alarm
  bootstrap --destroy-etcd-data
                   allows the empty members to bootstrap an empty cluster, although a cluster has run before
END
  exit 2
}

format_timestamp() { date --utc +%Y%m%dT%H%M%SZ; }

require_empty_member() {
  if [[ -e $data_dir/member ]]; then
    exit_with_error "this member has data in $data_dir: run 'etcd-admin set-aside' on every etcd machine first"
  fi
}

save_backup() {
  [[ $max_backup_count =~ ^[1-9][0-9]*$ ]] || exit_with_error "KEEP must be an integer of at least 1, not '$max_backup_count'"
  local snapshot_file
  snapshot_file=$backup_dir/$member_name-$(format_timestamp).db
  install --directory --mode 0700 "$backup_dir"
  exec {lock_descriptor}<"$backup_dir"
  flock "$lock_descriptor"
  rm -f "$backup_dir"/*.part
  run_etcdctl "$client_url" snapshot save "$snapshot_file" >&2
  # The new snapshot is excluded by path: it does not sort first if the clock has been set back.
  find "$backup_dir" -name "$member_name-*Z.db" ! -path "$snapshot_file" |
    sort --reverse | tail -n "+$max_backup_count" | xargs --no-run-if-empty rm
  echo "$snapshot_file"
}

# remove_member NAME_OR_ID: a member that has never started has no name, only the ID that `ctl member list` prints.
remove_member() {
  local name_or_id=$1 member_id
  member_id=$(list_members "$client_url" | awk -F'|' -v member="$name_or_id" '$1 == member || $3 == member { print $1 }')
  [[ -n $member_id ]] || exit_with_error "no member has the name or ID $name_or_id"
  if [[ $(get_member_activity "$client_url" "$member_id") != inactive ]]; then
    exit_with_error "member $name_or_id is running: power it off first"
  fi
  run_etcdctl "$client_url" member remove "$member_id"
}

archive_data() {
  systemctl stop etcd.service
  [[ -e $data_dir/member ]] || return 0
  local archive_dir
  archive_dir=$(mktemp --directory "$data_dir/set-aside-$(format_timestamp)-XXX")
  mv "$data_dir/member" "$archive_dir/"
  if [[ -e $wal_dir ]]; then
    mv "$wal_dir" "$archive_dir/"
  fi
  echo "moved the data to $archive_dir"
}

# compute_revision_bump SNAPSHOT_FILE
# The restored revision must exceed every revision that clients have seen, even if this snapshot was restored before.
# It is derived from the clock, at a rate that no cluster sustains. If the clock is behind, the bump is a constant.
compute_revision_bump() {
  local -r revisions_per_second=100000 fallback_bump=1000000000
  local revision bump
  revision=$(read_revision "$1") || revision=0
  bump=$((EPOCHSECONDS * revisions_per_second - revision))
  echo $((bump > 0 ? bump : fallback_bump))
}

# restore_snapshot SNAPSHOT_FILE
restore_snapshot() {
  local snapshot_file=$1 staging_dir=$data_dir/restoring peer_name url revision_bump options=()
  require_empty_member
  while IFS='=' read -r peer_name url; do
    if [[ $(fetch_url "$url/members") == \[* ]]; then
      exit_with_error "$peer_name still runs a cluster: run 'etcd-admin set-aside' on $peer_name first"
    fi
  done < <(list_configured_members)
  revision_bump=$(compute_revision_bump "$snapshot_file")
  systemctl stop etcd.service
  # Unlike a snapshot, a member's database does not end with a checksum.
  if [[ $snapshot_file == */member/snap/db ]]; then
    options+=(--skip-hash-check)
  fi
  rm -rf "$staging_dir"
  # The revision is bumped and marked as compacted, so that every client invalidates its cache.
  "$bin_dir/etcdutl" snapshot restore "$snapshot_file" "${options[@]}" --data-dir "$staging_dir" --name "$member_name" \
    --initial-cluster "$member_name=$peer_url" --initial-advertise-peer-urls "$peer_url" \
    --initial-cluster-token "$(systemd-id128 new)" --bump-revision "$revision_bump" --mark-compacted
  chown -R etcd:etcd "$staging_dir"
  mv --no-target-directory "$staging_dir/member" "$data_dir/member"
  [[ -e $wal_dir ]] || mv "$data_dir/member/wal" "$wal_dir"
  rmdir "$staging_dir"
  systemctl start etcd.service
  echo "restored $snapshot_file; now run 'systemctl start etcd' on the other etcd machines"
}

reclaim_space() {
  local revision output
  revision=$(run_etcdctl "$client_url" endpoint status --write-out fields | awk '$1 == "\"Revision\"" { print $3 }')
  if ! output=$(run_etcdctl "$client_url" --command-timeout 10m compaction --physical "$revision" 2>&1); then
    [[ $output == *"has been compacted"* ]] || exit_with_error "$output"
  fi
  # etcdctl defragments one member at a time, so the other members keep serving.
  run_etcdctl "$client_url" --command-timeout 10m defrag --cluster
  if run_etcdctl "$client_url" alarm list | grep -v NOSPACE | grep .; then
    exit_with_error "cannot clear the alarms: an alarm other than NOSPACE is active"
  fi
  run_etcdctl "$client_url" alarm disarm
  # etcd raises the alarm again on the first write that exceeds the quota.
  if ! run_etcdctl "$client_url" put /firesteel/reclaim '' >/dev/null 2>&1; then
    exit_with_error "etcd still rejects writes: raise flags.etcd.quota-backend-bytes, push, and run 'etcd-admin reclaim' again"
  fi
  run_etcdctl "$client_url" del /firesteel/reclaim >/dev/null
  run_etcdctl "$client_url" endpoint status --cluster --write-out table
}

allow_bootstrap() {
  [[ $1 == --destroy-etcd-data ]] || exit_with_usage
  require_empty_member
  write_policy allow
  systemctl start --no-block etcd.service
  echo "an empty cluster starts once every configured member is empty and no API server responds"
}

[[ -r $key ]] || exit_with_error "cannot read $key: run etcd-admin with sudo"
case ${1:-}:$# in
ctl:*) run_etcdctl "$client_url" "${@:2}" ;;
backup:1) save_backup ;;
remove:2) remove_member "$2" ;;
restore:2) restore_snapshot "$2" ;;
set-aside:1) archive_data ;;
reclaim:1) reclaim_space ;;
bootstrap:2) allow_bootstrap "$2" ;;
*) exit_with_usage ;;
esac
