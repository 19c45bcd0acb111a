#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# boot_watched OPTION... starts a sandbox whose memory a watcher holds.
boot_watched() {
	[[ $SBX_PROVIDER == ns && $EUID != 0 && -z ${SBX_TEST_DELEGATED-} ]] || skip 'this is for a user without a cgroup on ns'
	boot "$@"
	[ "$(field .held_by.memory "$record")" = watcher ] || skip 'this user has a cgroup'
}

# jail_processes COLUMNS
jail_processes() { descendants "$(keeper_pid "$id")" | xargs ps -o "$1"; }

watcher_pid() { jail_processes pid=,comm= | awk '$2 == "sbx-watcher" { print $1 }'; }

@test "--memory kills what goes past it, and the sandbox still answers" {
	boot_limited --memory 64M
	output=$record is '.limits.memory == 67108864'
	! is_vm || output=$record is '.held_by.memory == "guest"'
	put_probe
	[ "$(inside './probe allocate 16')" = allocated ]
	run -137 sbx-exec -s "$id" --json -- ./probe allocate 256 linger </dev/null
	is '.reason == "oom" and .stdout == ""'
	run -137 inside 'kill -KILL $$' --json
	is '.reason == "signal"'
}

@test "a watcher counts shared mappings, memfds and many small processes as memory" {
	boot_watched --memory 32M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	for way in 'shared 64' 'memfd 64' 'thread 64' 'private 8 8'; do
		run --separate-stderr inside "exec ./hog $way" --json --timeout $((60 * SLOWNESS))
		is '.exit_code == 137 and .oom_kills > 0'
	done
}

@test "a watcher counts what waits in pipes and Unix sockets" {
	boot_watched --memory 16M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	for way in pipes pairs orphans; do
		run --separate-stderr inside "exec ./hog $way 24" --json --timeout $((60 * SLOWNESS))
		is '.exit_code == 137 and .oom_kills > 0'
	done
}

@test "a watcher ends a crowd of hogs, and leaves other processes running or stopped as they were" {
	boot_watched --memory 32M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	state() { [ "$(inside "cut -d ' ' -f 3 /proc/$1/stat")" = "$2" ]; }
	asleep=$(inside 'exec sleep 300' --detach -o pid) stopped=$(inside 'kill -STOP $$' --detach -o pid)
	threaded=$(inside 'exec ./hog pipes 0 2 threads' --detach -o pid)
	eventually inside "grep -q '^Threads:.2' /proc/$threaded/status"
	inside "kill -STOP $threaded"
	eventually state "$stopped" T
	eventually state "$threaded" T
	for manner in '' together apart threads; do
		run --separate-stderr inside "exec ./hog private 2 100 $manner" --json --timeout $((60 * SLOWNESS))
		is '.exit_code == 137 and .oom_kills > 0'
		eventually state "$asleep" S
		state "$stopped" T
		state "$threaded" T
	done
}

@test "a watcher ends a crowd that fills pipes or Unix sockets" {
	boot_watched --memory 32M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	for way in pipes pairs; do
		run --separate-stderr inside "exec ./hog $way 1 60 together" --json --timeout $((60 * SLOWNESS))
		is '.exit_code == 137 and .oom_kills > 0'
	done
}

@test "a watcher leaves all of a crowd running that grows to near the limit" {
	boot_watched --memory 128M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	inside 'exec ./hog private 1 100 together' --detach
	all_asleep() {
		inside 'cat /proc/[0-9]*/status 2>/dev/null; true' | awk '/^Name/ { hog = $2 == "hog" } /^State/ { asleep = $2 == "S" }
			/^RssAnon/ { full += hog && asleep && $2 >= 1024 } END { exit full != 100 }'
	}
	eventually all_asleep
}

# The watcher's first thread is kept from running, as a crowd keeps it, by a tracer.
@test "a crowd is stopped while the watcher gets no turn, and goes on afterwards" {
	(($(nproc) <= 8)) || skip '40 threads are no crowd here'
	boot_watched --memory 256M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	inside 'exec sleep 300' --detach
	sleep 1
	"$BUILD/tests/hinder" thread "$(watcher_pid)" >held 3>&- &
	tracer=$!
	eventually test -s held
	crowd=$(inside 'sleep 1; exec ./hog busy 2 40 threads' --detach -o pid)
	state() { jail_processes stat=,comm= | grep -q "^[$1].* hog$"; }
	eventually state T
	kill "$tracer"
	eventually inside "awk '/^RssAnon/ { exit \$2 < 81920 }' /proc/$crowd/status"
	eventually state RS
}

# A measurement in the middle of a fork finds the new pid taken, and no process that has it.
@test "a watcher finds a hog whose pid was taken before its latest measurement" {
	boot_watched --memory 32M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	watcher=$(watcher_pid)
	inside 'exec sleep 300' --detach
	"$BUILD/tests/hinder" last-pid "$watcher" || skip 'this kernel has no ns_last_pid'
	sleep 2
	kill -STOP "$watcher"
	hog=$(inside 'exec ./hog private 64' --detach -o pid)
	"$BUILD/tests/hinder" last-pid "$watcher"
	kill -CONT "$watcher"
	# Any command would take another pid.
	is_dead() { ! jail_processes comm= | grep -qx hog; }
	eventually is_dead
	run -1 inside "test -e /proc/$hog"
}

@test "a watcher counts /dev/shm, and /proc/meminfo shows it" {
	boot_watched --memory 64M
	put_probe
	[ "$(inside './probe allocate 40')" = allocated ]
	inside 'head -c 30000000 /dev/zero >/dev/shm/held'
	inside 'exec sleep 300' --detach
	shown() { inside 'awk "/^MemTotal/ { all = \$2 } /^Shmem/ { exit all != 65536 || \$2 < 20000 }" /proc/meminfo'; }
	eventually shown
	run -137 inside './probe allocate 40 linger'
}

@test "a watcher counts once what processes share" {
	boot_watched --memory 64M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	run -0 inside './hog forked 20 8 & ./hog vforked 20 8 && wait $!' --json
	is '.oom_kills == null'
}

@test "the record says what holds each limit, and no default is missing" {
	is_vm || [[ $SBX_PROVIDER =~ ^(ns|gvisor|docker)$ ]] || skip 'a provider from elsewhere need not say'
	boot
	if is_vm; then
		output=$record is '.limits == {cpus: 1, memory: 536870912, pids: 1024, disk: 10737418240}'
		output=$record is '.held_by == {cpus: "machine", memory: "machine", pids: "guest", disk: "machine"}'
		return
	fi
	output=$record is '.limits == {memory: 2147483648, pids: 1024, disk: 10737418240}'
	output=$record is '(.held_by | keys) == (.limits | keys) and (.held_by.memory | test("^(cgroup|watcher)$"))'
}

@test "--pids bounds forks, and the sandbox still answers" {
	boot_limited --pids 20
	output=$record is '.limits.pids == 20'
	put_probe
	started=$(inside 'exec ./probe fork 100')
	((started >= 10 && started < 20))
	sbx-fs write -s "$id" f <<<x
	sbx-ctl stop -s "$id"
	gone "$id"
}

@test "--pids holds for root, whichever uids it takes" {
	boot_limited --pids 20
	need_separate_accounts
	put_probe
	started=$(inside 'exec ./probe fork 100 as-others' -u root)
	((started >= 10 && started < 20))
}

@test "a timeout clears a fork bomb" {
	boot_limited --pids 24
	put_probe
	# The bomb is set off only once the limit has been seen to hold.
	(($(inside './probe fork 200; kill -KILL -1') < 24))
	none() { [ "$(sbx-ls --stats -o stats.processes "$id")" = 0 ]; }
	eventually none
	run -124 inside 'echo "while :; do setsid sh bomb & done" >bomb; setsid sh bomb 2>/dev/null & exec sleep 300' --timeout "$SLOWNESS"
	eventually none
	inside true
}

@test "--cpus bounds CPU time" {
	boot_limited --cpus 0.1
	output=$record is '.limits.cpus == 0.1'
	# gVisor counts the time for which the host holds it up as used, so there the host is asked.
	host_ms() { descendants "$(keeper_pid "$id")" | sed 's,.*,/proc/&/stat,' | xargs awk '{ ms += 10 * ($14 + $15) } END { print ms }'; }
	if [ "$SBX_PROVIDER" = gvisor ]; then
		inside 'while :; do :; done' --detach
		before=$(host_ms) began=$SECONDS
		sleep 2
		used=$(($(host_ms) - before))
		((used > 0 && used < (SECONDS - began + 1) * 200))
	else
		run -124 inside 'while :; do :; done' --timeout 2 --json
		is '.cpu_ms < .wall_ms / 4'
	fi
}

@test "--disk bounds writes anywhere, and freed space comes back" {
	boot_limited --disk 16M
	output=$record is '.limits.disk == 16777216'
	for dir in /workspace /tmp /usr; do
		run ! inside "dd if=/dev/zero of=$dir/f bs=1M count=64" -u root
		[[ $output == *'No space left'* ]]
		size=$(inside "stat -c %s $dir/f; rm $dir/f" -u root 2>/dev/null)
		((size > 8000000 && size <= 16777216))
	done
}

# A disk that is Docker's, or too large for the sandbox's memory.
boot_watched_disk() {
	if [ "$SBX_PROVIDER" = docker ]; then boot --disk 24M; else boot_watched --disk 24M --memory 32M; fi
	output=$record is '.held_by.disk == "watcher"'
}

@test "a watcher ends a sandbox that is past --disk by files, deleted files or their number" {
	for script in 'mkdir d; exec >d/f; chmod 0 d; head -c 48000000 /dev/zero' \
		'exec >f; rm f; head -c 48000000 /dev/zero' 'seq 4000 | xargs touch'; do
		boot_watched_disk
		run ! inside "$script; exec sleep 100"
		[[ $output == *'more disk space or files than its limit of 24M'* ]]
		eventually gone "$id"
		sbx-ls --all -o id,reason | grep -qx "$id,disk"
	done
}

@test "under a watcher, fallocate cannot take more than --disk at once" {
	boot_watched_disk
	inside 'fallocate -l 10M fits'
	run ! inside 'fallocate -l 200M large'
	[[ $output == *'No space left'* ]]
	[ "$(inside 'stat -c %s fits; stat -c %b large' | xargs)" = '10485760 0' ]
	run ! inside 'for n in 1 2 3; do fallocate -l 20M $n; done; exec sleep 100'
	[[ $output == *'more disk space or files than its limit of 24M'* ]]
	eventually gone "$id"
}

@test "under a watcher, fallocate takes nothing if it needs more than is left" {
	for script in 'fallocate -l 22M next' 'fallocate -o 20M -l 22M first'; do
		boot_watched_disk
		# Neither room that a file has nor room that was given back is needed again.
		inside 'fallocate -l 20M first && rm first && fallocate -l 20M first && fallocate -l 21M first'
		run ! inside "$script && echo taken; exec sleep 100"
		[[ $output == *'more disk space or files than its limit of 24M'* && $output != *taken* ]]
		eventually gone "$id"
	done
}

@test "a watcher counts neither holes, nor further names, nor what has been removed" {
	boot_watched_disk
	inside 'truncate -s 1G holes; head -c 10000000 /dev/zero >f; ln f g; ln f h
		for i in 1 2 3 4; do head -c 6000000 /dev/zero >brief; rm brief; done; sleep 2'
	inside 'test -s h'
}

@test "the watcher is out of the workload's reach, and the sandbox does not outlive it" {
	[ "$SBX_PROVIDER" != docker ] || skip 'there the agent watches'
	boot_watched_disk
	watcher=$(watcher_pid)
	[[ $(inside 'kill -STOP -1; kill -KILL -1; cat /proc/[0-9]*/comm' -u root 2>&1) != *watcher* ]]
	[[ $(ps -o stat= "$watcher") == [RSD]* ]]
	kill -KILL "$watcher"
	eventually gone "$id"
}

@test "a workload gets only a part of its owner's inotify instances and timers" {
	[ "$SBX_PROVIDER" = ns ] || skip "they are not the caller's"
	boot
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	all=$(cat /proc/sys/fs/inotify/max_user_instances)
	inside "{ sleep 300 | ./hog inotify $all >instances & sleep 300 | ./hog timers 5000 >timers; } & wait" --detach
	eventually inside 'test -s instances -a -s timers'
	read -r instances timers < <(inside 'cat instances timers' | xargs)
	((instances > 0 && instances <= (all + 3) / 4 && timers > 0 && timers <= 4096))
	[ "$(hog inotify 1 </dev/null) $(hog timers 1 </dev/null)" = '1 1' ]
}

# The account is one that nothing else on the host uses, as the test takes all of its instances.
@test "a container's workload does not keep an account of the host from inotify instances and timers" {
	[ "$SBX_PROVIDER" = docker ] || skip 'only there are the accounts those of the host'
	need_root 'taking an account'
	boot
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	all=$(cat /proc/sys/fs/inotify/max_user_instances) uid=61235
	inside "chmod a+rx . hog; mkfifo -m 666 /tmp/open" -u root
	on_host() { setpriv --reuid "$uid" /proc/self/fd/4 "$@" 4<"$BUILD/tests/hog" </dev/null; }
	inside 'exec ./hog timers 5000 <>/tmp/open >/tmp/timers' -u $uid --detach
	inside 'exec ./hog inotify 2 <>/tmp/open >/tmp/modest' -u $uid --detach
	eventually inside 'test -s /tmp/timers -a -s /tmp/modest'
	timers=$(inside 'cat /tmp/timers' -u root)
	((timers > 0 && timers <= 4096))
	[ "$(on_host timers 1)" = 1 ]

	inside "exec ./hog inotify $((all + 1)) <>/tmp/open >/tmp/instances" -u $uid --detach
	eventually inside 'test -s /tmp/instances'
	[ "$(inside 'cat /tmp/instances' -u root)" = $((all - 2)) ]
	[ "$(inside './hog inotify 1' -u root)" = 0 ]
	[ "$(on_host inotify "$all")" = "$all" ]
	boot
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	[ "$(inside './hog inotify 1')" = 1 ]
}

@test "the buffers of loopback connections are bounded by --memory" {
	[ "$SBX_PROVIDER" = ns ] || skip 'its limit is not set by sbx on this kernel'
	boot_limited --memory 32M
	sbx-fs put -s "$id" "$BUILD/tests/hog" hog
	if [ "$(field .held_by.memory "$record")" = watcher ]; then
		run -137 inside 'mkfifo open; exec ./hog sockets 64 <>open' --timeout $((60 * SLOWNESS))
		return
	fi
	[[ -e /sys/fs/cgroup/memory/memory.kmem.tcp.limit_in_bytes ]] || skip 'only cgroup v1 needs to be told'
	run -0 inside './hog sockets 64'
	((output <= 32))
}

@test "a limit is in force and listed, or refused" {
	for limit in memory=128M cpus=1 pids=64 disk=64M; do
		run --separate-stderr sbx-boot "--$limit"
		is "if .error then .error.code == \"unsupported\" and .id == null else .limits.${limit%=*} > 0 end"
	done
	boot --memory 0 --pids 0 --disk 0
	output=$record is '.limits.pids == null'
}

@test "gc removes the cgroups of a paused sandbox that has lost its keeper" {
	! is_vm || skip 'a paused virtual machine has no keeper to lose'
	boot_limited --memory 64M
	inside 'exec sleep 300' --detach
	sbx-ctl pause -s "$id"
	keeper=$(keeper_pid "$id")
	kill -KILL "$keeper"
	eventually not alive "$keeper"
	sbx-ctl gc
	[ -z "$(find /sys/fs/cgroup -name "*$id*" 2>/dev/null)" ]
}

@test "programs find --memory and --cpus where they look, and /sys has the machine's shape" {
	boot_limited --memory 256M --cpus 1
	[ "$(inside nproc)" = 1 ]
	inside 'grep -q 0 /sys/devices/system/cpu/possible'
	if [[ $SBX_PROVIDER =~ ^(ns|docker)$ ]]; then
		[ "$(inside 'cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null; true')" = $((256 << 20)) ]
	fi
	offers 'own /proc' || return 0
	[ "$(inside 'grep -c ^processor /proc/cpuinfo; grep -c "^cpu[0-9]" /proc/stat' | xargs)" = '1 1' ]
	inside 'grep -qx "[0-9]*\|0-0" /sys/devices/system/cpu/online'
	kib() { inside "awk '/^$1:/ { print \$2 }' /proc/meminfo"; }
	(($(kib MemTotal) <= 256 << 10 && $(kib MemTotal) > 180 << 10))
	# A guest that is reporting its free pages has fewer for a moment, so only a rise is sure to show.
	inside 'head -c 64000000 /dev/zero >/dev/shm/held'
	has_less() { held=$(kib MemAvailable) && ((held < $(kib MemTotal) - 60000)); }
	eventually has_less
	inside 'rm /dev/shm/held'
	has_more() { (($(kib MemAvailable) > held + 50000)); }
	eventually has_more
}

@test "root inside cannot change its cgroups, nor see those of others" {
	! is_vm || skip "a virtual machine's cgroups are its own"
	boot_limited --memory 64M
	sibling=$(sbx-boot -o id)
	[[ $(inside 'find /sys/fs 2>/dev/null; true' -u root) != *$sibling* ]]
	put_probe
	inside 'for limit in $(find /sys/fs/cgroup -name memory.max -o -name "*limit_in_bytes"); do
		echo 999999488 >$limit; done 2>/dev/null; true' -u root
	run -137 inside './probe allocate 256 linger'
}

@test "the caller's affinity does not cut --cpus short" {
	[ "$(nproc)" -ge 2 ] || skip 'the host has one processor'
	boot_limited --cpus 2
	first=$(awk -F '[\t,-]' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)
	[ "$(taskset -c "$first" sbx-run --cpus 2 -- nproc </dev/null)" = 2 ]
}

@test "sandboxes with --cpus are spread over the processors" {
	[[ $SBX_PROVIDER =~ ^(ns|docker)$ ]] || skip 'its processors have numbers of their own'
	(($(nproc) > 1)) || skip 'this host has one processor'
	boot_limited --cpus 1
	taken=$(inside 'grep Cpus_allowed_list /proc/self/status')
	boot_limited --cpus 1
	[ "$(inside 'grep Cpus_allowed_list /proc/self/status')" != "$taken" ]
}
