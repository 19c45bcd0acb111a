#!/usr/bin/env bats
# ping, and no more of what CAP_NET_RAW would allow.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# pings USER PROGRAM reaches localhost, and ::1 if the sandbox has it.
pings() {
	sbx-exec -s "$id" -n -u "$1" -- "$2" -c 1 -W 20 localhost
	! inside 'grep -q " lo$" /proc/net/if_inet6' || sbx-exec -s "$id" -n -u "$1" -- "$2" -c 1 -W 20 ::1
}

@test "BusyBox's ping works" {
	boot
	need_separate_accounts
	pings root ping
	[ "$SBX_PROVIDER" != gvisor ] || return 0
	pings user ping
	inside 'ping -c 1 -W 20 localhost && env ping -c 1 -W 20 localhost'
}

@test "the ping of iputils works, though its file asks for cap_net_raw" {
	ping=$(command -v ping) && [[ $("$ping" -V) == *iputils* ]] || skip 'iputils-ping is not installed'
	mkdir -p root/bin root/etc
	cp "$ping" "$(command -v busybox)" root/bin
	for applet in sh grep; do ln -s busybox root/bin/$applet; done
	ldd "$ping" | grep -o '/[^ ]*' | xargs cp -L --parents -t root
	/usr/bin/python3 - <<-'END'
		import struct, tarfile
		def with_capability(entry):
		    entry.uid = entry.gid = 0
		    if entry.name == "./bin/ping":
		        value = struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0).decode()
		        entry.pax_headers = {"SCHILY.xattr.security.capability": value}
		    return entry
		with tarfile.open("root.tar", "w") as tar:
		    tar.add("root", ".", filter=with_capability)
	END
	sbx-image import pinging root.tar
	boot -i pinging
	pings user /bin/ping
	pings root /bin/ping
	sbx-ctl stop -s "$id"
	sbx-image remove pinging
}

@test "every account may bind a low port" {
	boot
	inside 'exec nc -l -p 80 -e echo low' --detach
	answers() { [ "$(inside 'nc localhost 80')" = low ]; }
	eventually answers
}

@test "root opens no packet socket, and no raw one for more than ICMP" {
	! is_vm || skip 'root has the whole of a virtual machine, which has no network device'
	boot
	put_probe
	run -0 --separate-stderr inside './probe calls' -u root
	[ "$(grep -cE '^socket-(.*packet|raw-.*) EPERM$' <<<"$output")" = 5 ]
}

@test "a raw socket cannot write its own IP header" {
	! is_vm || skip 'root has the whole of a virtual machine, which has no network device'
	boot
	need_separate_accounts
	put_probe
	run -0 --separate-stderr inside './probe headers' -u root
	[ "$(xargs <<<"$output")" = 'header EPERM on 0 header EPERM on 0 header EPERM on 0' ]
}
