#!/bin/bash
# Replaces ssh in the tests of `push`. The directory hosts/ADDRESS is the root file system of the machine at ADDRESS.
#
# Only `inspect_paths` is executed. If the directory `jobs` exists, each submitted job is saved there, and every other
# call responds with the lines of responses/FUNCTION-ARGUMENT_COUNT, or else with `applied`.
# Without `jobs`, the address is appended to the file `changed`, and the call fails.

address=${*: -5:1}
root_directory=hosts/$address
script=$(cat)
if [ ! -d "$root_directory" ]; then
	echo "No route to host" >&2
	exit 255
fi

# The last line of the script is `{ FUNCTION ARGUMENT...; } </dev/null`.
definitions=${script%$'\n'*}
call=${script##*$'\n{ '}
declare -a words="(${call%; \} *})"
function=${words[0]}
arguments=("${words[@]:1}")

if [ "$function" = inspect_paths ]; then
	eval "$definitions"
	record_paths=("${record_paths[@]/#/$root_directory}")
	inspect_paths "${arguments[@]/#\//$root_directory/}"
elif [ "$function" = hold_cluster_lock ]; then
	echo firesteel:locked
elif [ -d jobs ]; then
	if [ "$function" = submit_job ]; then
		shopt -s nullglob
		job_paths=(jobs/*)
		base64 -d <<<"${arguments[-1]}" >"jobs/${#job_paths[@]}"
	else
		echo "$address ${words[*]}" >>calls
	fi
	cat "responses/$function-${#arguments[@]}" 2>/dev/null || echo firesteel:applied
else
	echo "$address" >>changed
	echo "the ssh stub accepts no jobs" >&2
	exit 1
fi
