#!/usr/bin/env bats
# A machine that its host holds up.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317 # code for the shell inside, and for on_small_home
load ../../support/common
load ../../support/small-home

@test "a write waits for room on the host's disk, and ends the sandbox if none comes" {
	strace -o /dev/null true || skip 'strace does not work here'
	scenario() {
		id=$(sbx-boot -o id)
		strace -p "$(keeper_pid "$id")" -o sent -e trace=sendmsg -s 20 2>attached &
		tracer=$!
		eventually grep -qs attached attached
		fill_home
		inside 'seq 100000 >f && sync f' &
		eventually grep -q 'execute.*cont' sent
		empty_home
		wait $!
		kill $tracer
		[ "$(inside 'dd if=f iflag=direct bs=4096 2>/dev/null' | cksum)" = "$(seq 100000 | cksum)" ]
		fill_home
		fails_with "the host's disk.* stayed full" inside 'seq 1000000 >g && sync g'
		empty_home
		eventually gone "$id"
		[ "$(sbx-ls --all -o reason "$id")" = disk ]
	}
	on_small_home 1G scenario
}

@test "a machine whose save times out runs on, and can be saved again" {
	need_root 'tracing the keeper'
	strace -o /dev/null true || skip 'strace does not work here'
	boot
	inside 'echo kept >f'
	keeper=$(keeper_pid "$id") vmm=$(vmm_pid)
	# The keeper is held up just after it has started the reader. Its first clone is the thread for its loop.
	strace -p "$keeper" -o /dev/null -e inject=clone,clone3,vfork:when=2+:delay_exit=120s 2>attached 3>&- &
	tracer=$!
	eventually grep -qs attached attached
	fc-snap save -s "$id" late >saved 3>&- &
	saver=$!
	eventually pgrep -x -P "$keeper" sbx-vmm-reader
	reader=$(pgrep -x -P "$keeper" sbx-vmm-reader)
	kill -STOP "$vmm"
	kill -KILL $tracer
	SBX_TEST_PATIENCE=120 eventually not alive "$reader"
	kill -CONT "$vmm"
	not wait $saver
	output=$(<saved) is '.error.code == "timeout"'
	[ "$(inside 'cat f')" = kept ]
	fc-snap save -s "$id" late
	[ "$(sbx-run --from late -- cat f </dev/null)" = kept ]
}
