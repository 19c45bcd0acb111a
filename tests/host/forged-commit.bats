#!/usr/bin/env bats
# A machine's agent is the workload's to replace, so a commit may be sent anything.
# shellcheck disable=SC2154 # shared with bats' "run"
load ../support/common
load ../support/images

MACHINE=aaaaaaaaaaaaaaaaaaaa

# The machine's two disks are empty, so it may send 64 MiB.
setup() {
	common_setup
	own_home
	(umask 077 && mkdir -p "$SBX_HOME/sandboxes/$MACHINE")
	echo '{"format":1,"machine":{}}' >"$SBX_HOME/sandboxes/$MACHINE/record.json"
	touch "$SBX_HOME/sandboxes/$MACHINE"/{image,disk}
	/usr/bin/python3 "$ROOT/tests/support/rooted-agent.py" "sock.$EUID" 3>&- &
	agent=$!
	eventually test -S "sock.$EUID"
}

teardown() { kill "$agent"; }

commit() { sbx-image commit "$1" <<<"{\"id\":\"$MACHINE\",\"token\":\"$(printf %064d 0)\",\"endpoint\":\"sock.$EUID\"}"; }

@test "a commit takes no more than the machine's disks can hold" {
	images tar changes.tar 'd top' 'f top/made'
	commit small
	[ "$(names_in small)" = made ]
	before=$(stored_images)

	truncate -s 65M changes.tar
	run -1 --separate-stderr commit flood
	is '.error.code == "limit" and (.error.message | contains("more than its disks"))'
	[[ ! -L $SBX_HOME/images/flood && $(stored_images) == "$before" ]]
	[ "$(cd "$SBX_HOME/sandboxes/$MACHINE" && echo *)" = 'disk image record.json' ]
}

@test "no name or link in a commit leads to the host's files" {
	mkdir -m 777 outside
	echo kept >outside/file
	images tar changes.tar 'd top' "f top/../../../../../../../../../../../..$PWD/outside/new"
	run -1 --separate-stderr commit climbing
	is '.error.code == "corrupt"'
	[ ! -L "$SBX_HOME/images/climbing" ]

	images tar changes.tar 'd top' "l top/out to=$PWD/outside" 'f top/out/new' 'c top/out/file'
	commit linked
	[[ $(names_in linked) == *outside/new* ]]
	[ "$(ls outside) $(<outside/file)" = 'file kept' ]
}
