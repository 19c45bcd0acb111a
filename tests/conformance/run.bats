#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "sbx-run passes stdin, output and status, and leaves nothing" {
	run -3 --separate-stderr sbx-run -- sh -c 'tr a-z A-Z; echo "$1" >&2; exit 3' - '"$(x)` y' <<<hello
	[ "$output" = HELLO ]
	[ "$stderr" = '"$(x)` y' ]
	eventually no_sandboxes
}

@test "sbx-run takes options in every spelling, and text stays text" {
	run -0 sbx-run -e 'A=$(touch ran)"' -eB=2 --env=C=3 --label "x='; touch ran; y='" --ttl=1m -w /tmp \
		-c 'echo "$A" $B $C $PWD' </dev/null
	[ "$output" = '$(touch ran)" 2 3 /tmp' ]
	[ ! -e ran ]
}

@test "sbx-run tells its own failures from the command's" {
	run -2 sbx-run --memroy 1G -- true
	run -2 sbx-run --memory lots -- true
	run -2 sbx-run
	run -125 sbx-run -i no-such-image -- true
	run -125 sbx-run --put missing -- true
	run -127 sbx-run -- no-such-program </dev/null
	run -124 sbx-run --timeout 100ms -- sleep 300 </dev/null
	eventually no_sandboxes
}

@test "--get runs after a failure, and never hides it" {
	echo in >'a:b'
	run -5 sbx-run --put 'a:b' --put 'a:b:second' --get missing --get 'out:dir/result' -c 'cat a:b second - >out; exit 5' <<<piped
	[ "$(xargs <dir/result)" = 'in in piped' ]
	run -125 sbx-run --get missing -- true </dev/null
	eventually no_sandboxes
}

@test "a signal to sbx-run reaches the command, and --get still runs" {
	for signal in TERM INT; do
		env --default-signal=INT sbx-run --get out >"$signal" </dev/null 3>&- \
			-c "trap 'echo $signal >out; exit 6' $signal; echo ready; sleep 300 & wait" &
		eventually grep -q ready "$signal"
		kill -s "$signal" $!
		wait $! || status=$?
		[ "$status" = 6 ]
		[ "$(cat out)" = "$signal" ]
		eventually no_sandboxes
	done
}

@test "Ctrl-C or kill -9 under make -j8 leaves no sandbox" {
	printf '%s\n' 'all: 1 2 3 4 5 6 7 8' '1 2 3 4:; @sbx-run $(FROM) -c "echo up; exec sleep 300"' \
		'5 6 7 8:; @sbx-run $(FROM) --get . -c "echo up; exec sleep 300"' >Makefile
	all_up() { [ "$(grep -c up log)" = 8 ]; }
	from=$(shortcut)
	for signal in INT KILL; do
		: >log
		env --default-signal=INT MAKEFLAGS= setsid make -j8 FROM="$from" >log 2>&1 </dev/null 3>&- &
		eventually all_up
		kill -s $signal -- -$!
		wait $! || true
		eventually no_sandboxes
	done
}

@test "sbx-run works under cron's bare environment, and through a link" {
	ln -s "$BUILD/bin/sbx-run" linked
	run -0 env -i SBX_HOME="$SBX_HOME" DOCKER_HOST="$DOCKER_HOST" PATH=/usr/bin:/bin ./linked -p "$SBX_PROVIDER" -- echo ok </dev/null
	[ "$output" = ok ]
}

@test "sbx-run passes the caller's variables, not its own" {
	env id=1 count=2 bin=3 sbx-run -e id --inherit-env --get . -c 'echo $id $count $bin' <&- >said
	[ "$(cat said)" = '1 2 3' ]
}

@test "--with-git and --force reach --get, and not --put" {
	mkdir -p repo/.git
	echo before | tee repo/.git/HEAD >repo/file
	# The host's file changes while the command waits for its input to end.
	edit_meanwhile() { eventually test -s up && echo mine >repo/file; }
	run_on_repo() {
		rm -f up
		sbx-run --put repo --get repo "$@" >up < <(edit_meanwhile) \
			-c 'echo theirs | tee repo/.git/HEAD >repo/file; touch -t 200001010000 repo/file; echo up; cat'
	}
	run -125 run_on_repo
	[ "$(cat repo/file repo/.git/HEAD | xargs)" = 'mine before' ]
	run_on_repo --force
	[ "$(cat repo/file repo/.git/HEAD | xargs)" = 'theirs before' ]
	run_on_repo --force --with-git
	[ "$(cat repo/file repo/.git/HEAD | xargs)" = 'theirs theirs' ]
}
