# shellcheck shell=bash
# Applies one step of a push on a machine, checks the machine's health, and rolls back on failure.
#
# It runs as firesteel-push.service, so it completes without the SSH session. src/lifecycle/job.rs appends the settings
# below, the call to `main`, and five functions that consist of calls to the functions in this file:
# `check_preconditions`, `apply_changes`, `restart_units`, `can_roll_back` and `check_health`.

# Settings. The timeouts are in seconds.
declare -i operation_timeout health_timeout confirmation_timeout
declare should_relabel

work_directory=/run/firesteel-push

# Pod names by manifest path, for the static pods that this job has stopped.
declare -A stopped_pods=()
# Pod names by container ID. The name is `old` for a container that predates the restart of its pod.
declare -A container_pods=()

# Set by the checks, and read by `wait_until`. `log_source` is a unit, or a glob pattern of log files.
declare failure_reason is_permanent_failure log_source

## Waiting

# REASON: records why a check failed, and returns 1.
fail_health_check() {
	failure_reason=$1
	return 1
}

# REASON: fails a check, and makes `wait_until` return without another attempt.
fail_permanently() {
	is_permanent_failure=true
	fail_health_check "$1"
}

print_log_tail() {
	local newest_log
	if [[ $log_source == /* ]]; then
		# shellcheck disable=SC2012,SC2086 # log_source is a glob pattern
		newest_log=$(ls -t $log_source 2>/dev/null | head -n 1)
		# A CRI log line starts with a time, a stream and a tag.
		[ -z "$newest_log" ] || tail -n 5 "$newest_log" | cut -d ' ' -f 4-
	elif [ -n "$log_source" ]; then
		journalctl -q -o cat -n 8 -u "$log_source"
	fi
}

# TIMEOUT COUNT CHECK...: runs CHECK every second until it passes COUNT consecutive times.
# TIMEOUT does not interrupt a series of passes. On failure, prints the reason and the end of the relevant log.
wait_until() {
	local deadline=$((SECONDS + $1)) required_passes=$2 pass_count=0
	shift 2
	is_permanent_failure=false
	while [ "$is_permanent_failure" = false ] && ((SECONDS < deadline || pass_count > 0)); do
		if "$@"; then
			pass_count=$((pass_count + 1))
		else
			pass_count=0
		fi
		((pass_count < required_passes)) || return 0
		sleep 1
	done
	echo "$failure_reason"
	print_log_tail
	return 1
}

## Files

# COMMAND...: appends a command to the undo log, which `roll_back_changes` runs in reverse order.
record_undo() {
	echo "${*@Q}" >>"$work_directory/undo"
}

is_file_or_link() {
	[ -L "$1" ] || [ -f "$1" ]
}

# PATH: records how to restore PATH. Only the first call for a path has an effect.
back_up_path() {
	local path=$1 backup_directory=$work_directory/kept$1
	[ ! -e "$backup_directory/done" ] || return 0
	mkdir -p "$backup_directory" || return
	touch "$backup_directory/done" || return
	if is_file_or_link "$path"; then
		cp -a "$path" "$backup_directory/copy" || return
		record_undo copy_file "$backup_directory/copy" "$path"
	else
		record_undo rm -f "$path"
	fi
}

# PATH: prints an unused temporary path in the directory of PATH, so that PATH can be replaced atomically.
prepare_staging_path() {
	local directory=${1%/*}
	mkdir -p "$directory/" || return
	rm -f "$directory/.firesteel-push" || return
	echo "$directory/.firesteel-push"
}

# STAGING_PATH PATH
commit_staged_file() {
	local staging_path=$1 path=$2
	if ! mv -fT "$staging_path" "$path"; then
		rm -f "$staging_path"
		return 1
	fi
	if [ "$should_relabel" = true ] && command -v restorecon >/dev/null; then
		restorecon "$path"
	fi
}

# SOURCE PATH
copy_file() {
	local source=$1 path=$2 staging_path
	staging_path=$(prepare_staging_path "$path") || return
	cp -a "$source" "$staging_path" || return
	commit_staged_file "$staging_path" "$path"
}

# PATH MODE OWNER BASE64_CONTENTS
write_file() {
	local path=$1 mode=$2 owner=$3 encoded_contents=$4 staging_path
	back_up_path "$path" || return
	staging_path=$(prepare_staging_path "$path") || return
	(umask 077 && base64 -d <<<"$encoded_contents" >"$staging_path") || return
	chown "$owner" "$staging_path" || return
	chmod "$mode" "$staging_path" || return
	sync "$staging_path" || return
	commit_staged_file "$staging_path" "$path"
}

# PATH TARGET OWNER
write_link() {
	local path=$1 target=$2 owner=$3 staging_path
	back_up_path "$path" || return
	staging_path=$(prepare_staging_path "$path") || return
	ln -s -- "$target" "$staging_path" || return
	chown -h "$owner" "$staging_path" || return
	commit_staged_file "$staging_path" "$path"
}

# PATH: creates an empty file unless PATH exists.
ensure_file() {
	[ -e "$1" ] || write_file "$1" 644 0:0 ''
}

ensure_directory() {
	local path=$1
	[ ! -d "$path" ] || return 0
	mkdir -p "$path" || return
	record_undo rmdir "$path"
}

set_mode() {
	local path=$1 mode=$2
	record_undo chmod "$(stat -c %a "$path")" "$path" || return
	chmod "$mode" "$path"
}

set_owner() {
	local path=$1 owner=$2
	record_undo chown "$(stat -c %u:%g "$path")" "$path" || return
	chown "$owner" "$path"
}

# PATH [DEFAULT_PATH]: removes PATH, and replaces it with the OS image's file at DEFAULT_PATH if that exists.
remove_file() {
	local path=$1 default_path=$2
	back_up_path "$path" || return
	rm -f "$path" || return
	if is_file_or_link "$default_path"; then
		copy_file "$default_path" "$path"
	fi
}

## Units

stop_unit() {
	local unit=$1
	if systemctl -q is-active "$unit"; then
		record_undo systemctl start --no-block "$unit"
	fi
	systemctl stop "$unit" || true
}

# UNIT: unlike `systemctl is-enabled`, fails for a static or indirect unit.
is_unit_enabled() {
	[ "$(systemctl is-enabled "$1" 2>/dev/null)" = enabled ]
}

disable_unit() {
	local unit=$1
	is_unit_enabled "$unit" || return 0
	record_undo systemctl enable "$unit" || return
	systemctl disable "$unit"
}

# UNIT: enables and starts UNIT.
enable_unit() {
	local unit=$1
	if ! systemctl -q is-enabled "$unit"; then
		record_undo systemctl disable "$unit"
	fi
	if ! systemctl -q is-active "$unit"; then
		record_undo systemctl reset-failed "$unit"
		record_undo systemctl stop "$unit"
	fi
	systemctl enable "$unit" || return
	systemctl start --no-block "$unit"
}

# UNIT: a unit that is not enabled is restarted only if active, so that a timer's service does not run off schedule.
restart_unit() {
	local unit=$1
	if is_unit_enabled "$unit"; then
		if [ -f "/etc/systemd/system/$unit" ]; then
			systemctl -q reenable "$unit"
		fi
		systemctl reset-failed "$unit" 2>/dev/null
		systemctl restart --no-block "$unit"
	elif systemctl reset-failed "$unit" 2>/dev/null; then
		systemctl try-restart --no-block "$unit" 2>/dev/null || true
	fi
}

# UNIT: runs a download unit without stopping the units that require it.
download_program() {
	local unit=$1
	systemctl restart --no-block --job-mode=ignore-requirements "$unit" || return
	wait_until "$operation_timeout" 1 check_unit_health "$unit"
}

reload_networkd() {
	if systemctl -q is-active systemd-networkd.service; then
		networkctl reload
	fi
}

# Applies the NetworkManager profiles under /etc to their active devices.
reapply_connections() {
	local device profile_path
	nmcli connection reload || return
	while IFS=: read -r device profile_path; do
		if [[ $profile_path == /etc/* ]]; then
			nmcli device reapply "$device" >/dev/null || return
		fi
	done < <(nmcli -g DEVICE,FILENAME connection show --active)
}

# USER: on Flatcar, merges the files in authorized_keys.d into authorized_keys.
update_authorized_keys() {
	if command -v update-ssh-keys >/dev/null; then
		update-ssh-keys -u "$1" >/dev/null
	fi
}

# PATTERN: fails if a unit that matches PATTERN has failed, is changing state, or has a queued job.
check_units_stable() {
	local pattern=$1 properties
	log_source=$pattern
	properties=$(systemctl show -p ActiveState -p Job "$pattern")
	if grep -Eq 'activating|failed|Job=.' <<<"$properties"; then
		fail_health_check "$pattern is $(systemctl is-active "$pattern")"
	fi
}

# UNIT: accepts an inactive unit only if it is allowed to exit.
check_unit_health() {
	local unit=$1 properties property
	check_units_stable "$unit" || return
	properties=$(systemctl show -p ActiveState -p UnitFileState -p Restart -p ConditionResult "$unit")
	for property in ActiveState=inactive UnitFileState=enabled Restart=always ConditionResult=yes; do
		grep -qx "$property" <<<"$properties" || return 0
	done
	fail_health_check "$unit is inactive"
}

check_unit_active() {
	local unit=$1
	check_units_stable "$unit" || return
	systemctl -q is-active "$unit" || fail_health_check "$unit is inactive"
}

## Static pods

# POD: prints the IDs of the pod's containers, including those that have exited.
list_containers() {
	local name_filter="labels.\"io.kubernetes.pod.name\"==\"$1\""
	local kind_filter='labels."io.cri-containerd.kind"==container'
	ctr -n k8s.io containers ls -q "$name_filter,$kind_filter"
}

has_running_container() {
	local pod=$1 running_ids
	running_ids=$(ctr -n k8s.io tasks ls | awk '$3 == "RUNNING" { print $1 }')
	[ -n "$running_ids" ] && grep -qFxf <(list_containers "$pod") <<<"$running_ids"
}

# POD: passes if the kubelet is inactive, because then nothing would stop the pod.
check_pod_stopped() {
	local pod=$1
	if systemctl -q is-active kubelet.service && has_running_container "$pod"; then
		fail_health_check "pod $pod has not stopped"
	fi
}

# MANIFEST POD: removes MANIFEST and waits for the pod to stop, so that only its successor can pass a health check.
stop_pod() {
	local manifest=$1 pod=$2 container_id
	stopped_pods[$manifest]=$pod
	back_up_path "$manifest" || return
	rm -f "$manifest" || return
	wait_until "$operation_timeout" 1 check_pod_stopped "$pod" || return
	for container_id in $(list_containers "$pod"); do
		container_pods[$container_id]=old
	done
}

# POD MAX_COUNT: fails permanently once the kubelet has created more than MAX_COUNT containers since `stop_pod`.
check_container_count() {
	local pod=$1 max_count=$2 container_id container_count
	for container_id in $(list_containers "$pod"); do
		container_pods[$container_id]=${container_pods[$container_id]:-$pod}
	done
	container_count=$(printf '%s\n' "${container_pods[@]}" | grep -cFx "$pod")
	if ((container_count > max_count)); then
		fail_permanently "pod $pod is in a crash loop: $container_count containers started, expected at most $max_count"
	fi
}

# MANIFEST POD MAX_CONTAINER_COUNT PROBE_URL...: passes if MANIFEST is absent, as after the rollback of a new pod.
check_pod_health() {
	local manifest=$1 pod=$2 max_container_count=$3 url
	shift 3
	[ -e "$manifest" ] || return 0
	log_source="/var/log/pods/*_${pod}_*/*/*.log"
	if [ -n "${stopped_pods[$manifest]}" ]; then
		check_container_count "$pod" "$max_container_count" || return
	fi
	has_running_container "$pod" || fail_health_check "pod $pod is not running" || return
	for url; do
		send_request --insecure -o /dev/null "$url" || fail_health_check "the probe of $url failed" || return
	done
}

# CURL_ARGUMENT...: prints the response body. Fails on an HTTP error, or after 5 seconds.
send_request() {
	curl --globoff --silent --fail --noproxy '*' --max-time 5 "$@"
}

## etcd

# [--cluster]: prints `ok` or `ENDPOINT: ERROR` for the local member, or for every member.
query_etcd_health() {
	local response statuses
	response=$(PATH=$PATH:/opt/bin:/usr/local/bin etcd-admin ctl endpoint health --write-out=json "$@" 2>/dev/null)
	statuses=$(jq -r '.[] | if .health then "ok" else "\(.endpoint): \(.error)" end' <<<"$response" 2>/dev/null)
	echo "${statuses:-no response}"
}

# Prints the errors among the lines of `query_etcd_health` on standard input. A NOSPACE alarm is not an error:
# a member over its quota still votes and serves reads, and the alarm remains after the quota is raised.
filter_etcd_errors() {
	grep -Evx 'ok|[^ ]+: Active Alarm\(s\): (NOSPACE ?)+'
}

record_etcd_health() {
	initial_etcd_health=$(query_etcd_health)
}

# Accepts a NOSPACE alarm only if the member was not fully healthy before the change.
check_etcd_health() {
	local errors
	check_unit_active etcd.service || return
	etcd_health=$(query_etcd_health)
	errors=$(filter_etcd_errors <<<"$etcd_health")
	if [[ -n $errors || ($etcd_health != ok && $initial_etcd_health == ok) ]]; then
		fail_health_check "etcd is unhealthy: $etcd_health"
	fi
}

# Fails if this member is healthy and another is not, because a restart could then lose the quorum.
can_restart_etcd_member() {
	local local_errors cluster_errors
	local_errors=$(query_etcd_health | filter_etcd_errors)
	[ -z "$local_errors" ] || return 0
	cluster_errors=$(query_etcd_health --cluster | filter_etcd_errors)
	if [ -n "$cluster_errors" ]; then
		echo "cannot restart etcd while another member is unhealthy: $cluster_errors"
		return 1
	fi
}

# A file in the data directory that is newer than the marker was written by the new version.
stop_etcd_for_upgrade() {
	systemctl stop etcd.service || return
	touch "$work_directory/etcd-stopped"
}

has_new_etcd_written() {
	local data_directory=$1
	[ -n "$(find "$data_directory/member" -newer "$work_directory/etcd-stopped")" ]
}

# OLD_MINOR_VERSION DATA_DIRECTORY CA CERTIFICATE KEY PEER_URL...
# Once every member has run the new minor version, the cluster version advances and the old binary rejects the data.
can_roll_back_etcd() {
	local old_minor_version=$1 data_directory=$2 tls_options=(--cacert "$3" --cert "$4" --key "$5") url peer_version
	shift 5
	for url; do
		peer_version=$(send_request --http1.1 "${tls_options[@]}" "$url/version" | jq -r .etcdserver)
		[[ $peer_version != "$old_minor_version".* ]] || return 0
	done
	[ -e "$work_directory/etcd-stopped" ] || return 0
	if has_new_etcd_written "$data_directory"; then
		return 1
	fi
	# A running member could write between the check and the rollback.
	systemctl stop etcd.service
	if has_new_etcd_written "$data_directory"; then
		systemctl start --no-block etcd.service
		return 1
	fi
}

## Kubernetes

# KEY: prints a value from the kubelet's current kubeconfig, which the change and the rollback can replace.
read_kubeconfig_value() {
	sed -n "s/^ *$1: //p" /etc/kubernetes/kubelet.conf | tr -d '"'
}

# PATH: sends a GET request to the API server with the kubelet's credentials.
query_api_server() {
	send_request \
		--cacert "$(read_kubeconfig_value certificate-authority)" \
		--cert "$(read_kubeconfig_value client-certificate)" \
		--key "$(read_kubeconfig_value client-key)" \
		"$(read_kubeconfig_value server)$1"
}

# KUBELET_MINOR: checks the version skew against an API server that the site may not list.
check_api_server_version() {
	local kubelet_minor=$1 server_minor
	server_minor=$(query_api_server /version | jq -r .minor | tr -dc 0-9)
	if [ -z "$server_minor" ]; then
		echo "cannot install kubelet 1.$kubelet_minor: the API server does not report its version"
		return 1
	elif ((server_minor < kubelet_minor)); then
		echo "cannot install kubelet 1.$kubelet_minor: the API server runs 1.$server_minor"
		return 1
	fi
}

# NODE: prints the status of the node's Ready condition, or nothing if the request fails.
query_node_readiness() {
	query_api_server "/api/v1/nodes/$1" | jq -r '.status.conditions[] | select(.type == "Ready") | .status'
}

# NODE: a node that was not Ready before the change, such as one without a pod network, need not become Ready.
record_node_readiness() {
	initial_readiness=$(query_node_readiness "$1") || true
}

# NODE: the kubelet sets `renewTime` from this machine's clock, so it is comparable with `change_time`.
has_renewed_lease() {
	local lease_path=/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/$1 renew_time
	renew_time=$(query_api_server "$lease_path" | jq -r '.spec.renewTime // empty')
	[ -n "$renew_time" ] && (($(date -d "$renew_time" +%s) >= change_time))
}

check_node_health() {
	local node=$1 readiness
	log_source=kubelet.service
	readiness=$(query_node_readiness "$node")
	if [ -z "$readiness" ]; then
		fail_health_check "cannot read node $node from the API server with the kubelet's credentials"
	elif [[ $readiness != True && $initial_readiness == True ]]; then
		fail_health_check "node $node is not Ready"
	# The Ready condition outlives a stopped kubelet, but the lease does not. etcd rejects renewals while over its quota.
	elif [[ $etcd_health != *NOSPACE* ]] && ! has_renewed_lease "$node"; then
		fail_health_check "the kubelet has not renewed the lease of node $node"
	fi
}

## The job

# STATE: src/lifecycle/job_state.rs defines the values.
write_state() {
	echo "$1" >"$work_directory/state.new" || return
	mv "$work_directory/state.new" "$work_directory/state"
}

wait_until_healthy() {
	change_time=$(date +%s)
	wait_until "$health_timeout" 5 check_health
}

# `follow_job` in session.sh creates one of the two files.
check_confirmation() {
	log_source=
	if [ -e "$work_directory/rejected" ]; then
		fail_permanently "$(cat "$work_directory/rejected")"
	elif [ ! -e "$work_directory/confirmed" ]; then
		fail_health_check "no new SSH login confirmed the change within $confirmation_timeout s"
	fi
}

wait_for_confirmation() {
	write_state healthy || return
	wait_until "$confirmation_timeout" 1 check_confirmation
}

roll_back_changes() {
	local manifest
	container_pods=()
	for manifest in "${!stopped_pods[@]}"; do
		stop_pod "$manifest" "${stopped_pods[$manifest]}"
	done
	# shellcheck source=/dev/null
	source <(tac "$work_directory/undo") 2>/dev/null
	systemctl daemon-reload
	restart_units
}

main() {
	local outcome
	exec >>"$work_directory/log" 2>&1
	umask 022
	touch "$work_directory/undo"
	if ! check_preconditions; then
		outcome=refused
	elif apply_changes && wait_until_healthy && wait_for_confirmation; then
		outcome=applied
	elif write_state working && ! can_roll_back; then
		outcome=irreversible
	else
		roll_back_changes
		outcome=restored
		wait_until_healthy || outcome=unwell
	fi
	sync
	# The backups and this script contain keys.
	rm -rf "$work_directory/kept" "$work_directory/job"
	write_state "$outcome"
}
