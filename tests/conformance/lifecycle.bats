#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a record has the promised fields" {
	cold_boot --name web --label team=a --label note='x=y'
	output=$record
	is '(.id | test("^[a-z0-9]{20}$")) and .state == "running" and .image == "default" and .name == "web"'
	is '.provider == env.SBX_PROVIDER and (.isolation | IN("vm", "user-kernel", "container"))'
	is '.labels == {team: "a", note: "x=y"} and (.limits | type) == "object" and .token == null'
	is '(.expires | fromdate) - (.created | fromdate) | . >= 600 and . < 700'
	[ "$(sbx-ls "$id")" = "$record" ]
	[ "$(inside hostname)" = "$id" ]
}

@test "the headline pipeline runs, and leaves nothing" {
	mkdir src
	echo 'hostname' >src/test.sh
	run -0 bash -c 'sbx-boot -n 3 | sbx-token derive | sbx-fs put ./src . | sbx-exec -j3 -- sh src/test.sh | sbx-ctl stop'
	[ "${#lines[@]}" = 3 ]
	is '.stdout == .id + "\n" and .exit_code == 0 and .state == "stopped" and .token == null'
	no_sandboxes
}

@test "a failure in the middle fails the pipeline, and stop still cleans up" {
	for middle in 'sbx-exec --timout 5 -- true' 'sbx-exec -- no-such-program' 'sbx-exec -- false' \
		'sbx-fs putt a b' 'sbx-fs put missing .' 'sbx-token derve'; do
		run -1 --separate-stderr sh -c "sbx-boot -n 2 $(shortcut) | $middle | sbx-exec -- echo later | sbx-ctl stop"
		is '.state == "stopped" and .stdout != "later\n"'
		no_sandboxes
	done
	run -1 sh -c 'sbx-boot --no-such-option | sbx-exec -- true | sbx-ctl stop'
	run -1 sh -c 'sbx-boot -i no-such-image | sbx-exec -- true | sbx-ctl stop'
}

@test "a sandbox whose record nobody can read is stopped" {
	run -1 /usr/bin/python3 -c 'import os; r, w = os.pipe(); os.close(r); os.dup2(w, 1); os.execvp("sbx-boot", ["sbx-boot", "-n3"])'
	no_sandboxes
}

@test "--always works on a failed record, whose first failure sticks" {
	boot
	run -1 sh -c 'sbx-exec -c "echo log >f; exit 3" | sbx-exec --always -- cat f' <<<"$id"
	is '.exit_code == 3 and .stdout == "log\n"'
}

@test "-j works on records at once and keeps their order" {
	boot
	jq -nc --arg id "$id" '{$id, argv: ["sh", "-c", "until test -e b; do sleep 0.05; done; echo first"]},
		{$id, argv: ["sh", "-c", "touch b; echo second"]}' >input
	run -0 sbx-exec -j2 --timeout 60 -o stdout <input
	[ "$output" = $'first\nsecond' ]
}

@test "-j starts several sandboxes at once" {
	sh -c "sbx-boot -n 5 -j 3 $(shortcut)" | sbx-exec -o stdout -- hostname >names
	[ "$(sort -u names)" = "$(sbx-ls -o id | sort)" ]
	[ "$(wc -l <names)" = 5 ]
}

@test "stop is idempotent" {
	boot
	for _ in 1 2; do
		run -0 sbx-ctl stop -s "$id"
		is '.state == "stopped"'
		gone "$id"
	done
	boot
	yes "$id" | head -n 8 | sbx-ctl stop -j8
	gone "$id"
}

@test "a name works as an id, for one sandbox at a time" {
	boot --name web
	run -0 sbx-exec -- hostname <<<web
	is ".id == \"$id\" and .stdout == \"$id\\n\""
	run -1 --separate-stderr sbx-boot --name web
	is '.error.code == "exists"'
	[ "$(sbx-ls -o id)" = "$id" ]
	sbx-ctl stop -s web
	boot --name web
}

@test "a sandbox ends at its TTL, which ttl resets" {
	boot --ttl 0
	output=$record is '.expires == null'
	kept=$id
	boot
	sbx-ctl ttl -s "$kept" 10m
	sbx-ctl ttl -s "$kept" 1h
	# A TTL short enough to wait for could run out before it is reset, so the kernel is asked for the timer.
	seconds=$(cat "/proc/$(keeper_pid "$kept")"/fdinfo/* 2>/dev/null | awk -F '[(,]' '/^it_value/ && $2 > 0 { print $2 }')
	((seconds > 600 && seconds <= 3600))
	sbx-ctl ttl -s "$id" 3
	eventually gone "$id"
	sbx-exec -s "$kept" -- true </dev/null
	id=$(sbx-boot --ttl 200ms -o id)
	eventually gone "$id"
}

@test "a sandbox ends with its owner" {
	sleep 300 3>&- &
	boot --owner $!
	inside true
	kill -KILL $!
	eventually gone "$id"
	wait $! || true
	run -1 --separate-stderr sbx-boot --owner $!
	is '.error.code == "not_found"'
}

@test "pause holds the workload and the TTL, and resume carries on" {
	boot
	inside 'while :; do date +%s >>beats; sleep 0.05; done' --detach
	eventually inside 'test -s beats'
	sbx-ctl ttl -s "$id" 1h
	run -0 sbx-ctl pause -s "$id"
	is '.state == "paused" and .expires == null'
	sbx-ctl ttl -s "$id" 2
	run -125 inside 'touch ran'
	[[ $output == *paused* ]]
	sleep 3
	[ "$(sbx-ls --state paused -o id)" = "$id" ]
	sbx-ctl ttl -s "$id" 1h
	run -0 sbx-ctl resume -s "$id"
	is '.state == "running" and .expires != null'
	gap() { inside 'test ! -e ran && cat beats' | awk 'NR > 1 && $1 - last >= 3 { found = 1 } { last = $1 } END { exit !found }'; }
	eventually gap
	sbx-ctl pause -s "$id"
	sbx-ctl stop -s "$id"
	gone "$id"
}

@test "sbx-ls filters, and reports use" {
	boot --label team=a
	inside 'exec sleep 300' --detach
	other=$(sbx-boot --label team=b -o id)
	[ "$(sbx-ls --label team=a -o id)" = "$id" ]
	[ "$(sbx-ls --label team -o id | wc -l)" = 2 ]
	[ -z "$(sbx-ls --label team=a --state paused)" ]
	run -0 sbx-ls --stats "$id"
	is '.stats.processes == 1 and .stats.memory_bytes > 0 and .token_hash == null'
	run -0 sbx-ls --prometheus
	grep -qx 'sbx_sandboxes{state="running"} 2' <<<"$output"
	grep -qx "sbx_sandbox_processes{id=\"$other\",.*} 0" <<<"$output"
	run -1 --separate-stderr sbx-ls nothing
	is '.error.code == "not_found"'
}

@test "after kill -9 of a keeper, gc leaves nothing and touches nothing else" {
	boot
	bystander=$id
	for state in running paused; do
		# A paused virtual machine has no keeper.
		[ $state = running ] || ! is_vm || continue
		boot --name doomed
		endpoint=$(sbx-token derive --share -o endpoint "$id")
		inside 'mkdir -p "$(seq -s / 100)" locked/in; chmod 0 locked/in locked; exec sleep 300' --detach
		eventually runs 'sleep 300'
		[ $state = running ] || sbx-ctl pause -s "$id"
		keeper=$(keeper_pid "$id")
		processes=$(descendants "$keeper")
		kill -KILL "$keeper"
		eventually not alive "$keeper"
		if [ $state = running ]; then
			[ "$(sbx-ls -o state "$id")" = dead ]
			run -125 inside true
			[[ $output == *disconnected*'keeper was killed'* ]]
			[ "$(sbx-ctl gc -o id)" = "$id" ]
			[ "$(sbx-ls --all -o reason "$id")" = crash ]
		else
			[ -z "$(sbx-ctl gc -o id)" ]
			sbx-ctl stop "$id"
		fi
		gone "$id"
		for pid in $processes; do not alive "$pid"; done
		[ -z "$(find /sys/fs/cgroup -name "*$id*" 2>/dev/null)" ]
		not grep -q "$id" /proc/self/mountinfo
		[ ! -e "$endpoint" ]
		[ ! -L "$SBX_HOME/names/doomed" ]
	done
	sbx-exec -s "$bystander" -- true </dev/null
}

@test "gc while sandboxes start and stop takes none of them" {
	from=$(shortcut)
	while [ ! -e stop ]; do sbx-ctl gc || echo failed; done >collected 3>&- &
	run -0 sh -c "{ sbx-boot; sbx-boot -n $(many 19 3) -j 4 $from; } | sbx-exec -- true | sbx-ctl stop"
	touch stop
	wait $!
	not grep -q failed collected
}

@test "a keeper holds none of its caller's descriptors, arguments or session" {
	mkfifo held
	cat held 3>&- &
	boot -e PASSWORD=hidden 8>held
	wait $!
	keeper=$(keeper_pid "$id")
	not grep -qa -e hidden -e SBX_HOME "/proc/$keeper/cmdline" "/proc/$keeper/environ"
	[ "$(ps -o sid= -p "$keeper")" -eq "$keeper" ]
}

@test "stronger isolation than the provider's is refused" {
	boot
	[ "$(field .isolation "$record")" != vm ] || skip 'nothing is stronger than a VM'
	run -1 --separate-stderr sbx-boot --min-isolation vm
	is '.error.code == "unsupported" and .id == null'
	[ "$(sbx-ls -o id)" = "$id" ]
}
