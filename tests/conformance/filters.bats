#!/usr/bin/env bats
# Output that is still in a filter when the command exits, and background processes that look like filters.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	boot
}

# through FILTER [SCRIPT] prints shell code that sends the script's output through the filter, and exits with 3.
through() {
	echo "exec > >($1) 2>&1; ${2-echo FAILED}; exit 3"
}

@test "output through tee arrives every time" {
	for _ in $(seq "$(many 10 4)"); do
		run -3 inside "$(through 'tee log')"
		[ "$output" = FAILED ]
	done
}

@test "a filter may be slow to start, sleep after reading, or feed another" {
	for filter in 'sleep 0.7; cat' 'while read -r line; do sleep 0.7; echo "$line"; done' 'cat | { sleep 0.7; cat; }'; do
		run -3 inside "$(through "$filter")"
		[ "$output" = FAILED ]
	done
	run -3 inside "exec > >(cat) 2>&1; $(through 'sleep 0.7; cat')" -u root
	[ "${lines[-1]}" = FAILED ]
}

@test "a filter may have a socket" {
	inside 'exec nc -l -p 9000 -e sleep 300' --detach
	eventually inside 'netstat -ltn | grep -q :9000'
	echo 'exec 3<&0; exec nc localhost 9000 -e sh -c "exec 4<&0 <&3 >&2; read -r l; sleep 0.7; echo \$l"' |
		sbx-fs write -s "$id" filter
	run -3 inside "$(through 'sh filter')"
	[ "$output" = FAILED ]
}

@test "a filter may read a FIFO" {
	run -3 inside 'mkfifo /dev/shm/p; while read -r line; do sleep 0.6; echo "$line"; done </dev/shm/p &
		exec >/dev/shm/p; echo one; echo two; exit 3'
	[ "$output" = $'one\ntwo' ]
}

@test "a filter delivers its backlog though a server keeps its input open" {
	run -3 inside "$(through 'sleep 0.7; cat' 'sleep 300 & echo FAILED')"
	[ "$output" = FAILED ]
	eventually runs 'sleep 300'
}

@test "a filter's buffer arrives before the sandbox ends, though a server keeps its input open" {
	for server in 'sleep 300' 'setsid sleep 300'; do
		run -3 sbx-run -c "$(through 'sort | cat' "$server & echo FAILED")" </dev/null
		[ "$output" = FAILED ]
	done
	run -3 sbx-run -c "$(through 'sleep 0.1; sort | cat' 'sleep 300 & echo FAILED')" </dev/null
	[ "$output" = FAILED ]
	script=$(through sort '(sleep 300 | cat; echo went on) & echo FAILED')
	run -1 --separate-stderr sbx-batch -c "$script" <<<'{}'
	is '.stdout == "FAILED\n"'
	run -3 inside "$script" --stop
	[ "$output" = FAILED ]
}

@test "a pipeline in the background is not taken for a filter at the end of a sandbox" {
	run -0 inside 'echo up; (sleep 300 | cat; echo went on) & yes | sleep 300 & sleep 300 | wc -l &' --stop
	[ "$output" = up ]
}

@test "a filter with much to pass on loses nothing to a late reader" {
	seq 600000 | sbx-fs write -s "$id" numbers
	inside "$(through 'cat >held; sleep 0.5; cat held' 'cat numbers')" | { sleep 1.5 && cat; } | cmp - <(seq 600000)
}

@test "records, terminals and detached commands get a filter's output too" {
	script=$(through 'sleep 0.6; cat')
	run -1 --separate-stderr sbx-exec -c "$script" <<<"$id"
	is '.stdout == "FAILED\n" and .exit_code == 3'
	run -3 inside "$script" -t
	[ "$output" = $'FAILED\r' ]
	for terminal in '' -t; do
		run -3 sbx-exec -s "$id" --attach "$(inside "$script" $terminal --detach -o pid)"
		[ "${output%$'\r'}" = FAILED ]
	done
}

# A wait for any of these as for a filter would last until the timeout, and say so.
@test "background processes are not taken for filters" {
	for background in 'sleep 300' 'sleep 300 <&9' 'while :; do echo more; sleep 0.02; done' 'yes | sleep 300' \
		'while :; do echo more | { cat; sleep 0.05; }; sleep 0.01; done' 'true | nc -l -p 8080 -e true' 'yes'; do
		inside "exec 9<&0; echo up; $background &" --timeout $((4 * SLOWNESS)) >out 2>err
		[ "$(head -n 1 out)" = up ]
		[ ! -s err ]
	done
	runs 'sleep 300'
}

@test "the timeout ends the wait for a filter, keeps the status, and says so" {
	# The first command in a restored machine can take a second to get as far as its exit.
	inside "$(through cat true)" || [ $? = 3 ]
	pid=$(inside "$(through 'sleep 300')" --timeout $((SLOWNESS + HEAD_START)) --detach -o pid)
	run -3 --separate-stderr inside "$(through 'sleep 300')" --timeout $((SLOWNESS + HEAD_START))
	[[ $stderr == 'sbx: output may be missing'* ]]
	run -3 --separate-stderr sbx-exec -s "$id" --attach "$pid"
	[[ $stderr == 'sbx: output may be missing'* ]]
}

@test "a terminal hangs up on what is left in its foreground, and Ctrl-Z does not strand a command" {
	inside 'sleep 301 & until test "$(cat /proc/$!/comm)" = sleep || grep -q 301 /proc/$!/cmdline; do :; done' -t
	eventually not runs 'sleep 301'
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" wait:ready type:'\x1a' type:'on\n' -- \
		sbx-exec -s "$id" -t --timeout 60 -c 'echo ready; read -r word; echo "went $word"'
	[[ $output == *went*on* ]]
	# Here only a child stops.
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" wait:ready type:'\x1a' type:'on\n' -- \
		sbx-exec -s "$id" -t --timeout 60 -c 'trap : TSTP; sh -c "echo ready; sleep 1; head -n 1 >word"; echo "went $(cat word)"'
	[[ $output == *went*on* ]]
}

@test "Ctrl-Z does not continue a paused sandbox" {
	[ "$(field .pause "$record")" = signal ] || skip 'no signal can undo its pause'
	mkfifo keys
	exec {keys}<>keys
	sbx-exec -s "$id" -t -c 'while :; do echo tick; sleep 0.1; done' <keys >ticks 3>&- &
	eventually test -s ticks
	sbx-ctl pause "$id"
	printf '\032' >&"$keys"
	eventually grep -qF '^Z' ticks
	sleep 1.5
	ticked() { [[ $(<ticks) == *^Z*tick*tick* ]]; }
	not ticked
	sbx-ctl resume "$id"
	eventually ticked
	kill $!
}
