#!/bin/bash
# usage: on-link-up.sh SCRIPT ADDRESS...
# Runs SCRIPT once the first ADDRESS is on a link with carrier, and again whenever any ADDRESS comes back up.
# Reads netlink events, so it works under both networkd and NetworkManager.
script=$1
shift
primary_address=$1
max_events_per_batch=1000
declare -A link_index_by_address # Has an entry for each address that is up.

# Waits for one event, and removes the entries of the addresses that went down.
read_event() {
  local event address link_index
  read -r event || exit 1
  for address in "${!link_index_by_address[@]}"; do
    link_index=${link_index_by_address[$address]}
    case $event in
    "$link_index: "*"<"*LOWER_UP*">"*) ;;
    "$link_index: "*"<"*">"* | "Deleted "*" $address/"*) unset 'link_index_by_address[$address]' ;;
    esac
  done
}

ip -oneline monitor link address | while true; do
  # The network manager adds its routes during the delay. A flapping link sends events forever, so the batch is bounded.
  sleep 1
  for ((event_count = 0; event_count < max_events_per_batch; event_count++)); do
    read -t 0 || break
    read_event
  done
  if [[ $has_new_address && ${link_index_by_address[$primary_address]} ]]; then
    bash "$script" </dev/null
  fi

  has_new_address=
  for address in "$@"; do
    [[ -z ${link_index_by_address[$address]} ]] || continue
    read -r index_field link_name _ < <(ip -oneline address show to "$address" -tentative) || continue
    [[ $(ip -oneline link show dev "$link_name") == *LOWER_UP* ]] || continue
    link_index_by_address[$address]=${index_field%:}
    has_new_address=yes
  done
  [[ $has_new_address ]] || read_event
done
