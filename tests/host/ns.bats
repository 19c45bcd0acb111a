#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# What is particular to the ns provider.
setup() {
	common_setup
	export SBX_PROVIDER=ns
}

host_pid_of() {
	local pid
	for pid in $(descendants "$(keeper_pid "$id")"); do
		[ "$(ps -o args= -p "$pid")" != "$1" ] || echo "$pid"
	done
}

@test "every namespace differs from the host's" {
	boot
	for ns in user mnt pid net ipc uts cgroup; do
		theirs=$(inside "readlink /proc/self/ns/$ns")
		[[ $theirs == "$ns:"* && $theirs != "$(readlink /proc/self/ns/$ns)" ]]
	done
}

@test "root inside is never root outside" {
	boot
	inside 'exec sleep 301' -u root --detach
	inside 'exec sleep 302' --detach
	eventually runs 'sleep 302'
	root=$(ps -o uid= -p "$(host_pid_of 'sleep 301')")
	user=$(ps -o uid= -p "$(host_pid_of 'sleep 302')")
	((root != 0 && user != 0))
	if [ "$(field .accounts "$record")" = separate ]; then
		((root != user && root != EUID && user != EUID))
	else
		((root == EUID && user == EUID))
		run -0 inside true -u root
		[[ $output == *'root and user are one account'* ]]
	fi
}

@test "user has no capability, and root none over the jail" {
	boot
	[ "$(inside 'grep -E "^Cap(Inh|Prm|Eff|Amb)" /proc/self/status | cut -f2 | sort -u')" = 0000000000000000 ]
	bound=0x$(inside 'grep ^CapBnd /proc/self/status | cut -f2' -u root 2>/dev/null)
	# NET_ADMIN, SYS_PTRACE, SYS_ADMIN and MKNOD
	(((bound & (1 << 12 | 1 << 19 | 1 << 21 | 1 << 27)) == 0))
}

@test "the system call filter refuses what a workload has no use for" {
	boot
	put_probe
	for user in user root; do
		run -0 --separate-stderr inside './probe calls' -u $user
		[ "${#lines[@]}" = 24 ]
		[ "$(grep allowed <<<"$output")" = 'socket-tcp allowed' ]
		grep -qx 'tiocsti EPERM' <<<"$output"
		grep -qx 'clone3 ENOSYS' <<<"$output"
	done
}

@test "a command runs under the jail's filter and its own" {
	boot
	filters() { awk '$1 == "Seccomp_filters:" { print $2 }'; }
	# The third hands calls to the supervisor.
	for user in user root; do
		(($(inside 'cat /proc/self/status' -u $user | filters) - $(filters </proc/self/status) == 3))
	done
}

@test "/proc is masked and /dev is minimal" {
	boot
	[ -z "$(inside 'cat /proc/cmdline /proc/kallsyms /proc/keys /proc/timer_list; ls /proc/irq' -u root 2>/dev/null)" ]
	[ "$(inside 'find /sys -mindepth 1 -maxdepth 2 | sort' | xargs)" = \
		"$(echo /sys/{block,class{,/net,/power_supply},devices{,/system,/virtual},firmware,fs{,/cgroup},kernel{,/mm}})" ]
	run ! inside 'echo changed >/proc/sys/kernel/hostname' -u root
	run ! inside 'mknod /tmp/disk b 7 0' -u root
	[ "$(inside 'hostname; ls /dev' | xargs)" = "$id fd full null ptmx pts random shm stderr stdin stdout tty urandom zero" ]
	inside 'cat /proc/self/mountinfo /proc/self/cgroup' | not grep -e longlong -e "$id"
}

@test "no descriptor of the agent's can serve as a working directory or a program" {
	boot
	for fd in {3..24}; do
		run -125 inside 'touch ran' -w "/proc/self/fd/$fd"
	done
}

@test "the agent's program cannot be rewritten from inside" {
	cp -r "$BUILD/bin" bin
	id=$(bin/sbx-boot -o id)
	agent=$(pgrep -P "$(keeper_pid "$id")")
	[ "$(ps -o comm= -p "$agent")" = sbx-agent ]
	# A command of /proc/self/exe shows this file to the workload.
	run ! chmod 777 "/proc/$agent/exe"
	[[ $output == *'Read-only file system'* ]]
	[ "$(stat -c %a bin/sbx-agent)" != 777 ]
}

@test "the host image runs the host's programs, and shows none of its secrets" {
	[ "$(echo 'print(6*7)' | sbx-run -i host -- python3 -)" = 42 ]
	boot -i host
	inside 'awk "BEGIN { exit }" && test ! -e /etc/shadow && test ! -e /etc/ssl/private && test "$(ls /home)" = user &&
		test -z "$(ls -A /root)"' -u root
	inside 'python3 -c "
import multiprocessing, os, socket
socket.getaddrinfo(\"localhost\", 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
os.openpty()
assert multiprocessing.Pool(2).map(abs, [-1]) == [1]"'
}

@test "writing to the host image's /usr never changes the host's" {
	boot -i host
	run inside "touch /usr/bin/$id && test -e /usr/bin/$id" -u root
	[ "$EUID" = 0 ] || [ "$status" != 0 ]
	[ "$EUID" != 0 ] || [ "$status" = 0 ]
	[ ! -e "/usr/bin/$id" ]
	run ! inside 'touch /etc/alternatives/x' -u root
}

@test "a mount below the host's /usr shows, read-only" {
	need_root 'a mount namespace'
	run -0 unshare --mount --propagation private sh -ec 'mount -t tmpfs -o mode=777 none /usr/src; touch /usr/src/marker
		sbx-run -i host -u root -c "ls /usr/src; ! touch /usr/src/new 2>/dev/null"; ls /usr/src' </dev/null
	[ "$output" = $'marker\nmarker' ]
}

@test "root gets every default limit, and leaves no loop device" {
	need_root 'a loop device'
	boot
	output=$record is '.limits == {memory: 2147483648, pids: 1024, disk: 10737418240} and .pause == "freezer"'
	attached() { grep -qs "$id" /sys/block/loop*/loop/backing_file; }
	attached
	sbx-ctl stop -s "$id"
	eventually not attached
	[ -z "$(find /sys/fs/cgroup -name "*$id*")" ]
}

@test "blocked user namespaces give one error with the cause and the remedy" {
	own_home
	blocked() { unshare --user --map-user=1000 --map-group=1000 --keep-caps sh -c 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"' - "$@"; }
	PATH=$BUILD/bin:$PATH run -125 blocked sbx-run -- true
	[ "${#lines[@]}" = 1 ]
	[[ $output == *'user namespaces are blocked'*'sysctl user.max_user_namespaces'* ]]
	run -1 blocked sbx-doctor
	is '.ok == false and (.provider != "ns" or (.remedy | test("max_user_namespaces")))'
	eventually no_sandboxes
}

@test "inside a container, the error says so" {
	boot -i host
	sbx-fs put -s "$id" "$BUILD/bin" bin
	run -125 inside 'ASAN_OPTIONS=detect_leaks=0 bin/sbx-run -i host -- true'
	[[ $output == *'user namespaces are blocked'*containers* ]]
}

@test "sbx-doctor agrees with sbx-boot" {
	run -0 sbx-doctor
	is '.ok or (.remedy | length > 0)'
	findings=$output
	no_sandboxes
	for limit in memory=64M cpus=0.5 pids=64 disk=64M; do
		run sbx-boot "--$limit"
		[ "$(field "select(.provider == \"ns\" and .check == \"${limit%=*}\") | if .ok then 0 else 1 end" "$findings")" = "$status" ]
	done
}

@test "a directory keeps its inode number when memory runs short" {
	boot_limited --memory 32M
	before=$(inside 'mkdir -p old/er && stat -c %i old/er')
	inside 'mkdir many && cd many && seq 40000 | xargs touch'
	[ "$(inside 'stat -c %i old/er')" = "$before" ]
}
