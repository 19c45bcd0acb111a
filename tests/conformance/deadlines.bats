#!/usr/bin/env bats
# Timeouts and the TTL: what counts against them, what cannot put them off, and what survives them.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

now_ms() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }

running() { id=$(sbx-ls --label "n=$1" -o id) && [ -n "$id" ] && sbx-fs stat -s "$id" up >/dev/null 2>&1; }

@test "a timeout stands still while the sandbox is paused" {
	! is_vm || skip "a virtual machine's own clock stands still"
	boot
	# The pause must come before the timeout, which on a busy host may take another try.
	for ((limit = 500; ; limit *= 3)); do
		began=$(now_ms)
		pid=$(inside 'sleep 300' --detach --timeout ${limit}ms -o pid)
		sbx-ctl pause "$id"
		took=$(($(now_ms) - began))
		sleep 1
		sbx-ctl resume "$id"
		run -124 --separate-stderr sbx-exec -s "$id" --attach "$pid" -o wall_ms
		((output < limit + 990)) || break
		((took >= limit))
	done
}

@test "--timeout lengthens the default TTL, and does not lift it" {
	read -ra from <<<"$(shortcut)"
	script='touch up; until [ -e go ]; do sleep 0.05; done'
	sbx-run "${from[@]}" --label n=run --timeout 2h -c "$script" </dev/null 3>&- &
	first=$!
	echo '{}' | sbx-batch "${from[@]}" --label n=batch --timeout 2h -c "$script" 3>&- &
	for name in run batch; do
		eventually running $name
		output=$(sbx-ls "$id")
		sbx-fs mkdir -s "$id" go || true
		is '(.expires | fromdate) - (.created | fromdate) | . >= 10799 and . < 11400'
	done
	wait $first $!
}

@test "a workload that keeps stopping every process does not hold up a get" {
	for user in user root; do
		boot
		inside 'seq 100000 >data; while :; do kill -STOP -1; : >up; done 2>/dev/null' -u $user --detach
		eventually sbx-fs stat -s "$id" up
		sbx-fs get -s "$id" data $user
		seq 100000 | cmp - $user
		sbx-ctl stop "$id"
	done
}

@test "a helper that the workload stops goes on" {
	! offers 'hidden agent' || skip 'the workload cannot see the helpers'
	boot
	run -0 timeout 100 sbx-exec -s "$id" -n -u root -c 'kill -STOP $PPID && echo sent'
	[ "$output" = sent ]
	run -0 inside 'sleep 300 & kill -STOP -1; grep ^State: /proc/$!/status'
	[[ $output == *'not permitted'* && $output != *stopped* ]]
}

@test "when the TTL ends a run or a job, its files are still fetched" {
	read -ra from <<<"$(shortcut)"
	script='echo kept >out; touch up; sleep 300'
	sbx-run "${from[@]}" --label n=run --get out:run -c "$script" </dev/null 2>err 3>&- &
	first=$!
	echo '{}' | sbx-batch "${from[@]}" --label n=batch --get out:batch -c "$script" >result 3>&- &
	for name in run batch; do
		eventually running $name
		sbx-ctl ttl -s "$id" 1ms
	done
	wait $first || statuses=$?
	wait $! || statuses+=" $?"
	[ "$statuses" = '125 1' ]
	[ "$(cat run batch | xargs)" = 'kept kept' ]
	grep -q 'its TTL ran out' err
	output=$(<result)
	is '.error.code == "disconnected" and .end_reason == "ttl" and .exit_code == null'
	eventually no_sandboxes
}

@test "after the TTL, a sandbox that is kept for its files runs nothing" {
	boot
	inside 'setsid sleep 300 >/dev/null 2>&1 &'
	/usr/bin/python3 -c 'import os, socket, sys
os.chdir(sys.argv[1])
keeper = socket.socket(socket.AF_UNIX)
keeper.connect("sock")
keeper.sendall(b"""{"v":1,"op":"reprieve"}\n""")
assert b"error" not in keeper.recv(999)' "$SBX_HOME/sandboxes/$id"
	sbx-ctl ttl -s "$id" 1ms
	is_empty() { [ "$(sbx-ls --stats -o stats.processes "$id")" = 0 ]; }
	eventually is_empty
	run -125 inside 'touch ran'
	[[ $output == *'its TTL ran out'* ]]
	run -0 sbx-fs ls -s "$id"
	[[ $output != *ran* ]]
}

@test "--timeout 0 lifts the default TTL, but not one that is given" {
	read -ra from <<<"$(shortcut)"
	script='touch up; until [ -e go ]; do sleep 0.05; done'
	sbx-run "${from[@]}" --label n=run --timeout 0 -c "$script" </dev/null 3>&- &
	waiting=($!)
	echo '{"timeout":0}' | sbx-batch "${from[@]}" --label n=batch -c "$script" 3>&- &
	waiting+=($!)
	sbx-run "${from[@]}" --label n=given --ttl 2h --timeout 0 -c "$script" </dev/null 3>&- &
	for name in run batch given; do
		eventually running $name
		output=$(sbx-ls "$id")
		sbx-fs mkdir -s "$id" go || true
		is "(.expires == null) == (\"$name\" != \"given\")"
	done
	for pid in "${waiting[@]}" $!; do wait "$pid"; done
}
