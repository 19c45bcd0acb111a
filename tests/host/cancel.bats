#!/usr/bin/env bats
# Quoted code is for another shell, and variables are shared with the files that are loaded.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common
load ../support/cancel

# Makes a sandbox look as if it had been started half a second ago.
backdate() {
	local file=$SBX_HOME/sandboxes/$1/record.json
	jq -c '.created_ms = (now * 1000 - 500 | floor) | .created = (.created_ms / 1000 | floor | todate)' "$file" >record
	cat record >"$file"
}

@test "a signal to any one tool ends the work before it, and the last tool's status tells" {
	for tool in sbx-exec 'sbx-token hash' 'sbx-fs get' 'sbx-ctl stop'; do
		start 'sbx-boot -n 3 | sbx-exec -j2 -- sleep 300 | sbx-token hash | sbx-fs get . "{id}" | sbx-ctl stop -o state'
		eventually working 2
		for each in 'sbx-token hash' 'sbx-fs get' 'sbx-ctl stop'; do eventually listens "$each"; done
		eventually not tool_pid sbx-boot
		kill "$(tool_pid "$tool")"
		ends_with 143
		[ "$(xargs <out)" = 'stopped stopped stopped' ]
		no_sandboxes
	done
}

@test "each tool passes on, without acting, the records that come after a signal" {
	mkfifo go
	for tool in 'sbx-token derive' 'sbx-fs put go go' 'sbx-fs get . got' 'sbx-exec --always -- true' 'fc-snap save made' \
		'sbx-ctl pause' 'sbx-egress show' 'sbx-browser start' 'sbx-port -l 127.0.0.1:0 80' 'sbx-exec --wrong' sbx-fork; do
		start "{ trap '' TERM; read -r _ <go; sbx-boot; } | $tool | sbx-ctl stop -o state,error.code"
		eventually listens "${tool/sbx-fork/fc-snap}"
		eventually listens 'sbx-ctl stop'
		# The FIFO opens only once the first shell has set its trap.
		{ kill -- "-$group" && echo; } >go
		ends_with 143
		[[ $(<statuses) == '0 143 143' && ($(<out) == stopped,cancelled || $tool$(<out) == *wrongstopped,invalid) ]]
		[[ ! -e got && -z $(fc-snap list) ]]
		no_sandboxes
	done
}

@test "a signal passes through the tools of sbx-desktop, in both directions" {
	for target in group sbx-ctl; do
		start 'sbx-boot | sbx-exec -- sleep 300 | sbx-desktop | sbx-ctl stop -o state,error.code'
		eventually working 1
		for each in 'sbx-exec --stream --timeout 2m -e' sbx-browser 'sbx-token link$' sbx-ctl; do eventually listens "$each"; done
		if [ $target = group ]; then kill -- "-$group"; else kill "$(tool_pid $target)"; fi
		ends_with 143
		[ "$(<out)" = stopped,cancelled ]
		no_sandboxes
	done
}

@test "a copy that is stuck is given up" {
	for copy in 'put big .' 'get big got'; do
		truncate -s 1M big
		start "sbx-boot | sbx-exec -c 'head -c 1000000 /dev/urandom >big' |
			{ read -r record; kill -STOP \$(pgrep -f \"^sbx-keeper \$(jq -r .id <<<\"\$record\")\"); echo \"\$record\"; } |
			sbx-fs $copy | sbx-ctl stop -o state,error.code"
		eventually not tool_pid sbx-exec
		eventually sandboxes 1
		keeper=$(keeper_pid "$(sbx-ls -o id)")
		eventually grep -q 'State:.T' "/proc/$keeper/status"
		eventually listens sbx-fs
		eventually listens sbx-ctl
		kill -- "-$group"
		eventually not tool_pid sbx-fs
		kill -CONT "$keeper"
		ends_with 143
		[[ $(<out) == stopped,cancelled && -z $(find . -name got -o -name '.sbx-draft-*') ]]
		no_sandboxes
	done
}

@test "sbx-pool take and sbx-fork tell of a signal, and the pool keeps the members that were not taken" {
	sbx-pool fill ci -n 2
	boot
	for head in 'sbx-pool take ci' "sbx-fork -s $id"; do
		start "$head -n 1000 | sbx-ctl stop -o state,error.code"
		eventually awk 'END { exit NR < 2 }' out
		kill "$(tool_pid '(sbx-pool take|fc-snap fork)')"
		ends_with 143
		[[ $(tail -n 1 out) == ,cancelled && $(ls "$SBX_HOME/sandboxes") == "$id" ]]
	done
	sbx-pool fill ci -n 3
	start 'sbx-pool take ci | sbx-exec -- sleep 300 | sbx-ctl stop'
	eventually working 1
	eventually listens sbx-ctl
	kill -- "-$group"
	ends_with 143
	[[ $(sbx-pool status ci -o ready) == 2 && $(sbx-ls -o id) == "$id" ]]
}

@test "without sbx-ctl stop the sandboxes stay, their commands end, and the records can stop them later" {
	start 'sbx-boot -n 2 | sbx-exec -j2 -- sleep 300'
	eventually working 2
	kill -INT -- "-$group"
	ends_with 130
	sandboxes 2
	for id in $(sbx-ls -o id); do
		eventually not runs 'sleep 300'
		backdate "$id"
	done
	run -130 sbx-ctl stop <out
	is '.state == "stopped" and .error.code == "cancelled"'
	no_sandboxes
}

@test "a cancelled pipeline stops only the sandboxes that it started" {
	boot
	inside 'echo precious >work'
	for target in group sbx-exec sbx-ctl; do
		backdate "$id"
		start "{ echo $id; sbx-boot -o id; } | sbx-exec -j2 -- sleep 300 | sbx-ctl stop -o state"
		eventually working 2
		eventually listens sbx-ctl
		if [ $target = group ]; then kill -- "-$group"; else kill "$(tool_pid $target)"; fi
		ends_with 143
		grep -q "$id: cancelled: not stopped" said
		[[ $(sbx-ls -o id) == "$id" && $(inside 'cat work') == precious ]]
		eventually not runs 'sleep 300'
	done
}

@test "a tool stops the pipeline's sandboxes itself when the signal kills the filter that reads it" {
	for rest in 'tee log' 'jq -c .' 'sbx-token hash | cat' 'sbx-fork | cat'; do
		start "sbx-boot -n 3 | sbx-exec -j2 -- sleep 300 | $rest | sbx-ctl stop"
		eventually working 2
		eventually not tool_pid sbx-boot
		[[ $rest != sbx-* ]] || eventually listens '(sbx-token|fc-snap)'
		eventually listens sbx-ctl
		kill -INT -- "-$group"
		ends_with 130
		[ "$(grep -c ': stopped, as nothing reads' said)" = 3 ]
		no_sandboxes
	done
}

@test "a tool that has lost its reader names and spares the sandboxes that are older, named, or given by id" {
	sbx-boot >older
	backdate "$(jq -r .id older)"
	start '{ cat older; sbx-boot --name kept; sbx-boot -o id; } | sbx-exec -j3 -- sleep 300 | cat'
	eventually working 3
	kill -INT -- "-$group"
	ends_with 130
	sandboxes 3
	for id in $(sbx-ls -o id); do
		grep -qE "($id|kept): not stopped, and nothing reads" said
		inside true
	done
	[ "$(grep -c 'not stopped' said)" = 3 ]
}

@test "a filter that outlives the signal gets the records, and their sandboxes stay" {
	start "sbx-boot -n 2 | sbx-exec -j2 -- sleep 300 | { trap '' INT; cat; }"
	eventually working 2
	kill -INT -- "-$group"
	ends_with 0
	[ "$(jq -r .error.code out | xargs)" = 'cancelled cancelled' ]
	sandboxes 2
}

@test "a stuck sandbox holds up neither the others nor the end, and stops once it can" {
	start 'sbx-boot -n 3 | sbx-exec -j3 -- sleep 300 | sbx-ctl stop'
	eventually working 3
	eventually listens sbx-ctl
	keepers=$(pgrep -f "^sbx-keeper ($(sbx-ls -o id | paste -sd '|'))")
	first=$(sort -n <<<"$keepers" | head -n 1)
	kill -STOP "$first"
	kill -INT -- "-$group"
	only_it_is_left() { [ "$(find "$SBX_HOME/sandboxes" -mindepth 1 -maxdepth 1 | wc -l)" = 1 ]; }
	{ eventually only_it_is_left && wear_out sbx-ctl && ends_with 130; } || { kill -CONT "$first" && false; }
	left=$(find "$SBX_HOME/sandboxes" -mindepth 1 -maxdepth 1 | wc -l)
	kill -CONT "$first"
	[ "$left" = 1 ]
	grep -q 'sbx-ctl: gave up waiting' said
	eventually no_sandboxes
}

@test "a tool gives up on a stuck sandbox by itself" {
	start 'sbx-boot | sbx-exec -- sleep 300 | SBX_CANCEL_TIMEOUT= sbx-ctl stop'
	eventually working 1
	eventually listens sbx-ctl
	keeper=$(keeper_pid "$(sbx-ls -o id)")
	kill -STOP "$keeper"
	kill -INT -- "-$group"
	ends_with 130 || { kill -CONT "$keeper" && false; }
	kill -CONT "$keeper"
	grep -q 'sbx-ctl: gave up waiting' said
}

@test "a stream of signals loses no sandbox, and input that never ends holds no tool" {
	mkfifo held
	start '{ sbx-boot -n 3; trap "" INT; cat held; } | sbx-exec -j3 -- sleep 300 | sbx-ctl stop'
	eventually working 3
	eventually listens sbx-ctl
	eventually tool_pid 'cat held'
	interrupt() { kill -INT -- "-$group" && has_no_entries "$SBX_HOME/sandboxes"; }
	eventually interrupt
	wear_out sbx-exec
	eventually not tool_pid 'sbx-(exec|ctl)'
	: >held
	ends_with 130
}

@test "records that do not fit into the pipe wait for the next tool" {
	start 'sbx-boot -n 3 | jq -c --unbuffered ".padding = \"x\" * 100000" | SBX_CANCEL_TIMEOUT= sbx-token derive -j3 |
		sbx-exec --timeout 6s -- sleep 300 | sbx-ctl stop -o state'
	eventually working 1
	eventually not tool_pid jq
	kill "$(tool_pid sbx-token)"
	eventually test -s out
	eventually working 1
	kill "$(tool_pid sbx-exec)"
	ends_with 143
	[ "$(xargs <out)" = 'stopped stopped stopped' ]
}

@test "an ignored signal stays ignored, and a tool that reads no records signals nobody" {
	start 'trap "" HUP; sbx-boot | sbx-exec -c "touch up; until test -e go; do sleep 0.05; done" | sbx-ctl stop'
	eventually sandboxes 1
	id=$(sbx-ls -o id)
	eventually inside 'test -e up'
	kill -HUP -- "-$group"
	inside 'touch go' || true
	ends_with 0

	start 'sbx-boot | sbx-exec -- sleep 300 | sbx-boot -n 1000 --pids 64 | sbx-ctl stop'
	eventually test -s out
	eventually working 1 2>/dev/null
	kill "$(tool_pid 'sbx-boot -n')"
	eventually not tool_pid sbx-ctl
	working 1
	kill -- "-$group"
	ends_with 143
}

@test "the workflows and examples end their sandboxes, whether their group is signalled or only their shell" {
	mkdir -p task handins/ann cases
	echo true >task/setup.sh
	echo 'exec sleep 300' >task/attempt.sh
	touch cases/a.in cases/a.out
	for workflow in 'sbx-prewarm ci -n 1 --setup "sleep 300"' 'sbx-run --get . -- sleep 300' 'sbx-run -- sleep 300' \
		"$ROOT/examples/best-of-n.sh 1 task result" "$ROOT/examples/grader.sh handins cases 'sleep 300' --timeout 5m"; do
		for target in group shell; do
			start "$workflow"
			sleeps() { for id in $(sbx-ls -o id); do ! runs 'sleep 300' || return 0; done && false; }
			eventually sleeps
			if [ $target = group ]; then kill -- "-$group"; else kill "$(pgrep -P "$group")"; fi
			eventually test -s statuses
			[ "$(<statuses)" -gt 128 ]
			eventually no_sandboxes
		done
	done
	[[ ! -e result && -z $(fc-snap list) ]]
}
