#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	own_home
}

@test "the history is private, and holds no token, variable or argument" {
	boot -e A=hidden-1
	token=$(sbx-token derive -o token "$id")
	inside 'echo hidden-2' -e B=hidden-3
	inside 'C=hidden-4 true'
	SBX_TOKEN=$token sbx-exec -s "$id" -n -- true hidden-5
	[ "$(sbx-ls -o command)" = true ]
	sbx-ctl stop "$id"
	[ "$(sbx-log -o command | xargs)" = 'echo /bin/sh true' ]
	not grep -e hidden -e "$token" "$SBX_HOME"/history*
	[ "$(stat -c %a "$SBX_HOME/history.jsonl")" = 600 ]
}

@test "it is bounded, and a follower misses nothing as the files take turns" {
	boot
	sbx-log -f "$id" -o event >followed 3>&- &
	eventually grep -q start followed
	for round in 1 2 3; do
		yes '{"time":1767225600000,"id":"aaaaaaaaaaaaaaaaaaaa","event":"pause"}' | head -n 32000 \
			>>"$SBX_HOME/history.jsonl"
		inside true
		has_round() { [ "$(grep -c exit followed)" = "$round" ]; }
		eventually has_round
	done
	sbx-ctl stop "$id"
	wait $!
	[ "$(xargs <followed)" = 'start command exit command exit command exit end' ]
	(($(cat "$SBX_HOME"/history* | wc -c) < 3 << 20))
}

@test "a damaged line is passed over, and an unknown sandbox is an error" {
	sbx-run --name once -- true </dev/null
	printf '{"id":\n\377\n[]\n{"id":"a","event":"end","peak":3,"time":1}\n' >>"$SBX_HOME/history.jsonl"
	[ "$(sbx-log once -o event | xargs)" = 'start command exit end' ]
	[ "$(sbx-ls --state ended -o name,reason | tail -n 1)" = once,stop ]
	run -1 --separate-stderr sbx-log nobody
	[[ -z $output && $stderr == *'no such sandbox'* ]]
	run -1 --separate-stderr sbx-ls once
}

@test "a child that was killed for memory is mentioned" {
	boot_limited --memory 32M
	run -0 --separate-stderr inside 'tail /dev/zero; true'
	[[ $stderr == *'ran out of memory, and 1 of its processes was killed' ]]
	[ "$(sbx-log -o limit | xargs)" = memory ]
}

@test "an agent that dies is a crash" {
	boot
	sbx-exec -s "$id" -n -- sleep 300 2>said 3>&- &
	eventually runs 'sleep 300'
	as_owner kill -KILL "$(pgrep -x -P "$(keeper_pid "$id")" sbx-agent)"
	wait $! || [ $? = 125 ]
	eventually gone "$id"
	[ "$(sbx-ls --all -o reason,message)" = 'crash,its agent has died' ]
}

@test "sbx-run names the denied connections of a command that fails, and the history has each once" {
	script='for host in b.test b.test c.test; do wget -q http://$host/ 2>/dev/null; done'
	run -1 --separate-stderr sbx-run --allow a.test -c "$script" </dev/null
	[ "$stderr" = $'sbx-run: the policy denied b.test:80 (policy)\nsbx-run: the policy denied c.test:80 (policy)' ]
	no_sandboxes
	[ "$(sbx-log -o destination | xargs)" = 'b.test:80 c.test:80' ]
	run -0 --separate-stderr sbx-run --allow a.test -c "$script; true" </dev/null
	[ -z "$stderr" ]
}

@test "the table has each sandbox's age and command" {
	boot
	inside 'sleep 300' --detach
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" -- sbx-ls
	[[ ${lines[0]} == *AGE*COMMAND* && ${lines[1]} =~ \ [0-9]+[sm]\ +sleep\  ]]
}

# Returns once a save is copying files. $! is its client.
begin_slow_save() {
	command -v strace >/dev/null || skip 'strace is not installed'
	need_root 'tracing the keeper'
	boot
	inside 'mkdir many && cd many && seq 2000 | xargs touch'
	# The copy would take more than half an hour.
	strace -f -o traced -e trace=fchownat,fchown -e inject=fchownat,fchown:delay_enter=1s -p "$(keeper_pid "$id")" \
		2>attached 3>&- &
	eventually grep -q attached attached
	fc-snap save -s "$id" slow >saved 2>/dev/null 3>&- &
	eventually grep -q fchown traced
}

save_has_failed() {
	wait $! || [ $? = 1 ]
	output=$(<saved) is '.error != null'
	[ -z "$(fc-snap list)" ]
}

@test "stop interrupts a save" {
	begin_slow_save
	sbx-ctl stop "$id"
	save_has_failed
	gone "$id"
}

@test "the TTL interrupts a save" {
	begin_slow_save
	# A short TTL could run out before the save began, and "sbx-ctl ttl" would wait for the save.
	/usr/bin/python3 "$ROOT/tests/support/expire.py" "$(keeper_pid "$id")"
	eventually gone "$id"
	save_has_failed
	[ "$(sbx-ls --all -o reason "$id")" = ttl ]
}

@test "a script is named by a program or by its shell, never by a keyword or by data" {
	boot
	for script in 'for hidden in 1; do :; done' 'if true; then :; fi' 'while false; do :; done' 'case hidden in *) esac' \
		'exec  echo hidden' 'exec 2>hidden' '2>hidden true' 'exec env A=hidden true'; do
		inside "$script"
	done
	[ "$(sbx-log -o command | xargs)" = '/bin/sh /bin/sh /bin/sh /bin/sh echo /bin/sh /bin/sh env' ]
	not grep hidden "$SBX_HOME"/history*
}

@test "a detached command gets one exit event, however many clients learn of its end" {
	exits() { sbx-log | jq -r 'select(.event == "exit") | "\(.pid):\(.exit_code)"' | xargs; }
	boot
	first=$(inside 'until [ -e go ]; do sleep 0.05; done; exit 3' --detach -o pid)
	sbx-exec -s "$id" --list
	[ -z "$(exits)" ]
	for _ in 1 2 3 4; do
		sbx-exec -s "$id" --attach "$first" 3>&- &
		clients+=($!)
	done
	sbx-fs mkdir -s "$id" go
	for client in "${clients[@]}"; do wait "$client" || [ $? = 3 ]; done
	[ "$(exits)" = "$first:3" ]
	second=$(inside 'exit 4' --detach -o pid)
	all_ended() { [ "$(sbx-exec -s "$id" --list -o state | xargs)" = 'exited exited' ]; }
	eventually all_ended
	[ "$(exits)" = "$first:3 $second:4" ]
	run -4 sbx-exec -s "$id" --attach "$second"
	[ "$(exits)" = "$first:3 $second:4" ]
}

# Prints how many bytes of the history a command reads.
history_read_by() {
	strace -f -o traced -e trace=read,pread64 -P "$SBX_HOME/history.jsonl" -P "$SBX_HOME/history.old.jsonl" "$@" >printed
	awk '$(NF - 1) == "=" { n += $NF } END { print n + 0 }' traced
}

pad_history() {
	yes '{"time":1767225600000,"id":"aaaaaaaaaaaaaaaaaaaa","event":"command","command":"other","pid":2}' |
		head -n "$1" >>"$SBX_HOME/history.jsonl"
}

@test "sbx-ls reads the history only as far back as the latest commands" {
	command -v strace >/dev/null || skip 'strace is not installed'
	boot --name early
	inside 'echo'
	inside 'sleep 0'
	pad_history 20000
	boot --name late
	pad_history 10000
	inside true
	[ -s "$SBX_HOME/history.old.jsonl" ]
	[ "$(sbx-ls -o command early late | xargs)" = 'sleep true' ]
	bytes=$(ASAN_OPTIONS=detect_leaks=0 history_read_by sbx-ls -o command late)
	[ "$(<printed)" = true ]
	((bytes > 0 && bytes < 100000))
}

@test "sbx-ls searches only for the commands that it prints, and not before a sandbox's start" {
	command -v strace >/dev/null || skip 'strace is not installed'
	export ASAN_OPTIONS=detect_leaks=0
	boot --name early
	inside echo
	pad_history 10000
	boot --name idle --label a=b
	sbx-pool fill spare -n 1
	[ "$(history_read_by sbx-ls -o id,labels.command)" = 0 ]
	[ "$(wc -l <printed)" = 2 ]
	[ "$(history_read_by sbx-ls --state pooled -o state,command)" = 0 ]
	[ "$(<printed)" = pooled, ]
	bytes=$(history_read_by sbx-ls --label a=b)
	output=$(<printed) is '.name == "idle" and .command == null'
	((bytes > 0 && bytes < 100000))
	[ "$(sbx-ls -o name,command,state early)" = early,echo,running ]
}

@test "gc reads the history once, and gives each dead sandbox one end" {
	command -v strace >/dev/null || skip 'strace is not installed'
	for _ in 1 2 3; do
		boot
		keeper=$(keeper_pid "$id")
		kill -KILL "$keeper"
		eventually not alive "$keeper"
	done
	echo '{"time":1767225600000,"id":"'"$id"'","event":"end","reason":"stop"}' >>"$SBX_HOME/history.jsonl"
	pad_history 1000
	all_dead() { [ "$(sbx-ls -o state | xargs)" = 'dead dead dead' ]; }
	eventually all_dead
	bytes=$(ASAN_OPTIONS=detect_leaks=0 history_read_by sbx-ctl gc)
	((bytes > 0 && bytes <= $(wc -c <"$SBX_HOME/history.jsonl")))
	[ "$(sbx-log -o reason | xargs)" = 'stop crash crash' ]
}
