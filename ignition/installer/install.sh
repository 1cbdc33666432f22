#!/bin/bash
# install.sh DISK MAC SERVER INSTALLER...
# Fetches this machine's config from the boot server, runs INSTALLER to write DISK, reports the result and reboots.
# The working directory contains the server's ca.crt. If SERVER is `none`, it contains machine.ign instead.
set -uo pipefail
umask 077
disk=$1 mac=$2 server=$3
shift 3

# send_request METHOD PATH NAME=VALUE...
# Saves the body in the file `response`, and prints the status code. After a transfer error, the output matches no code.
send_request() {
  local method=$1 path=$2 parameter query_options=()
  shift 2
  for parameter in "mac=$mac" "$@"; do
    query_options+=(--data-urlencode "$parameter")
  done
  : >response
  curl --silent --show-error --noproxy '*' --cacert ca.crt --connect-timeout 10 --max-time 120 --globoff \
    --request "$method" --get "${query_options[@]}" --output response --write-out '%{http_code}' \
    "https://$server$path" || echo ' (incomplete)'
}

# report_result NAME=VALUE...
# The number of attempts is limited, so that an installed machine reboots even if the server has been stopped.
report_result() {
  [ "$server" != none ] || return 0
  for _ in {1..60}; do
    case $(send_request POST /report "$@") in
      200 | 409) return ;;
    esac
    sleep 5
  done
}

# fail_install REASON
# Does not reboot, so that the journal can be read over SSH.
fail_install() {
  echo "failed: $1"
  report_result result=failed "reason=$1"
  exit 1
}

# reboot_machine MESSAGE
reboot_machine() {
  echo "$1"
  systemctl reboot
  exit
}

# Sets `signatures` to the types of the disk's partition tables and file systems, `disk_devices` to the disk and its
# descendants, and `label_conflict` and `etcd_data`. Does not write to the disk.
inspect_disk() {
  {
    signatures=$(wipefs --no-act --noheadings --output TYPE "$disk" | sort -u | paste -sd' ') &&
      disk_devices=$(lsblk --raw --noheadings --paths --output NAME,FSTYPE "$disk") &&
      find_label_conflicts
  } 2>log || fail_install "cannot read $disk: $(tail -1 log)"
  etcd_data=$(find_etcd_data)
}

# is_on_install_disk DEVICE
is_on_install_disk() {
  cut -d' ' -f1 <<<"$disk_devices" | grep -qxF "$1"
}

# Sets `label_conflict` to a message if another disk has a label by which either operating system finds a file system.
find_label_conflicts() {
  local all_devices device label parent
  # Major number 7 is that of the live system's loop devices.
  all_devices=$(lsblk --raw --noheadings --paths --exclude 7 --output NAME,LABEL,PKNAME) || return
  label_conflict=
  while read -r device label parent; do
    if [[ $label =~ ^(boot|ROOT|OEM)$ ]] && ! is_on_install_disk "$device"; then
      label_conflict+="$device${parent:+ on $parent} has the label $label; "
    fi
  done <<<"$all_devices"
  if [ -n "$label_conflict" ]; then
    label_conflict+="another disk with such a label breaks the first boot: remove it, or run wipefs --all on each device"
  fi
}

# Prints `found` if the disk contains an etcd database, `unknown` if a file system is unreadable, and otherwise `none`.
find_etcd_data() {
  local device type mount_options database result=none
  # An etcd database in a container's files does not belong to this cluster.
  local excluded_paths='.*/\(lib/\(containerd\|containers\|docker\|kubelet\)\|ostree/repo\|usr\)'
  mkdir -p mountpoint
  while read -r device type; do
    # Without these options, even a read-only mount replays the journal onto the disk.
    case $type in
      ext3 | ext4 | xfs) mount_options=ro,norecovery ;;
      btrfs) mount_options=ro,rescue=nologreplay ;;
      ext2) mount_options=ro ;;
      crypto_LUKS | linux_raid_member)
        result=unknown
        continue
        ;;
      *) continue ;;
    esac
    if ! mount -t "$type" -o "$mount_options" "$device" mountpoint >&2; then
      result=unknown
      continue
    fi
    # On Fedora CoreOS, the default data directory is at depth 6.
    database=$(find mountpoint -maxdepth 11 -regex "$excluded_paths" -prune -o -path '*/member/snap/db' -print -quit) ||
      result=unknown
    umount mountpoint
    if [ -n "$database" ]; then
      echo found
      return
    fi
  done <<<"$disk_devices"
  echo "$result"
}

# Retries until the server serves the config, which is saved as machine.ign, or rejects the install.
fetch_config() {
  local status
  while :; do
    inspect_disk
    status=$(send_request GET /config "disk=$disk" "holds=$signatures" "etcd_data=$etcd_data" "conflict=$label_conflict")
    case $status in
      200) mv response machine.ign && return ;;
      409) reboot_machine "$disk was not modified: $(<response)" ;;
      410 | 412) fail_install "$(<response)" ;;
      [45]??) echo "waiting for $server: $(<response)" ;;
    esac
    sleep 5
  done
}

# Without a server, nothing can authorize a wipe.
require_blank_disk() {
  inspect_disk
  if [ "$etcd_data" = found ]; then
    fail_install "$disk was not modified: found etcd data, possibly the cluster's only copy"
  elif [ -n "$signatures" ]; then
    fail_install "$disk was not modified: it is not empty ($signatures). To install, run wipefs --all on it, and reboot"
  elif [ -n "$label_conflict" ]; then
    fail_install "$label_conflict"
  fi
}

udevadm settle
if [ "$server" = none ]; then
  require_blank_disk
else
  fetch_config
fi
if [ -n "$signatures" ]; then
  # The live system may have activated volumes on the disk, which keep it busy. Deactivating them loses no data.
  vgchange --activate n
  mdadm --stop --scan
fi
# flatcar-install, a bash script, copies the config to the btrfs OEM partition. Only a file that was created with
# nodatacow can be overwritten in place, as erase-oem-config.sh does later.
# shellcheck disable=SC2317,SC2329
mount() { command mount -o nodatacow "$@" 2>/dev/null || command mount "$@"; }
export -f mount
"$@" 2>&1 | tee log || fail_install "$1: $(grep . log | tail -3 | paste -sd' ')"
sync
report_result result=installed
reboot_machine "installed on $disk"
