#!/usr/bin/env bats
# shellcheck disable=SC2154 # common.bash sets them
load ../support/common

@test "a machine whose save times out runs on, and can be saved again" {
	need_root 'tracing the keeper'
	strace -o /dev/null true || skip 'strace does not work here'
	boot
	inside 'echo kept >f'
	keeper=$(keeper_pid "$id") vmm=$(vmm_pid)
	# The keeper is held up as it links the image: the guest is parked, and the VMM has not been asked yet.
	strace -p "$keeper" -o traced -e trace=linkat -e inject=linkat:delay_enter=120s 2>attached 3>&- &
	tracer=$!
	eventually grep -qs attached attached
	fc-snap save -s "$id" late >saved 3>&- &
	saver=$!
	eventually grep -q linkat traced
	kill -STOP "$vmm"
	kill -KILL $tracer
	eventually pgrep -x -P "$keeper" sbx-vmm-reader
	reader=$(pgrep -x -P "$keeper" sbx-vmm-reader)
	SBX_TEST_PATIENCE=120 eventually not alive "$reader"
	kill -CONT "$vmm"
	not wait $saver
	output=$(<saved) is '.error.code == "timeout"'
	[ "$(inside 'cat f')" = kept ]
	fc-snap save -s "$id" late
	[ "$(sbx-run --from late -- cat f </dev/null)" = kept ]
}
