#!/bin/bash
# Functions that set a node's routes. `apply.sh` calls them with this node's values.

# A dedicated protocol number identifies these routes, and keeps NetworkManager from tracking them.
route_protocol=70

# format_address VARIABLE FORMAT NUMBER: passes NUMBER to printf as two IPv6 groups or four IPv4 octets.
format_address() {
  # shellcheck disable=SC2059 # The format is a parameter.
  case $2 in
  *:*) printf -v "$1" "$2" $(($3 >> 16)) $(($3 & 0xffff)) ;;
  *) printf -v "$1" "$2" $(($3 >> 24)) $(($3 >> 16 & 255)) $(($3 >> 8 & 255)) $(($3 & 255)) ;;
  esac
}

# Routes each pod block, except own_index, through the node address with the same index.
# Blocks and gateways are each `base + (index << shift)`.
route_blocks() {
  local first_index=$1 last_index=$2 own_index=$3 prefix_length=$4
  local block_format=$5 block_base=$6 block_shift=$7
  local gateway_format=$8 gateway_base=$9 gateway_shift=${10}
  local index block gateway
  for ((index = first_index; index <= last_index; index++)); do
    ((index != own_index)) || continue
    format_address block "$block_format" $((block_base + (index << block_shift)))
    format_address gateway "$gateway_format" $((gateway_base + (index << gateway_shift)))
    echo "route replace $block/$prefix_length via $gateway proto $route_protocol"
  done | ip -force -batch -
}
