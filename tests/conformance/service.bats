#!/usr/bin/env bats
# The start and ready commands in an image's labels.
# shellcheck disable=SC2016,SC2154 # code for the shell inside, and variables of common.bash

load ../support/common

teardown() {
	sbx-pool drain served >/dev/null 2>&1 || :
	fc-snap remove served >/dev/null 2>&1 || :
	common_teardown
	sbx-image remove served >/dev/null
}

# image START READY
image() {
	jq -nc --arg start "$1" --arg ready "$2" '{op: "from", image: "default"}, {op: "user", user: "1234"},
		{op: "label", pairs: ["sbx.start=" + $start, "sbx.ready=" + $ready]}' | sbx-build served --steps - >/dev/null
}

@test "a pool's member has run the start command once, as the image's user, and a clone has its process" {
	runs='cat /proc/[0-9]*/cmdline | tr "\0" _ | grep -q "sleep_77[7]_"'
	image 'sleep 0.3; id -u >>/tmp/starts; sleep $((776 + 1))' "$runs"
	sbx-pool fill served -n 1 -i served
	id=$(sbx-pool take served --no-fallback -o id)
	[ "$(sbx-exec -s "$id" -- cat /tmp/starts </dev/null)" = 1234 ]

	kind=$(fc-snap save -s "$id" served -o kind)
	run -0 sbx-run --from served -c "$runs && wc -l </tmp/starts" </dev/null
	[ "$output" = "$([ "$kind" = files ] && echo 2 || echo 1)" ]
}

@test "a start command may leave a daemon, but one that fails or is never ready leaves no sandbox" {
	image '(sleep 0.3; touch /tmp/up) &' 'test -e /tmp/up'
	sbx-run -i served -- test -e /tmp/up </dev/null

	image 'echo no port >&2; exit 7' false
	run -1 --separate-stderr sbx-boot -i served
	[[ $stderr == *'start command ended with status 7: no port'* ]]

	image 'sleep 777' false
	SBX_READY_TIMEOUT=300ms run -1 --separate-stderr sbx-boot -i served
	is '.error.code == "timeout"'
	[[ $(sbx-ls -o image) != *served* ]]
}
