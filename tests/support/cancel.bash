# For tests that signal a pipeline.
# shellcheck disable=SC2154 # common.bash sets these

# No tool gives up because the host is slow.
export SBX_CANCEL_TIMEOUT=1h

# start PIPELINE runs it in a process group of its own, $group. Its shell outlasts signals, to tell the statuses.
start() {
	rm -f statuses out
	setsid env --default-signal bash -c "trap : INT TERM HUP; $1
		echo \${PIPESTATUS[*]} >statuses" >out 2>said 3>&- &
	group=$!
}

teardown() {
	[ -z "${group-}" ] || [ -s statuses ] || kill -KILL -- "-$group"
	common_teardown
}

# tool_pid WORDS prints the pid of the pipeline's tool whose command line starts so. A child that the tool has
# just forked has the same line, so the oldest is taken.
tool_pid() { pgrep -o -g "$group" -f "^([^ ]*/)?$1"; }

# listens WORDS tells whether that tool has got as far as to catch TERM.
listens() {
	local pid
	pid=$(tool_pid "$1") && catches "$pid" 15
}

catches() { ((0x0$(awk '/^SigCgt/ { print $2 }' "/proc/$1/status") & 1 << ($2 - 1))); }

# wear_out WORDS ends that tool's patience, which it counts in alarms, once it has had a signal.
wear_out() {
	local pid
	pid=$(tool_pid "$1") || return 0
	eventually is_worn_out "$pid"
}

is_worn_out() {
	alive "$1" || return 0
	! catches "$1" 14 || kill -ALRM "$1"
	false
}

# ends_with STATUS waits for the pipeline, and checks its last tool's status.
ends_with() {
	eventually test -s statuses
	cat said statuses
	[ "$(awk '{ print $NF }' statuses)" = "$1" ]
}

# working COUNT tells whether so many sandboxes run "sleep 300".
working() {
	local id count=0
	for id in $(sbx-ls -o id); do
		! sbx-exec -s "$id" --list -o argv 2>/dev/null | grep -qF '"300"' || count=$((count + 1))
	done
	[ "$count" = "$1" ]
}

sandboxes() { [ "$(sbx-ls -o id | wc -l)" = "$1" ]; }
