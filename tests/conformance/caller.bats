#!/usr/bin/env bats
# The state of the process that starts a sandbox does not reach its commands.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# The mark in the resident set's limit differs from one command to the next. gVisor lacks some of these files.
STATE='umask; ulimit -Sa | grep -v "(-m)"; ulimit -Ha | grep -v "(-m)"; uname -m; ls /proc/self/fd
	cut -d" " -f19,40,41 /proc/self/stat; ionice -p $$; grep -E "^Sig(Blk|Ign)" /proc/self/status
	cat /proc/self/personality /proc/self/oom_score_adj /proc/self/timerslack_ns; true'

state_under() {
	"$@" sbx-run -c "$STATE" </dev/null 2>/dev/null
}

@test "a command has the limits, umask and signals that the manual gives" {
	boot
	[ "$(inside 'umask; ulimit -Sn; ulimit -Ss; ulimit -Sc; ulimit -f; ulimit -t; ulimit -v' | xargs)" = \
		'0022 4096 8192 0 unlimited unlimited unlimited' ]
	sbx-exec -s "$id" -n -- cat /proc/self/status | not grep -E '^Sig(Blk|Ign):.*[1-9a-f]'
}

@test "the caller's umask, signals, soft limits, classes and personality stay outside" {
	state_under env >usual
	[ -s usual ]
	state_under env --ignore-signal --block-signal=USR1,TERM,ALRM \
		prlimit --nofile=64: --stack=1048576: --fsize=8000000000000: --cpu=900: --as=900000000000: --data=900000000000: \
		--core=4096: --memlock=0: --sigpending=50: --msgqueue=0: --nproc=2000: \
		chrt --batch 0 ionice -c 3 setarch linux32 -R choom -n 900 -- \
		bash -c 'umask 077; echo 900000 >/proc/self/timerslack_ns; exec "$@" 7</dev/null' - >odd
	diff usual odd
}

@test "root's priority, raised or lowered, stays outside" {
	nice -n -1 nice 2>/dev/null | grep -qx -- "$(($(nice) - 1))" || skip 'raising a priority needs root'
	state_under env >usual
	state_under nice -n 7 chrt --idle 0 | diff usual -
	state_under nice -n -5 ionice -c 1 prlimit --nice=0: | diff usual -
}

@test "a low hard limit that the caller cannot raise is named, and the sandbox works" {
	[[ $SBX_PROVIDER = ns ]] || skip 'only here do commands descend from the caller'
	! prlimit --nofile=300 prlimit --nofile=400 true 2>/dev/null || skip 'this caller can raise hard limits'
	run -0 --separate-stderr prlimit --nofile=100:300 sbx-run -c 'ulimit -n' </dev/null
	[ "$output" = 300 ]
	[[ $stderr == *'cannot undo: a hard limit of nofile=300' ]]
}

@test "closed standard descriptors, a deleted directory and a strict umask change nothing" {
	! is_vm || skip 'a home of its own would need a kernel'
	own_home
	mkdir gone
	id=$(cd gone && rmdir ../gone && umask 077 && sbx-boot -o id <&- 2>&-)
	[ "$(inside 'touch new; stat -c %a new /etc/hosts /etc/passwd /bin/busybox /usr/bin /dev/null' | xargs)" = '644 644 644 755 755 666' ]
	sbx-exec -s "$id" -c 'cat; echo out && echo err >&2 && touch done' <&- >&- 2>&-
	inside 'test -e done'
}
