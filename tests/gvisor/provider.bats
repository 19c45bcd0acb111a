#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common
load ../support/examples

@test "the page's example works" {
	run_examples "$ROOT/man/sbx-boot-gvisor.1"
}

@test "runsc has no host id of the caller's, no network, and none of the host's files" {
	need_root 'looking into the jail'
	boot
	runsc=$(vmm_pid)
	for pid in "$runsc" $(descendants "$runsc"); do
		[ "$(ps -o uid= -p "$pid")" -ge 65536 ]
		[ "$(readlink "/proc/$pid/ns/net")" != "$(readlink /proc/self/ns/net)" ]
	done
	[ "$(find "/proc/$runsc/root/" -mindepth 1 -maxdepth 1 -printf '%f\n' | sort | xargs)" = 'agent config.json dev proc root run runsc tmp' ]
}

@test "the image is never written to" {
	boot
	describe() { as_owner find "$SBX_HOME/images" -path '*/root/*' -printf '%p %m %U %s %T@ %C@\n' | sort; }
	describe >before
	[ -s before ]
	inside 'rm /bin/ls; echo x >>/etc/passwd; chmod 777 /etc; chown 5 /home; touch /new /tmp/new' -u root
	sbx-ctl stop -s "$id"
	describe | cmp - before
}

@test "a snapshot has the times that were set, and nothing of the runtime's" {
	boot
	inside 'echo x >f; touch -d @1000000000 f; echo y >/tmp/g'
	fc-snap save -s "$id" ready
	[ "$(sbx-run --from ready -c 'stat -c %Y f; cat /tmp/g' </dev/null | xargs)" = '1000000000 y' ]
	[ -z "$(as_owner find "$SBX_HOME/snapshots/ready/" -name '*sbx-agent*' -o -name '.gvisor*')" ]
}

@test "the host bounds memory too, and if that ends the sandbox, clients are told" {
	need_root 'changing a cgroup'
	boot --memory 1G
	put_probe
	limit=$(find /sys/fs/cgroup -path "*/sbx-$id/memory.limit_in_bytes" -o -path "*/sbx-$id/work/memory.max")
	[ "$(cat "$limit")" = $((1280 << 20)) ]
	echo $((128 << 20)) >"$limit"
	run ! inside './probe allocate 512' --timeout 60
	[[ $output != *allocated* ]]
	# That release outlives the loss of one address space.
	if [[ $status == 1 && $("${SBX_RUNSC:-runsc}" --version) == *20240729* ]]; then
		grep -qsx 'oom_kill [1-9]' "${limit%/*}"/memory.{oom_control,events}
		return
	fi
	[[ $status == 125 && $output == *'ran out of memory'* ]]
	eventually gone "$id"
}

@test "root inside cannot lift the limit on processes" {
	boot --pids 20
	put_probe
	run ! inside 'mkdir /tmp/c; mount -t cgroup -o pids none /tmp/c || unshare -Urm true' -u root
	(($(inside 'for f in /proc/1/fd/*; do echo $$ >$f; done 2>/dev/null; exec ./probe fork 100' -u root) < 20))
}

@test "a runsc that dies takes its sandbox with it, and the client is told" {
	boot
	inside 'exec sleep 300' >said 2>&1 3>&- &
	eventually runs 'sleep 300'
	kill -KILL "$(vmm_pid)"
	wait $! || status=$?
	[ "$status" = 125 ]
	grep -q disconnected said
	eventually gone "$id"
	[ -z "$(find /sys/fs/cgroup -name "*$id*" 2>/dev/null)" ]
}

@test "the cap on the host's tasks is below what the host has" {
	need_root 'a cgroup'
	boot --pids 4000000
	cap=$(find /sys/fs/cgroup -path "*/sbx-$id/*" -name pids.max -exec cat {} + | grep -v max)
	((cap > 0 && cap <= $(cat /proc/sys/kernel/pid_max) / 2))
}

@test "an ordinary user with subordinate ids gets gVisor too" {
	need_root 'a second uid'
	home=$(mktemp -d)
	chown 61234 "$home"
	cd /
	run -0 "$ROOT/tests/support/as-user.sh" separate env SBX_HOME="$home" sh -ec '
		id=$(sbx-boot --disk 16M -o id)
		sbx-exec -s "$id" -n -c "echo mine >f"
		sbx-ctl pause -s "$id" | sbx-ctl resume | sbx-fork 2>/dev/null | sbx-exec -c "id -un; cat f" |
			sbx-ctl stop -o provider,stdout
		sbx-ctl stop -s "$id" -o state'
	[ "$(xargs <<<"${output//\"/}")" = 'gvisor,user mine stopped' ]
	output=$(grep '"event":"end"' "$home/history.jsonl") is '.peak.memory_bytes > 0'
}

@test "a round keeps its work when the kernel kills gVisor for memory" {
	need_root 'changing a cgroup'
	[[ $("${SBX_RUNSC:-runsc}" --version) != *20240729* ]] || skip 'that release outlives the loss of one address space'
	mkdir project
	echo one >project/a
	sbx-work -C project --memory 1G --name doomed --put "$BUILD/tests/probe:/tmp/probe" \
		-c 'echo two >a; echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; /tmp/probe allocate 512' >out 2>err </dev/null 3>&- &
	eventually test -s out
	id=$(sbx-ls -o id doomed)
	echo $((128 << 20)) >"$(find /sys/fs/cgroup -path "*/sbx-$id/memory.limit_in_bytes" -o -path "*/sbx-$id/work/memory.max")"
	sbx-fs mkdir -s "$id" /tmp/go || true
	wait $! || output=$(<err)
	[[ $output == *'runsc ran out of memory'*'1 file changed'* && $output != *'as of'* ]]
	sbx-work --resume "${output##* }" --apply
	[ "$(<project/a)" = two ]
}
