#!/usr/bin/env bats
# A copy that is killed leaves no draft.
# shellcheck disable=SC2030,SC2031,SC2154 # variables of common.bash
load ../support/common

setup() {
	strace -o /dev/null true || skip 'strace does not work here'
	common_setup
	boot
}

# stop_at FAULT ARGUMENT... starts sbx-fs in a process group of its own, and has it stop at that system call.
stop_at() {
	rm -f trace
	setsid strace -o trace -e "trace=${1%%:*}" -e "inject=$1:signal=STOP" sbx-fs "${@:2}" -s "$id" </dev/null 3>&- &
	group=$!
	eventually grep -qs 'stopped by SIGSTOP' trace
}

@test "a get that is killed leaves no draft, of a new tree or deep in an old one, and takes no other file" {
	inside 'mkdir -p tree/a/b; echo new >tree/a/b/f'
	mkdir -p old/tree/a/b
	echo old >old/tree/a/b/f
	touch .sbx-draft-another old/tree/a/b/.sbx-draft-another
	drafts() { find . -name '.sbx-draft-*' ! -name '*another' | grep .; }
	for dest in new old; do
		stop_at renameat,renameat2:error=EIO get --force tree $dest
		drafts
		kill -KILL -- "-$group"
		eventually not drafts
	done
	[[ ! -e new && $(<old/tree/a/b/f) == old && -e .sbx-draft-another && -e old/tree/a/b/.sbx-draft-another ]]
}

@test "a put that is killed leaves no draft" {
	mkdir tree
	head -c 4M /dev/urandom >tree/f
	drafts() { inside 'ls -A' | grep sbx-draft; }
	stop_at sendmsg:when=8 put tree copy
	eventually drafts
	kill -KILL -- "-$group"
	eventually not drafts
	[ -z "$(inside 'ls -A')" ]
}
