# shellcheck shell=bash
# The functions that `firesteel push` calls over SSH, as root. src/clients/ssh.rs appends one call.

work_directory=/run/firesteel-push
job_unit=firesteel-push.service
last_push_path=/etc/firesteel/last-push
record_paths=(/etc/firesteel/machine.json /etc/firesteel/inventory.json "$last_push_path")

# [TEXT]: prints one response line. The prefix distinguishes it from the output of the login shell.
print_response() {
	echo "firesteel:$1"
}

# Prints the SHA-256 digest of standard input.
compute_digest() {
	sha256sum | cut -d ' ' -f 1
}

compute_records_digest() {
	cat "${record_paths[@]}" 2>/dev/null | compute_digest
}

is_job_active() {
	systemctl -q is-active "$job_unit"
}

# PATH: responds with the contents in base64, or with an empty line if PATH is not a file.
print_file_contents() {
	local path=$1 encoded_contents=
	if [ -f "$path" ]; then
		encoded_contents=$(base64 -w 0 -- "$path")
	fi
	print_response "$encoded_contents"
}

# PATH: responds with HEX_MODE:UID:USER:GID:GROUP:DIGEST, or with an empty line if PATH does not exist.
# DIGEST is that of a file's contents or a link's target.
print_path_status() {
	local path=$1 digest=
	if [ -L "$path" ]; then
		digest=$(readlink -n "$path" | compute_digest)
	elif [ -f "$path" ]; then
		digest=$(sha256sum <"$path")
	elif [ ! -e "$path" ]; then
		print_response
		return
	fi
	print_response "$(stat -c "%f:%u:%U:%g:%G:${digest%% *}" "$path" 2>/dev/null)"
}

# FILE... -- PATH...: responds with the digest of the records, the contents of each FILE, and the status of each PATH.
inspect_paths() {
	local path
	print_response "$(compute_records_digest)"
	while [ "$1" != -- ]; do
		print_file_contents "$1"
		shift
	done
	shift
	for path; do
		print_path_status "$path"
	done
}

# Holds the lock until the client disconnects. An active job also conflicts, since it outlives an interrupted push.
hold_cluster_lock() {
	exec 9>"$work_directory.cluster-lock" || return
	if ! flock -w 3 9 || is_job_active; then
		echo "another push is in progress" >&2
		return 1
	fi
	print_response locked
	# The write fails once the client has disconnected.
	while echo; do
		sleep 1
	done
}

# URL: responds with the last line of curl's error if URL returns no HTTP response.
probe_url() {
	local url=$1 errors
	local curl_options=(--globoff --insecure --silent --show-error --noproxy '*' --max-time 4 -o /dev/null)
	local retry_options=(--retry 2 --retry-delay 1 --retry-connrefused)
	if ! errors=$(curl "${curl_options[@]}" "${retry_options[@]}" "$url" 2>&1); then
		print_response "${errors##*$'\n'}"
	fi
}

# JOB_ID PUSH_ID RECORDS_DIGEST BASE64_SCRIPT: starts the job as a unit, so that it completes if SSH disconnects.
submit_job() {
	local job_id=$1 push_id=$2 expected_digest=$3 encoded_script=$4
	exec 9>"$work_directory.lock" || return
	flock 9 || return
	if is_job_active; then
		echo "another push is in progress: $job_unit is active" >&2
		return 1
	fi
	# An earlier step of the same push may have changed the records.
	if [ "$(compute_records_digest)" != "$expected_digest" ] && ! grep -qsxF -- "$push_id" "$last_push_path"; then
		echo "the machine has changed since the plan was computed" >&2
		return 1
	fi
	rm -rf "$work_directory" || return
	mkdir -m 0700 "$work_directory" || return
	base64 -d <<<"$encoded_script" >"$work_directory/job" || return
	echo working >"$work_directory/state" || return
	touch "$work_directory/$job_id" "$work_directory/log" || return
	systemd-run -q --collect --unit "$job_unit" bash "$work_directory/job"
}

# JOB_ID [VERDICT [REASON]]: waits until the job ends or requires a verdict, and responds with its state and log.
# VERDICT is `confirmed` or `rejected`. It arrives in a new login, which proves that SSH still works after the change.
follow_job() {
	local job_id=$1 verdict=$2 reason=$3
	if [ ! -e "$work_directory/$job_id" ]; then
		print_response absent
		return
	fi
	if [ -n "$verdict" ]; then
		echo "$reason" >"$work_directory/verdict" && mv "$work_directory/verdict" "$work_directory/$verdict"
	fi
	while is_job_active; do
		if [ -z "$verdict" ] && grep -qx healthy "$work_directory/state"; then
			break
		fi
		sleep 0.5
	done
	sed 's/^/firesteel:/' "$work_directory/state" "$work_directory/log"
}
