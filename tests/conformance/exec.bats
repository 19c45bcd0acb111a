#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	boot
}

@test "argv reaches exec as it is, with no shell" {
	run -0 sbx-exec -s "$id" -- printf '[%s]' 'a b' '$HOME' '; touch ran' '' $'\xff' </dev/null
	[ "$output" = $'[a b][$HOME][; touch ran][][\xff]' ]
	inside 'test ! -e ran'
}

# bats test_tags=sample,threads
@test "stdout, stderr and the status stay apart" {
	run -7 --separate-stderr inside 'echo out; echo err >/dev/stderr; exit 7'
	[ "$output" = out ]
	[ "$stderr" = err ]
}

@test "a missing program is 127, and one that cannot run is 126" {
	run -127 sbx-exec -s "$id" -- no-such-program </dev/null
	[[ $output == *no-such-program* ]]
	inside 'echo touch ran >plain; cp plain no-shebang; chmod +x no-shebang'
	run -126 sbx-exec -s "$id" -- ./plain </dev/null
	run -126 sbx-exec -s "$id" -- ./no-shebang </dev/null
	inside 'test ! -e ran'
	run -1 --separate-stderr sbx-exec -- no-such-program <<<"$id"
	is '.exit_code == 127 and .error.code == "not_found"'
}

@test "sbx's own failures are 125" {
	run -125 inside 'touch /tmp/ran' -w /no/such/dir
	[[ $output == */no/such/dir* ]]
	run -125 inside 'touch /tmp/ran' -u nobody-by-this-name
	run -125 sbx-exec -s no-such-sandbox -- true </dev/null
	[[ $output == *not_found* ]]
	inside 'test ! -e /tmp/ran'
}

@test "a signal and the same exit code have different reasons" {
	run -143 inside 'kill -TERM $$' --json
	is '.reason == "signal" and .signal == 15 and .exit_code == 143'
	run -143 inside 'exit 143' --json
	is '.reason == "exit" and .signal == null and .exit_code == 143'
	is '[.wall_ms, .cpu_ms, .max_rss_kb] | all(type == "number")'
}

@test "a background child neither holds up the result nor dies of it" {
	inside 'seq 200000; (sleep 0.3; echo late; touch lived; exec sleep 300) &' >out
	seq 200000 | cmp - <(head -n 200000 out)
	eventually runs 'sleep 300'
	inside 'test -e lived'
}

# bats test_tags=threads
@test "64 MiB of random bytes come back exact, in flat memory" {
	head -c 64M /dev/urandom >in
	/usr/bin/time -f %M -o rss sbx-exec -s "$id" -- cat <in >out
	cmp out in
	# shellcheck disable=SC2002 # a pipe takes another path than a file
	cat in | sbx-exec -s "$id" -- cat >>appended
	cmp appended in
	[ "$(cat rss)" -lt 32768 ]
}

@test "a reader that starts late loses nothing" {
	seq 3000000 | sbx-fs write -s "$id" numbers
	sbx-exec -s "$id" -- cat numbers </dev/null | { sleep 1 && cat; } | cmp - <(seq 3000000)
}

# bats test_tags=threads
@test "both streams at full flow do not deadlock" {
	seq 300000 | sbx-fs write -s "$id" numbers
	inside 'dd if=numbers bs=4k status=none >&2 & dd if=numbers bs=4k status=none; wait' >out 2>err
	seq 300000 | cmp - out
	cmp out err
}

@test "a command returns while the client's stdin stays open, or never ends" {
	mkfifo never
	run -0 sbx-exec -s "$id" -- echo ok <>never
	[ "$output" = ok ]
	run -0 --separate-stderr bash -c 'yes | sbx-exec -s "$1" -- head -n 1' - "$id"
	[ "$output" = y ]
}

# bats test_tags=threads
@test "a reader that leaves ends the command" {
	run -141 bash -c 'sbx-exec -s "$1" -- yes </dev/null | head -n 1; exit "${PIPESTATUS[0]}"' - "$id"
	[ "$output" = y ]
	eventually not runs yes
}

@test "a character written in halves is one character" {
	run -0 sbx-exec -c 'printf "\360\237"; sleep 0.1; printf "\230\200"' <<<"$id"
	is '.stdout == "😀"'
}

@test "all 256 byte values survive a record" {
	for i in {0..255}; do printf '%b' "\\0$(printf %o "$i")"; done >bytes
	jq -nc --arg id "$id" --arg b "$(base64 -w0 bytes)" '{$id, argv: ["cat"], stdin_b64: $b}' >job
	run -0 sbx-exec <job
	is 'has("stdout") | not'
	field .stdout_b64 | base64 -d | cmp - bytes
	sbx-exec -o stdout <job | cmp - <(cat bytes && echo)
}

@test "a record keeps the head and tail of a long stream" {
	seq 2000000 | sbx-fs write -s "$id" numbers
	sbx-exec -- cat numbers <<<"$id" >record
	jq -e '.truncated and (.stdout | length == 4194304 and startswith("1\n2\n") and endswith("\n2000000\n"))' record
}

@test "a record brings its own argv, env, cwd and stdin" {
	jq -nc --arg id "$id" \
		'{$id, argv: ["sh", "-c", "echo $A $B $PWD; wc -c"], env: {A: "x", B: 2}, cwd: "/tmp", stdin: ("y" * 3000000)}' >job
	run -0 sbx-exec -o stdout <job
	[ "$output" = $'x 2 /tmp\n3000000' ]
	run -1 --separate-stderr sbx-exec <<<"{\"id\":\"$id\",\"argv\":[\"touch\",\"ran\\u0000x\"]}"
	is '.error.code == "invalid"'
	inside 'test ! -e ran'
}

@test "--stream shows output live and keeps records on stdout" {
	run -0 --separate-stderr sbx-exec --stream -- echo hello <<<"$id"
	is '.stdout == "hello\n"'
	[ "$stderr" = hello ]
}

@test "the host's environment stays out unless asked for" {
	export PLAIN=1 MY_TOKEN=hidden DB=postgres://app:hidden@db.test/x
	run -0 inside env
	[[ $output != *PLAIN* && $output != *hidden* && $output != *SBX_* ]]
	run -0 --separate-stderr inside env --inherit-env
	[[ $output == *PLAIN=1* && $output != *hidden* && $output != *SBX_* ]]
	[[ $stderr == *' MY_TOKEN'* && $stderr == *' DB'* && $stderr != *hidden* ]]
	run -0 inside 'echo $MY_TOKEN $A' -e MY_TOKEN -e A='b=c'
	[ "$output" = 'hidden b=c' ]
}

@test "a command's variables beat the sandbox's" {
	PLAIN=host MY_TOKEN=hidden boot -e A=sandbox -e B=sandbox --inherit-env
	output=$record is '.withheld | index("MY_TOKEN")'
	run -0 inside 'echo $A $B $PLAIN $MY_TOKEN' -e B=command
	[ "$output" = 'sandbox command host' ]
}

@test "a timeout kills the whole tree, and nothing else" {
	inside 'exec sleep 299' --detach
	run -124 inside 'trap "" TERM; setsid sleep 301 & (sleep 302 &); echo before; sleep 303' --timeout "$HEAD_START" --json
	is '.reason == "timeout" and .exit_code == 124 and .stdout == "before\n"'
	not runs 'sleep 301'
	not runs 'sleep 302'
	not runs 'sleep 303'
	eventually runs 'sleep 299'
}

@test "a timeout finds processes that hide" {
	put_probe
	run -124 inside './probe hide thread a; ./probe hide hop b; sleep 300' --timeout "$HEAD_START"
	before=$(inside 'test -s a && test -s b && cat a b | wc -c')
	[ "$(inside 'sleep 0.3; cat a b | wc -c')" = "$before" ]
}

@test "a timeout fires while the client is not reading" {
	sbx-exec -s "$id" --timeout "$HEAD_START" -c 'touch started; exec yes' </dev/null 3>&- |
		{ eventually inside 'test -e started' && eventually not runs yes && cat >/dev/null; }
	[ "${PIPESTATUS[*]}" = '124 0' ]
}

@test "signals to the client reach the command, even behind unread input" {
	for signal in TERM INT USR1; do
		sbx-exec -s "$id" -c "trap 'echo got $signal; exit 9' $signal; touch $signal; sleep 300 & wait" \
			</dev/zero >out 3>&- &
		eventually inside "test -e $signal"
		kill -s "$signal" $!
		wait $! || status=$?
		[ "$status" = 9 ]
		[ "$(cat out)" = "got $signal" ]
	done
}

# bats test_tags=threads
@test "a foreground command dies with its client" {
	sbx-exec -s "$id" -c 'setsid sleep 301 & exec sleep 302' </dev/zero 3>&- &
	eventually runs 'sleep 301'
	kill -KILL $!
	eventually not runs 'sleep 301'
	eventually not runs 'sleep 302'
}

# bats test_tags=threads
@test "a sandbox that ends mid-command is disconnected, with no exit code" {
	inside 'echo partial; exec sleep 300' --json >record 2>err 3>&- &
	eventually runs 'sleep 300'
	sbx-ctl stop -s "$id"
	wait $! || status=$?
	[ "$status" = 125 ]
	jq -e '.error.code == "disconnected" and .exit_code == null and .stdout == "partial\n"' record
	grep -q disconnected err
}

@test "-t gives a terminal with a size, resizing and Ctrl-C" {
	run -5 /usr/bin/python3 "$ROOT/tests/support/terminal.py" wait:'30 100' size:40x120 wait:'40 120' type:'\x03' -- \
		sbx-exec -s "$id" -t -c 'trap "stty size" WINCH; trap "echo caught; exit 5" INT
			test -t 0 && test -t 2 && stty size; while :; do sleep 0.05; done'
	[[ $output == *caught* ]]
}

@test "-t works without a terminal outside, and passes on the end of input" {
	needs 'terminal EOF'
	run -0 sbx-exec -s "$id" -t -c 'tty; wc -c' < <(printf abc)
	[[ $output == */dev/pts/* && $output == *$'3\r' ]]
}

@test "a detached command keeps its status and log" {
	pid=$(inside 'echo one; echo two >&2; until test -e go; do sleep 0.05; done; echo three; exit 4' --detach -o pid)
	run -0 sbx-exec -s "$id" --list
	is ".pid == $pid and .state == \"running\" and .detached"
	sbx-exec -s "$id" --attach "$pid" >live 2>/dev/null 3>&- &
	eventually grep -q one live
	inside 'touch go'
	wait $! || status=$?
	[ "$status" = 4 ]
	[ "$(cat live)" = $'one\nthree' ]

	run -4 --separate-stderr sbx-exec -s "$id" --attach "$pid" --offset 4
	[ "$output" = three ]
	[ "$stderr" = two ]
	run -0 sbx-exec -s "$id" --list
	is '.state == "exited" and .exit_code == 4'
	run -125 sbx-exec -s "$id" --attach "$pid" --offset 15
	[[ $output == *'which is at 14'* ]]
}

@test "a detached log is bounded, and says how much was lost" {
	seq 1000000 | sbx-fs write -s "$id" numbers
	pid=$(inside 'cat numbers' --detach -o pid)
	sbx-exec -s "$id" --attach "$pid" >/dev/null 2>&1
	sbx-exec -s "$id" --attach "$pid" >log 2>err
	seq 1000000 | tail -c 1M | cmp - log
	grep -q '5840320 bytes' err
	run -0 --separate-stderr sbx-exec -s "$id" --attach "$pid" -o lost,offset
	[ "$output" = 5840320,6888896 ]
}

@test "--signal reaches a detached command, and only a command" {
	pid=$(inside 'exec sleep 300' --detach -o pid)
	eventually runs 'sleep 300'
	inside "test \$(cat /proc/$pid/comm) != ''"
	run -125 sbx-exec -s "$id" --signal KILL 1
	[[ $output == *not_found* ]]
	sbx-exec -s "$id" --signal TERM "$pid"
	run -143 sbx-exec -s "$id" --attach "$pid"
	run -125 sbx-exec -s "$id" --signal TERM "$pid"
}

@test "a detached command's timeout is enforced with no client" {
	pid=$(inside 'sleep 300' --detach --timeout 200ms -o pid)
	run -124 sbx-exec -s "$id" --attach "$pid"
}

@test "only the latest finished commands are kept" {
	yes "$id" | head -n 70 | sbx-exec --detach -- true >/dev/null
	kept() { [ "$(sbx-exec -s "$id" --list -o state | uniq -c | xargs)" = '64 exited' ]; }
	eventually kept
}

# bats test_tags=threads
@test "many commands run in one sandbox at once" {
	count=$(many 64 16)
	yes "$id" | head -n "$count" | sbx-exec -j "$count" -e "N=$count" -o stdout -c \
		'touch /tmp/at.$$; until set -- /tmp/at.*; [ $# -ge $N ]; do sleep 0.2; done; echo $$' >pids
	[ "$(sort -u pids | wc -l)" = "$count" ]
}

@test "commands that share one output file lose nothing" {
	yes 400 | head -n 4 | xargs -P 4 -I {} sbx-exec -s "$id" -n -- dd if=/dev/zero bs=50000 count={} status=none >log
	[ "$(stat -c %s log)" = 80000000 ]
}

@test "a timeout does not run against a slow reader" {
	sbx-exec -s "$id" -n --timeout 2 -- head -c 600000 /dev/zero 2>err | { sleep 13 && cat >/dev/null; }
	[[ "${PIPESTATUS[0]}:$(<err)" =~ ^(0:|'124:sbx-exec: the command was killed: its --timeout ran out')$ ]]
}

@test "-t ends a line editor's input too" {
	run -0 sbx-exec -s "$id" -t --timeout 60 -c 'sleep 0.3; exec sh -i' <<<'echo $((6 * 7))'
	[[ $output == *42* ]]
	run -0 sbx-exec -s "$id" -t --timeout 60 -c 'read line; sleep 0.5; exec sh -i' <<<early
}

@test "stdin that cannot be read is a failure, not an end" {
	run -125 sbx-exec -s "$id" -c 'cat; touch ran' </
	[[ $output == *'read stdin'* ]]
	inside 'test ! -e ran'
}

@test "--save writes stdout whole, or leaves the file as it was" {
	boot
	run -0 sbx-exec --save 'out/{id}' -c 'head -c 5000000 /dev/zero; echo said >&2' <<<"$id"
	is '.stdout == "" and .stderr == "said\n"'
	run -1 sbx-exec --save 'out/{id}' -c 'echo half; false' <<<"$id"
	if [ "$SBX_PROVIDER" = ns ]; then
		run -1 --separate-stderr sbx-exec --save 'out/{id}' -- yes <<<"$id"
		is '.error.code == "limit"'
	fi
	head -c 5000000 /dev/zero | cmp - out/*
}
