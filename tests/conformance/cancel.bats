#!/usr/bin/env bats
# shellcheck disable=SC2154 # variables are shared with the files that are loaded
load ../support/common
load ../support/cancel

@test "a signal to a pipeline's process group stops the sandboxes that work and those that wait" {
	mkdir src
	for signal in $(many 'INT TERM HUP' INT); do
		start "sbx-boot -n 3 $(shortcut) | sbx-token derive | sbx-fs put ./src . | sbx-exec -j2 -- sleep 300 |
			sbx-ctl stop -o state,error.code"
		eventually working 2
		eventually not tool_pid sbx-fs
		eventually listens sbx-ctl
		kill -s "$signal" -- "-$group"
		ends_with $((128 + $(kill -l "$signal")))
		[ "$(xargs <out)" = 'stopped,cancelled stopped,cancelled stopped,cancelled' ]
		no_sandboxes
	done
}

@test "a signal while sandboxes start leaves none, whether all tools get it or only the first" {
	for target in group first; do
		start "sbx-boot -n 1000 -j 2 $(shortcut) | sbx-exec -- true | sbx-ctl stop -o state,error.code"
		eventually listens sbx-exec
		eventually listens sbx-ctl
		eventually test -s out
		if [ $target = group ]; then kill -- "-$group"; else kill "$(tool_pid sbx-boot)"; fi
		ends_with 143
		[ "$(tail -n 1 out)" = ,cancelled ]
		eventually no_sandboxes
	done
}
