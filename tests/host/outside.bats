#!/usr/bin/env bats
# Providers that are a program named sbx-provider-NAME, and get sbx's keeper.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for other shells, and variables of common.bash
load ../support/common

setup() {
	command -v bwrap >/dev/null || skip 'bubblewrap is not installed'
	common_setup
	mkdir bin
	PATH=$PWD/bin:$ROOT/examples:$PATH
}

# provider NAME CASES makes one that leaves all other verbs to the example.
provider() {
	printf '#!/bin/sh\ncase $1 in\n%s\n*) exec sbx-provider-bwrap "$@" ;;\nesac\n' "$2" >"bin/sbx-provider-$1"
	chmod +x "bin/sbx-provider-$1"
}

@test "the example runs commands and copies files behind its boundary" {
	echo given >in
	run -3 sbx-run -p bwrap -e A=b --put in --get out \
		-c "cat in >out; echo \$A; ! touch /usr/planted 2>/dev/null && ! ls '$PWD' 2>/dev/null && exit 3" </dev/null
	[[ $output = b && $(<out) = given && ! -e /usr/planted ]]
	cold_boot -p bwrap --name mine --pids 40
	output=$(sbx-ls)
	is '.provider == "bwrap" and .isolation == "container" and .limits == {pids: 40} and .name == "mine"'
	[ "$(inside hostname)" = "$id" ]
	[ "$(inside 'id -u' -u root)" = 0 ]
	run ! inside 'for n in $(seq 60); do sleep 300 & done'
	[[ $output == *fork* ]]
}

@test "it has pools, and a check that starts nothing" {
	run -0 sbx-boot -p bwrap --check
	is '.provider == "bwrap"'
	no_sandboxes
	sbx-pool fill theirs -p bwrap -n 1 >/dev/null
	run -0 sh -c 'sbx-pool take theirs | sbx-exec -- echo ok'
	is '.source == "pool" and .provider == "bwrap" and .stdout == "ok\n"'
}

@test "no process is left after a stop, or after the keeper is killed" {
	for how in stop kill; do
		cold_boot -p bwrap
		inside 'sleep 600' --detach
		pids=$(descendants "$(keeper_pid "$id")")
		if [ $how = stop ]; then
			sbx-ctl stop "$id"
			for pid in $pids; do not alive "$pid"; done
		else
			kill -KILL "$(keeper_pid "$id")"
			for pid in $pids; do eventually not alive "$pid"; done
			gc_leaves_nothing
		fi
		gone "$id"
	done
}

@test "what it does not give is refused before it is started" {
	provider noted "start) touch '$PWD/started' ;;"
	for option in --memory=1G --min-isolation=vm --image=other; do
		run -1 --separate-stderr sbx-boot -p noted "$option"
		is '.error.code == "unsupported"'
	done
	is '.error.message | contains("the only image is")'
	[ ! -e started ]
	cold_boot -p bwrap
	run -1 --separate-stderr sbx-ctl pause "$id"
	is '.error.code == "unsupported"'
	run -1 --separate-stderr fc-snap save none <<<"$record"
	is '.error.code == "unsupported"'
	[ "$(inside 'echo ok')" = ok ]
}

@test "a bad answer or a failed start is explained, and leaves nothing" {
	provider text 'probe) echo yes ;;'
	provider vague 'probe) echo {} ;;'
	provider broken 'start) echo "no such device" >&2; exit 1 ;;'
	for each in text:probe vague:isolation 'broken:no such device'; do
		run -1 --separate-stderr sbx-boot -p "${each%:*}"
		[[ $(field .error.message) == *"${each#*:}"* ]]
	done
	no_sandboxes
}

@test "its own pause is used, and it sees none of the caller's secrets" {
	provider pausing "probe) echo '{\"isolation\":\"container\",\"pause\":\"freezer\"}' ;;
		pause | resume) echo \$1 \$SBX_ID >>'$PWD/verbs'; env >'$PWD/env' ;;"
	PRIVATE=hidden cold_boot -p pausing -e KEY=hidden --label key=hidden
	run -0 --separate-stderr sbx-ctl pause "$id"
	is '.state == "paused"'
	[[ $stderr == *'paused in memory alone'*'has no snapshots' ]]
	sbx-ctl resume "$id"
	[ "$(xargs <verbs)" = "pause $id resume $id" ]
	grep -q '^SBX_SPEC={"image":"default"' env
	run ! grep hidden env
}
