#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	is_vm || skip 'this provider has no virtual machine'
	common_setup
}

# What a guest is told of its processors and memory.

# bats test_tags=sample
@test "a guest is offered no virtualisation, nor is a clone" {
	unable() {
		run -0 inside 'grep -w flags /proc/cpuinfo'
		[[ ${#lines[@]} == 2 && $output == *\ sse2\ * && ! $output =~ \ (vmx|svm)[[:space:]] ]]
		[ "$(inside 'taskset 1 ./extensions; taskset 2 ./extensions' -u root | xargs)" = 'vmx=0 svm=0 vmx=0 svm=0' ]
	}
	cold_boot --cpus 2
	sbx-fs put -s "$id" "$BUILD/tests/extensions" extensions
	unable
	fc-snap save -s "$id" plain
	cold_boot --from plain
	unable
}

@test "a command finds the limits in its own cgroup, and the machine's shape in /sys" {
	boot --memory 256M --cpus 2 --pids 77
	[ "$(inside 'cat /proc/self/cgroup /sys/fs/cgroup/pids.max /sys/devices/system/cpu/online' | xargs)" = '0::/ 77 0-1' ]
	mib=$(($(inside 'cat /sys/fs/cgroup/memory.max') >> 20))
	((mib > 128 && mib < 256))
	put_probe
	inside "./probe allocate $((mib - 16))"
	run -137 inside "./probe allocate $((mib + 4))"
}

@test "a machine that is larger than --memory shows no more than the limit" {
	boot --memory 64M
	read -r limit _ kib _ < <(inside 'cat /sys/fs/cgroup/memory.max; grep MemTotal /proc/meminfo' | xargs)
	((limit > 32 << 20 && limit <= 64 << 20 && kib == limit >> 10))
}
