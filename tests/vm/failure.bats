#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	is_vm || skip 'this provider has no virtual machine'
	common_setup
}

# Whatever ends a virtual machine, the caller learns why and the host is left clean.

# ends_with REASON COMMAND... runs the command while another is under way in a new sandbox.
ends_with() {
	boot
	vmm=$(vmm_pid) keeper=$(keeper_pid "$id")
	inside 'touch started; exec sleep 3000' --json >record 2>/dev/null 3>&- &
	eventually inside 'test -e started'
	"${@:2}" || true
	wait $! || status=$?
	[ "$status" = 125 ]
	output=$(cat record) is ".exit_code == null and .error.code == \"disconnected\" and (.error.message | test(\"$1\"))"
	eventually not alive "$keeper"
	not alive "$vmm"
	no_sandboxes
	[ -z "$(find /sys/fs/cgroup -name "*$id*" 2>/dev/null)" ]
	run -125 inside true
	[[ $output =~ $1 ]]
}

signal_vmm() { kill -s "$1" "$vmm"; }

# bats test_tags=sample
@test "a guest panics" {
	ends_with 'Kernel panic.*sysrq' inside 'echo c >/proc/sysrq-trigger' -u root
}

@test "a guest reboots, or powers off" {
	ends_with 'virtual machine stopped' inside 'echo b >/proc/sysrq-trigger' -u root
	boot
	inside 'poweroff -f' -u root || true
	eventually gone "$id"
}

@test "the VMM is killed" {
	ends_with 'virtual machine stopped' signal_vmm KILL
}

@test "a guest floods its console" {
	ends_with 'flooded its console.*noise' inside 'yes noise >/dev/console' -u root
}

@test "a guest stops answering" {
	ends_with 'stopped answering' signal_vmm STOP
}

@test "the end of the console is kept, and control characters in it stay text" {
	boot
	inside 'seq 8000 >/dev/console' -u root
	log=$SBX_HOME/sandboxes/$id/console.log
	eventually grep -q 8000 "$log"
	(($(stat -c %s "$log") <= 32768))
	run -125 inside 'printf "\033]0;title\007\377" >/dev/console; stty -F /dev/console sane; echo b >/proc/sysrq-trigger' -u root
	[[ $output == *'\x1b]0;title\x07\xff'* ]]
}

@test "a boot that fails shows the console, and leaves nothing" {
	own_home_with_kernel
	rm "$SBX_HOME"/kernels/current/modules/*overlay.ko
	run -1 --separate-stderr sbx-boot --name doomed
	is '.id == null and (.error.message | test("stopped as it started.*sbx-agent: mount /new: No such device"))'
	no_sandboxes
	[ ! -L "$SBX_HOME/names/doomed" ]
}

@test "a boot that takes too long is ended" {
	SBX_BOOT_TIMEOUT=10ms run -1 --separate-stderr sbx-boot
	is '.id == null and .error.code == "timeout"'
	no_sandboxes
	SBX_BOOT_TIMEOUT=soon run -1 --separate-stderr sbx-boot
	is '.error.code == "invalid"'
}

@test "a boot whose caller is gone is ended at once" {
	own_home_with_kernel
	# Without its disks the guest would wait for 20 seconds, and then report that.
	rm "$SBX_HOME"/kernels/current/modules/*virtio_blk.ko
	sleep 300 3>&- &
	owner=$!
	sbx-boot --owner $owner >record 2>/dev/null 3>&- &
	eventually compgen -G "$SBX_HOME/sandboxes/*/console.log"
	kill $owner
	not wait $!
	output=$(cat record) is '.error.message | test("called off")'
	no_sandboxes
}

@test "a paused machine outlasts a gc that cannot read its record or find its owner" {
	export ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-}
	strace -o /dev/null true || skip 'strace does not work here'
	boot --owner $$
	inside 'echo kept >f'
	sbx-ctl pause -s "$id"
	eventually no_keeper "$id"
	for fault in '-P record.json -e inject=openat:error=EIO' '-P saved -e inject=faccessat,faccessat2:error=EACCES' \
		'-e inject=pidfd_open:error=EMFILE' "-P /proc/$$/stat -e inject=openat:error=ENOMEM"; do
		# shellcheck disable=SC2086 # options
		run -1 --separate-stderr strace -o /dev/null $fault sbx-ctl gc
		is ".id == \"$id\" and .error != null"
	done
	sbx-ctl resume -s "$id"
	[ "$(inside 'cat f')" = kept ]
}

@test "a pause that fails at its last step, to identify the owner, leaves the machine running" {
	strace -o /dev/null true || skip 'strace does not work here'
	boot --owner $$
	strace -p "$(keeper_pid "$id")" -o /dev/null -P "/proc/$$/stat" -e inject=openat:error=EMFILE 2>attached 3>&- &
	tracer=$!
	eventually grep -qs attach attached
	not grep -q 'not permitted' attached || skip 'strace cannot attach here'
	run -1 --separate-stderr sbx-ctl pause -s "$id"
	kill $tracer
	is '.error.message | test("owner cannot be found.*not paused")'
	sbx-ctl gc
	inside 'echo more >f && sync'
}

@test "a confined process reads the VMM's answers, and only while one is due" {
	boot
	keeper=$(keeper_pid "$id")
	not pgrep -x -P "$keeper" sbx-vmm-reader
	strace -o /dev/null true || skip 'strace does not work here'
	# The keeper is held up just after it has started the reader. Its first clone is the thread for its loop.
	strace -p "$keeper" -o /dev/null -e inject=clone,clone3,vfork:when=2+:delay_exit=60s 2>attached 3>&- &
	tracer=$!
	eventually grep -qs attach attached
	not grep -q 'not permitted' attached || skip 'strace cannot attach here'
	sbx-ctl pause -s "$id" >paused 3>&- &
	pause=$!
	eventually pgrep -x -P "$keeper" sbx-vmm-reader
	reader=$(pgrep -x -P "$keeper" sbx-vmm-reader)
	eventually is_confined "$reader" '^$'
	kill -KILL $tracer
	wait $pause
	not alive "$reader"
}
