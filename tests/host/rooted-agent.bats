#!/usr/bin/env bats
# A machine from a snapshot can run an agent that knows no path outside --fs-root.
# shellcheck disable=SC2154 # shared with bats' "run"
load ../support/common

teardown() { kill "$agent"; }

@test "an agent that would misplace an absolute path is not given one" {
	/usr/bin/python3 "$ROOT/tests/support/rooted-agent.py" "sock.$EUID" >changes 3>&- &
	agent=$!
	eventually test -S "sock.$EUID"
	record='{"id":"aaaaaaaaaaaaaaaaaaaa","token":"'$(printf "%064d" 0)'","endpoint":"sock.'$EUID'","content":"x"}'
	touch in
	for call in 'put in /tmp' 'write /tmp/f' 'mkdir /tmp' 'rm /workspace2' 'mv f /tmp' 'mv /f g' 'put in /workspace/../tmp'; do
		read -ra words <<<"$call"
		run -1 --separate-stderr sbx-fs "${words[@]}" <<<"$record"
		is '.error.code == "unsupported" and (.error.message | contains("outside /workspace"))'
	done
	sbx-fs put in /workspace/a <<<"$record"
	sbx-fs mkdir /workspace/b/../c <<<"$record"
	sbx-fs write d <<<"$record"
	[ "$(xargs <changes)" = 'put /workspace/a mkdir /workspace/b/../c write d' ]
}
