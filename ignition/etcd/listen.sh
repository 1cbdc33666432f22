#!/bin/bash
# usage: listen.sh SOCAT_ADDRESS
# Sets the bootstrap policy to `deny` once any machine with this cluster's CA announces that the cluster has run.
set -uo pipefail
# shellcheck source=common.sh
source /etc/firesteel/etcd/common.sh
listen_address=$1

[[ ! -e $policy_file ]] || exit 0
ca_fingerprint=$(jq --exit-status --raw-output .ca /etc/firesteel/machine.json) || exit
exec {datagram_descriptor}< <(exec socat -u "$listen_address" STDOUT)
socat_pid=$!
if ! message=$(grep --text --max-count 1 --line-regexp "$ca_fingerprint [a-z0-9.-]*" <&"$datagram_descriptor"); then
  exit_with_error "cannot listen on $listen_address"
fi
kill "$socat_pid"
sender_name=${message#* }
echo "$sender_name announces that this cluster has run"
[[ -e $policy_file ]] || write_policy deny
