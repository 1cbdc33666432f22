#!/bin/bash
# usage: vip.sh prepare|watch|release OWN_ADDRESS VIP [READYZ_URL]
# Writes the interface name and the API server's readiness to files for keepalived, whose image has no curl.
own_address=$2 vip=$3 readiness_url=$4
state_dir=/run/firesteel-vip
failure_threshold=3

# Sets `link_name`. Fails if no link has $own_address.
find_link() {
  read -r _ link_name _ < <(ip -oneline address show to "$own_address")
}

# The rename keeps keepalived from reading a partial file.
write_state_file() {
  echo "$2" >"$state_dir/next" && mv "$state_dir/next" "$state_dir/$1"
}

prepare_state_files() {
  write_state_file unready 1
  until find_link; do sleep 1; done
  write_state_file interface.conf "interface $link_name"
}

release_vip() {
  write_state_file unready 1
  # keepalived does not remove the address if it is killed.
  if find_link; then ip address delete "$vip" dev "$link_name" 2>/dev/null; fi
  return 0
}

is_api_server_ready() {
  curl --silent --fail --output /dev/null --max-time 3 --noproxy '*' --globoff \
    --cacert /etc/kubernetes/pki/ca.crt "$readiness_url"
}

watch_api_server() {
  local is_marked_unready=yes failure_count=0
  while sleep 1; do
    if is_api_server_ready; then
      failure_count=0
      [[ $is_marked_unready ]] || continue
      echo "the API server is ready: this machine is eligible for $vip"
      is_marked_unready=
      write_state_file unready 0
    elif ((++failure_count == failure_threshold)); then
      echo "the API server is not ready: this machine is not eligible for $vip"
      is_marked_unready=yes
      release_vip
    fi
  done
}

case $1 in
prepare) prepare_state_files ;;
watch) watch_api_server ;;
release) release_vip ;;
esac
