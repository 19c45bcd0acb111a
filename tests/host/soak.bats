#!/usr/bin/env bats
# A sample of "make soak", and the proof that its checks can fail.
# shellcheck disable=SC2016 # for the scripts that stand in for a tool

load ../support/common

setup() {
	need_root 'the soak'
	cd "$BATS_TEST_TMPDIR" || return
}

teardown() { [ -z "${soak-}" ] || kill -HUP "$soak"; }

# sabotaged CODE runs one lifecycle, with an sbx-pool that runs CODE when the soak drains its last pool.
sabotaged() {
	mkdir spoiled
	cp -Rl "$BUILD/bin" spoiled 2>/dev/null || cp -Rn "$BUILD/bin" spoiled
	mv spoiled/bin/sbx-pool spoiled/bin/sbx-pool.real
	printf '#!/bin/sh -e\n[ "$1" != drain ] || { %s; } >/dev/null 2>&1\nexec "$0.real" "$@"\n' "$1" >spoiled/bin/sbx-pool
	chmod +x spoiled/bin/sbx-pool
	SOAK_COUNT=1 SOAK_WORKERS=1 SOAK_KINDS=run SOAK_PROVIDER=ns SOAK_PATIENCE=30 "$ROOT/tests/soak/run.sh" spoiled
}

# With one worker, a full disk strikes the same lifecycles each time.
@test "a round of every kind of lifecycle, with kills and a full disk, leaves nothing" {
	SOAK_COUNT=28 SOAK_WORKERS=1 SOAK_PROVIDER=ns run -0 "$ROOT/tests/soak/run.sh" "$BUILD"
	[[ $output == *'lifecycles 28: '* && $output == *'kills that hit '[1-9]* && $output == *'fills '[1-9]* ]]
	[[ $output == *$'damaged objects: 0\nfailures: 0\nleaks: 0' ]]
}

@test "after TERM the soak still gives its counts, and looks for leaks" {
	SOAK_COUNT=100000 SOAK_WORKERS=2 SOAK_KINDS=brief SOAK_PROVIDER=ns "$ROOT/tests/soak/run.sh" "$BUILD" >out 2>&1 3>&- &
	soak=$!
	begun() { compgen -G "/proc/$(pgrep -P "$(pgrep -x -P "$soak" unshare)")/root/tmp/soak.*/scratch/life*"; }
	eventually begun
	kill -TERM "$soak"
	wait "$soak" || status=$?
	soak=''
	cat out
	[[ $status == 143 && $(<out) == *'lifecycles '[1-9]*$'damaged objects: 0\nfailures: 0\nleaks: 0' ]]
}

@test "the soak notices each kind of leak, and cleans up after it" {
	run -1 sabotaged '
		busybox httpd -p 127.0.0.1:4321 -h /
		mkdir /tmp/planted
		mke2fs -q planted.ext2 1M
		mount -o loop planted.ext2 /tmp/planted
		touch "$SBX_HOME/sandboxes/planted"
		for group in $SOAK_CGROUPS; do mkdir "$group/planted"; done'
	for leak in 'process: [0-9]+ busybox' 'socket: tcp 0100007F:10E1 .*' 'mount: /tmp/planted' 'file: /tmp/planted' \
		'file: .*/sandboxes/planted' 'loop device: .*/planted.ext2' 'cgroup: .*/planted'; do
		grep -Ex "FAILED: leaked $leak" <<<"$output"
	done
	[[ $output == *'failures: 0'* ]]
	[ ! -e "$(sed -n 's/^FAILED: leaked cgroup: //p' <<<"$output" | head -n 1)" ]
	[ ! -e /tmp/planted ]
}

@test "the soak notices a damaged snapshot" {
	run -1 sabotaged 'echo more >>"$SBX_HOME/snapshots/anchor/data/root/etc/passwd"'
	[[ $output == *'FAILED: snapshot anchor is damaged'* && $output == *'damaged objects: 1'* ]]
}
