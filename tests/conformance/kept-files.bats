#!/usr/bin/env bats
# --keep-files: the files outlast an end that nobody has asked for, and so does the work of sbx-work.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317 # quoted code is for the shell inside
load ../support/common
load ../support/small-home

setup() {
	common_setup
	[[ $SBX_PROVIDER =~ ^(ns|gvisor|docker|qemu|firecracker)$ ]] || skip 'an outside provider keeps no files'
	mkdir project
	echo one | tee project/{a,gone,same} >/dev/null
	from=$(shortcut)
}

# As the kernel does when it kills for memory: with no word to the keeper.
kill_guest() {
	case $SBX_PROVIDER in
	docker) docker kill "sbx-$id" ;;
	ns | gvisor) kill -9 "$(pgrep -P "$(keeper_pid "$id")" -f '^(sbx-agent|runsc) ')" ;;
	*) kill -9 "$(vmm_pid)" ;;
	esac
}

is_paused() { [ "$(sbx-ls -o state "$id")" = paused ]; }

ends() { jq -r --arg id "$id" 'select(.id == $id and .event == "end") | .reason' "$SBX_HOME/history.jsonl" | xargs; }

@test "a round whose sandbox is killed keeps its work, and gets its files" {
	sbx-work -C project ${from:+"$from"} --apply --get /tmp/log --name doomed \
		-c 'echo two >a; rm gone; echo new | tee new >/tmp/log; sync; echo ready; sleep 300' >out 2>err </dev/null 3>&- &
	SBX_TEST_PATIENCE=200 eventually test -s out
	id=$(sbx-ls -o id doomed)
	kill_guest
	wait $! || status=$?
	output=$(<err)
	echo "$output"
	[[ $status == 125 && $output == *'3 files changed'* && $output != *'as of'* && $(<project/a) == one && $(<log) == new ]]
	no_sandboxes
	[ "$(ends)" = crash ]
	sbx-work --resume "${output##* }" --apply
	[ "$(grep -r . project | sort | xargs)" = 'project/a:two project/new:new project/same:one' ]
}

@test "a round whose keeper is killed has its latest checkpoint, and says so" {
	sbx-work -C project ${from:+"$from"} --apply --name doomed -c 'echo two >a; echo ready; sleep 300' >out 2>err </dev/null 3>&- &
	SBX_TEST_PATIENCE=200 eventually compgen -G "$SBX_HOME/work/*/in/checkpoint"
	id=$(sbx-ls -o id doomed)
	kill -9 "$(keeper_pid "$id")"
	wait $! || status=$?
	output=$(<err)
	echo "$output"
	[[ $status == 125 && $output == *'changes as of'*'1 file changed'* && $(<project/a) == one ]]
	sbx-ctl gc
	sbx-work --resume "${output##* }" --apply
	[ "$(<project/a)" = two ]
}

@test "what the host has changed meanwhile is not taken for the work of a sandbox that was killed" {
	echo one | tee project/{read,listed,removed} >/dev/null
	sbx-work -C project ${from:+"$from"} --name doomed -c 'ls -l; cat read; echo two >a; sync; echo ready; sleep 300' >out 2>err </dev/null 3>&- &
	SBX_TEST_PATIENCE=200 eventually grep -q ready out
	echo mine | tee project/{read,listed,new} >/dev/null
	rm project/removed
	id=$(sbx-ls -o id doomed)
	kill_guest
	wait $! || output=$(<err)
	echo "$output"
	[[ $output == *'1 file changed'* ]]
	sbx-work --resume "${output##* }" --apply
	[ "$(cd project && grep . ./* | xargs)" = './a:two ./gone:one ./listed:mine ./new:mine ./read:mine ./same:one' ]
}

@test "a round that passes --memory with what no kill can free keeps its work" {
	! is_vm || skip "there the guest's own kernel kills"
	run sbx-work -C project --memory 32M --apply -c 'echo two >a; mkdir /dev/fill; cd /dev/fill || cd /dev/shm
		echo 0 >/proc/self/oom_score_adj; head -c 600000000 /dev/zero >big; exit 1' -u root
	echo "$output"
	[[ $status != 0 && $output == *'1 file changed'* ]]
	sbx-work --resume "${output##* }" --apply
	[ "$(<project/a)" = two ]
}

@test "the files outlast one death after another, and a signal to the keeper" {
	boot --keep-files --mount project:/ro:ro
	for n in 1 2 3; do
		inside "echo $n >>notes; sync"
		if [ "$n" = 3 ]; then kill "$(keeper_pid "$id")"; else kill_guest; fi
		eventually is_paused
		sbx-ctl gc
		[ "$(sbx-ctl resume -o state,processes_gone "$id")" = running,true ]
	done
	[ "$(inside 'cat notes /ro/a' | xargs)" = '1 2 3 one' ]
	run ! inside 'touch /ro/new'
	[[ $output == *Read-only* && $(sbx-ls -o kept_files "$id") == true ]]
	sbx-ctl stop "$id"
	[ "$(ends)" = crash ]
}

@test "without the option, and after a stop or the TTL, nothing is kept" {
	boot
	kill_guest
	eventually gone "$id"
	boot --keep-files
	sbx-ctl ttl -s "$id" 1ms
	eventually gone "$id"
	boot --keep-files
	sbx-ctl stop "$id"
	gone "$id"
}

@test "files that the host has no room to store wait until it has" {
	[[ $SBX_PROVIDER =~ ^(ns|gvisor)$ ]] || skip 'there the files are not copied within SBX_HOME'
	scenario() {
		id=$(sbx-boot --keep-files --disk 0 -o id)
		inside 'seq 1000000 >notes; sync'
		fill_home
		kill_guest
		eventually fails_with 'is paused' sbx-exec -s "$id" -n -- true
		fails_with 'cannot be stored yet' sbx-ctl resume "$id"
		empty_home
		fails_with 'resume it again' sbx-ctl resume "$id"
		sbx-ctl resume "$id"
		[ "$(inside 'md5sum <notes')" = "$(seq 1000000 | md5sum)" ]
		sbx-ctl stop "$id"
	}
	export -f kill_guest
	on_small_home 200M scenario
}
