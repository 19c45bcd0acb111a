#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common
load ../support/victim

setup() {
	common_setup
	boot
}

@test "commands run as user in /workspace, or as root" {
	[ "$(inside 'id -un; echo $HOME; pwd' | xargs)" = 'user /home/user /workspace' ]
	[ "$(inside 'id -u' -u root 2>/dev/null)" = 0 ]
}

@test "user cannot touch what is root's" {
	need_separate_accounts
	inside 'umask 077; echo secret >/tmp/private' -u root
	pid=$(inside 'exec sleep 300' -u root --detach -o pid)
	for attempt in 'cat /tmp/private' 'echo x >>/etc/passwd' 'touch /bin/x' "kill $pid"; do
		run ! inside "$attempt"
		[[ $output != *secret* ]]
	done
	eventually runs 'sleep 300'
}

@test "writes reach neither the host, the image nor a sibling" {
	make_victim
	sibling=$(sbx-boot -o id)
	# ".." leads into whatever is mounted on top of the root.
	inside "test ! -e '$victim' && test ! -e '/..$victim' && test ! -e '$SBX_HOME'" -u root
	inside 'touch /new /dev/shm/new && rm /bin/ls' -u root
	for id in "$sibling" "$(sbx-boot -o id)"; do
		inside 'test ! -e /new && test ! -e /dev/shm/new && test -e /bin/ls'
	done
}

@test "only the sandbox's own processes show" {
	sleep 304 3>&- &
	sbx-boot | sbx-exec --detach -- sleep 305
	not runs 'sleep 304'
	not runs 'sleep 305'
	kill $!
}

@test "there is a working loopback, and no way out" {
	[ "$(inside 'ip -o link | grep -c UP')" = 1 ]
	[ -z "$(inside 'ip route' | sed '/ dev lo /d')" ]
	inside 'nc -l -p 8080 -e echo inside' --detach
	eventually inside 'netstat -ltn | grep -q :8080'
	[ "$(inside 'nc "$(hostname)" 8080')" = inside ]

	/usr/bin/python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1], flush=True)
s.settimeout(60); s.accept(); print("reached", flush=True)' >server 3>&- &
	eventually test -s server
	run ! inside "nc -w 2 127.0.0.1 $(cat server)"
	kill $!
	not grep -q reached server
}

@test "the agent has no socket that a workload could dial" {
	sockets() { inside 'cd /proc/net; cat tcp tcp6 udp udp6 raw raw6 2>/dev/null | grep -v local_address; awk "NR > 1 && NF > 7" unix'; }
	run -0 sockets
	[ -z "$output" ]
	[ "$(inside 'ls /proc/self/fd' | xargs)" = '0 1 2 3' ]
	inside 'exec nc -l -p 8080 -e true' --detach
	shows_that_one() { [[ $(sockets) == *:1F90* ]]; }
	eventually shows_that_one
}

@test "the workload can neither kill nor trace the agent" {
	put_probe
	for user in $(confined_users); do
		run -0 --separate-stderr inside './probe init' -u "$user"
		[ "${#lines[@]}" = 5 ]
		[[ $output != *allowed* ]]
		run -0 --separate-stderr inside 'for s in TERM STOP KILL; do kill -$s 1; kill -$s -1; done; echo alive' -u "$user"
		[ "$output" = alive ]
	done
	inside true
}

@test "orphans are reaped" {
	inside 'for i in 1 2 3; do (sleep 0.1 &); done'
	only_ours() { [ "$(sbx-ls --stats -o stats.processes "$id")" = 0 ]; }
	eventually only_ours
}

@test "/dev has the usual devices and shared memory" {
	inside 'echo x >/dev/null && test $(head -c 9 /dev/urandom | wc -c) = 9 && test $(head -c 9 /dev/zero | wc -c) = 9 &&
		! echo x >/dev/full && echo x >/dev/shm/f && test -c /dev/ptmx' 2>/dev/null
}

@test "each sandbox has its own machine-id" {
	[ "$(sbx-boot -n 2 | sbx-exec -o stdout -- cat /etc/machine-id | sort -u | grep -cx '[0-9a-f]\{32\}')" = 2 ]
}

# bats test_tags=sample
@test "a confined process reads the guest's frames and console, and the sandbox ends with it" {
	[ "$(field .provider "$record")" != ns ] || skip 'this provider has no multiplexer'
	carrier=$(pgrep -x -P "$(keeper_pid "$id")" sbx-carrier)
	is_confined "$carrier" '/console.log$'
	grep -E '^Max file size +32768 +32768' "/proc/$carrier/limits"
	kill -KILL "$carrier"
	eventually gone "$id"
	run -125 inside true
	[[ $output == *'the process that reads from the sandbox has ended'* ]]
}
