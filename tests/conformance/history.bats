#!/usr/bin/env bats
# Every end has a cause, and a paused sandbox's files outlast its keeper.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a client is told that the TTL ended the sandbox, and so is its record" {
	boot --name brief --label team=a
	# A watcher may not have looked yet, so this gives the history a peak.
	[ "$SBX_PROVIDER" != ns ] || inside 'dd if=/dev/zero of=/dev/null bs=8M count=1'
	sbx-exec -c 'exec sleep 300' <<<"$id" >result 2>said 3>&- &
	eventually runs 'sleep 300'
	sbx-ctl ttl -s "$id" 1ms
	wait $! || [ $? = 1 ]
	output=$(<result) is '.error.code == "disconnected" and .end_reason == "ttl"'
	[[ $(<said) == *'its TTL ran out' && $(wc -l <said) == 1 ]]
	eventually gone "$id"
	[ -z "$(sbx-ls)" ]
	run -0 sbx-ls --all brief
	is ".id == \"$id\" and .state == \"ended\" and .reason == \"ttl\" and .ended_ms >= .created_ms and .labels.team == \"a\""
	[ "$SBX_PROVIDER" != ns ] || is '.peak.memory_bytes > 4000000'
}

# The end event's own figure owes nothing to the commands that have ended.
peak_at_end() { sbx-log "$id" | jq 'select(.event == "end") | .peak.memory_bytes // 0'; }

@test "the end has the most memory that a watcher measured" {
	[[ $SBX_PROVIDER =~ ^(ns|gvisor)$ ]] || skip 'it has no watcher of memory'
	boot --memory 64M
	[ "$(field .held_by.memory "$record")" = watcher ] || skip 'this user has a cgroup'
	least=0
	if [ "$SBX_PROVIDER" = ns ]; then
		# The watcher has measured what it kills, and later figures are lower.
		put_probe
		run -137 inside 'exec ./probe allocate 256 linger'
		least=$((64 << 20))
	fi
	inside true
	sbx-ctl ttl -s "$id" 1ms
	eventually gone "$id"
	(($(peak_at_end) > least))
	(($(sbx-ls --all -o peak.memory_bytes "$id") >= $(peak_at_end)))
}

@test "the events of a sandbox come in order, and following them ends with it" {
	sleep 300 3>&- &
	owner=$!
	boot --owner $owner
	sbx-log -f "$id" -o event >followed 3>&- &
	follower=$!
	run -124 --separate-stderr inside 'sleep 300' --timeout "$SLOWNESS"
	[[ $stderr == *'--timeout ran out' ]]
	sbx-ctl pause -s "$id" | sbx-ctl resume
	kill $owner
	wait $follower
	[ "$(xargs <followed)" = 'start command limit exit pause resume end' ]
	[ "$(sbx-log "$id" -o reason | tail -n 1)" = owner ]
}

@test "a paused sandbox's files outlast its keeper, however that ends" {
	! is_vm || skip 'a paused virtual machine has no keeper to lose'
	boot --name nap -e KEPT=yes
	for signal in KILL TERM; do
		inside "echo $signal >>notes; exec sleep 300" --detach
		eventually runs 'sleep 300'
		sbx-ctl pause nap
		keeper=$(keeper_pid "$id")
		kill -$signal "$keeper"
		eventually not alive "$keeper"
		has_lost_processes() { [ "$(sbx-ls -o state,processes_gone nap)" = paused,true ]; }
		eventually has_lost_processes
		[ -z "$(sbx-ctl gc)" ]
		[ "$(sbx-ctl resume -o id,state,processes_gone nap)" = "$id,running,true" ]
		not runs 'sleep 300'
	done
	[ "$(inside 'echo $KEPT; cat notes; hostname' | xargs)" = "yes KILL TERM $id" ]
	[ "$(sbx-fork -s "$id" | sbx-exec -o stdout -- cat notes | xargs)" = 'KILL TERM' ]
	[[ $(sbx-log "$id" -o event) != *end* ]]
}

@test "deleting SBX_HOME ends its sandboxes, and leaves no cgroup" {
	if is_vm; then own_home_with_kernel; else own_home; fi
	cold_boot
	inside 'exec sleep 300' --detach
	keeper=$(keeper_pid "$id")
	processes=$(descendants "$keeper")
	# The keeper removes files meanwhile, which rm may have listed.
	eventually as_owner rm -rf "$SBX_HOME"
	eventually not alive "$keeper"
	for pid in $processes; do eventually not alive "$pid"; done
	[[ ! -e $SBX_HOME && -z $(find /sys/fs/cgroup -name "*$id*" 2>/dev/null) ]]
	[ "$SBX_PROVIDER" != docker ] || [ -z "$(docker ps -aq --filter "name=sbx-$id")" ]
}
