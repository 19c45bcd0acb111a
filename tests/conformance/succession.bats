#!/usr/bin/env bats
# One helper runs command after command, and none of them can tell.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a command inherits nothing from the one before, and a clone's gets the clone's settings" {
	boot -e WHO=source
	look='echo "$WHO,${SECRET-},$PWD,$(id -u)"; ls /proc/$$/fd'
	first=$(inside "$look")
	[[ $first == source,,/workspace,1000* ]]
	for _ in 1 2 3; do
		inside 'umask 077; exec 7</' -u root -w /etc -e SECRET=1 -e WHO=other
		[ "$(inside "$look")" = "$first" ]
	done

	# A timeout ends its own command's processes alone.
	inside 'sleep 1234 >/dev/null 2>&1 &'
	run -124 inside 'sleep 4321' --timeout 200ms
	eventually runs 'sleep 1234'

	id=$(sbx-fork -s "$id" -e WHO=clone -o id)
	[ "$(inside "$look")" = "${first/source/clone}" ]
}

@test "a helper that the workload has stopped or killed while it waited costs no command" {
	boot
	for signal in STOP KILL; do
		inside "{ until [ -e go$signal ]; do sleep 0.1; done; kill -$signal -1; touch sent$signal; } >/dev/null 2>&1 &" -u root
		# The signal may hit this request's helper before it has answered.
		sbx-fs mkdir -s "$id" "go$signal" || true
		eventually sbx-fs stat -s "$id" "sent$signal"
		[ "$(timeout 100 sbx-exec -s "$id" -- echo ran </dev/null)" = ran ]
	done
}

@test "the memory that a large request took is not in the next command's peak" {
	boot
	before=$(sbx-exec -s "$id" -o max_rss_kb -- true </dev/null)
	# shellcheck disable=SC2046 # 60,000 words
	large=$(sbx-exec -s "$id" -o max_rss_kb -- true $(seq 60000) </dev/null)
	after=$(sbx-exec -s "$id" -o max_rss_kb -- true </dev/null)
	echo "$before, $large, $after"
	[ "$large" -gt $((before + 2048)) ]
	[ "$after" -lt $(((before + large) / 2)) ]
}
