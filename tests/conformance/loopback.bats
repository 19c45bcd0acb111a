#!/usr/bin/env bats
# Programs find the sandbox's one network interface where they look for it.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a look-up with AI_ADDRCONFIG finds localhost, and connections to it come from it" {
	needs 'host image'
	run -0 --separate-stderr sbx-run -i host -- python3 - <<-'END'
		import socket
		found = socket.getaddrinfo("localhost", 80, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0]
		server = socket.create_server(("", 0))
		client = socket.create_connection((found, server.getsockname()[1]))
		print(found, server.accept()[1][0])
	END
	[ "$output" = '127.0.0.1 127.0.0.1' ]
}

@test "the workload's root does not get the capability that adds an address" {
	! is_vm || skip 'root has the whole machine'
	boot
	caps=$(inside 'awk "/^CapBnd/ { print \$2 }" /proc/self/status' -u root)
	(((0x$caps >> 12 & 1) == 0))
	run ! inside 'ip address add 127.9.9.9/32 dev lo' -u root
	[[ $output == *'not permitted'* || $output == *'Permission denied'* ]]
	[[ $(inside 'ip address') != *127.9.9.9* ]]
}

@test "/sys/class/net has the sandbox's interfaces, and none of the host's" {
	[ "$SBX_PROVIDER" != gvisor ] || skip 'gVisor has no /sys/class/net'
	boot
	[ "$(inside 'ls -d /sys/class/net/*/ | cut -d / -f 5')" = "$(inside 'sed -n "s/^ *\(.*\):.*/\1/p" /proc/net/dev | sort')" ]
	[ "$(inside 'cd /sys/class/net/lo && cat mtu statistics/rx_packets' | xargs)" = '65536 0' ]
	! is_vm || return 0
	run ! inside 'echo 1500 >/sys/class/net/lo/mtu' -u root
	[ "$(inside 'cat /sys/class/net/lo/mtu')" = 65536 ]
}

@test "the lists of disks and batteries in /sys are empty, not missing" {
	[[ $SBX_PROVIDER =~ ^(ns|gvisor)$ ]] || skip 'its /sys is a whole one'
	boot
	run -0 inside 'find /sys/block /sys/class/power_supply -mindepth 1'
	[ -z "$output" ]
}
