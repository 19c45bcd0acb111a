#!/usr/bin/env bats
# A machine that its host holds up.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317 # code for the shell inside, and for on_small_home
load ../../support/common
load ../../support/small-home

@test "a write that the host cannot store is not acknowledged, and ends the sandbox with that cause" {
	scenario() {
		id=$(sbx-boot -o id)
		fill_home
		not inside 'seq 1000000 >f && sync f && echo stored' >out
		[ ! -s out ]
		empty_home
		eventually gone "$id"
		fails_with "the host's disk.* could not store" inside 'cat f'
		[ "$(sbx-ls --all -o reason "$id")" = disk ]
	}
	on_small_home 400M scenario
}
