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
		inside 'mv f kept'
		fill_home
		fails_with "the host's disk.* stayed full" inside 'seq 1000000 >g && sync g'
		empty_home
		is_salvaged 'stayed full'
	}
	on_small_home 1G scenario
}
