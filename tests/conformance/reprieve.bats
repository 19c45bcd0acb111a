#!/usr/bin/env bats
# A limit that a watcher holds kills the workload, and leaves its work to whoever has asked for a reprieve.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # quoted code is for the shell inside
load ../support/common

# The disk is Docker's, or too large for the sandbox's memory.
setup() {
	common_setup
	[[ $SBX_PROVIDER == docker || ($SBX_PROVIDER =~ ^(ns|gvisor)$ && $EUID != 0) ]] || skip 'no watcher holds the disk here'
	limits=(--disk 64M --memory 96M)
	fill='head -c 100000000 /dev/zero'
	mkdir project
	echo one >project/a
}

# ended_once PATTERN: the history has one end for the latest sandbox, with such a reason.
ended_once() {
	[[ $(jq -rs '.[-1].id as $id | .[] | select(.id == $id and .event == "end") | .reason' "$SBX_HOME/history.jsonl") =~ ^($1)$ ]]
}

# is_kept REASON: the last round has ended for that reason, and its edit can be applied.
is_kept() {
	local round=${output##* }
	[[ $output != *survived* && $(<project/a) == one ]]
	no_sandboxes
	ended_once "$1"
	sbx-work --resume "$round" --apply
	[ "$(<project/a)" = two ]
	echo one >project/a
}

@test "a round that passes --disk by bytes, files or fallocate keeps its work" {
	for script in "$fill >/tmp/big" 'cd /tmp; seq 10000 | xargs touch' 'fallocate -l 50M /tmp/1; fallocate -l 50M /tmp/2'; do
		run -125 sbx-work -C project "${limits[@]}" --apply -c "echo two >a; $script; sleep 60; echo survived"
		[[ $output == *'more disk space or files than its limit of 64M'* ]]
		is_kept disk
	done
}

@test "a round that passes --disk keeps its commits" {
	[ "$SBX_PROVIDER" != docker ] || skip 'Docker cannot use the host image'
	command -v git >/dev/null || skip 'git is not installed'
	git -C project init -q
	run -125 sbx-work -C project -i host --disk 160M --memory 256M --branch saved -c "echo two >a; git add a
		git -c user.name=n -c user.email=n@example.org commit -qm work; $fill >/tmp/1; $fill >/tmp/2; sleep 60"
	[[ $output == *'its limit of 160M'* ]]
	[ "$(git -C project show saved:a)" = two ]
}

@test "a round whose runaway file is too large for a patch stays, and --exclude saves the rest" {
	[ "$SBX_PROVIDER" != docker ] || skip 'there a pause writes out the holes of a file, which takes minutes'
	run -125 sbx-work -C project "${limits[@]}" --apply -c "echo two >a; truncate -s 11G log; $fill >>log; sleep 60"
	[[ $output == *'its limit of 64M'*'log takes the changes past'*'is kept'* ]]
	sbx-work --resume "${output##* }" --apply --exclude /log
	[[ $(<project/a) == two && ! -e project/log ]]
	no_sandboxes
	ended_once disk
}

@test "a round that overfills a volume keeps its work" {
	[ "$SBX_PROVIDER" != docker ] || skip 'there a volume is a device'
	sbx-volume create small --size 16M
	run -125 sbx-work -C project --volume small:/v -c 'echo two >a; head -c 24000000 /dev/zero >/v/big; sleep 60; echo survived'
	[[ $output == *'the volume small holds more'* ]]
	is_kept disk
}

@test "a round that leaves more than --memory behind keeps its work" {
	[ "$SBX_PROVIDER" = ns ] || skip 'there the largest process is killed first'
	[ "$(sbx-boot --memory 32M | sbx-ctl stop -o held_by.memory)" = watcher ] || skip 'this user has a cgroup'
	# The segments outlive the process that is killed for them. Rarely they alone are just within the limit.
	run ! sbx-work -C project --memory 32M --put "$BUILD/tests/hog:/tmp/hog" -c 'echo two >a; exec /tmp/hog segments 64'
	is_kept 'memory|stop'
}

@test "sbx-run fetches its files after the command has passed --disk" {
	run -125 sbx-run "${limits[@]}" --get result -c "echo half >result; $fill >big; sleep 60"
	[[ $output == *'its limit of 64M'* && $(<result) == half ]]
	no_sandboxes
}

@test "under a reprieve no process outlives the limit, and passing it again ends the sandbox" {
	boot "${limits[@]}"
	sbx-ctl reprieve -s "$id"
	sbx-exec -s "$id" -u root --detach -c 'while :; do echo >>/tmp/beats; sleep 0.1; done'
	run -125 inside "setsid sleep 987 >/dev/null 2>&1 & $fill >big; sleep 60"
	[[ $output == *'its limit of 64M'* ]]
	run -0 inside 'wc -c </tmp/beats; sleep 1; wc -c </tmp/beats; cat /proc/[0-9]*/cmdline | tr -d "\0" | grep -c "sleep98[7]" || :'
	[[ ${lines[0]} == "${lines[1]}" && ${lines[2]} == 0 ]]
	run -125 inside "$fill >more; sleep 60"
	eventually gone "$id"
	ended_once disk
}

@test "with --keep-files, the files outlast a reprieve that fails" {
	boot "${limits[@]}" --keep-files
	sbx-ctl reprieve -s "$id"
	run -125 inside "echo kept >notes; $fill >big; sleep 60"
	run -125 inside "$fill >more; sleep 60"
	[[ $output == *'its limit of 64M'* ]]
	[ "$(sbx-ctl resume -o processes_gone "$id")" = true ]
	[ "$(inside 'cat notes')" = kept ]
	ended_once disk
}
