#!/usr/bin/env bats
# Each cell of the table in sbx-provider(7), whether it says yes or no.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# agrees ROW COMMAND...: the command succeeds if the table says yes, and fails if not.
agrees() {
	local promised=no found=no
	! offers "$1" || promised=yes
	! "${@:2}" || found=yes
	echo "$1: the table says $promised, and the sandbox $found"
	[ $promised = $found ]
}

@test "every row of the table has a test here" {
	sed -n '/^\.Bl -column/,/^\.El/s/^\.It \([^\]*\) Ta .* Ta .* Ta .* Ta .* Ta .*/\1/p' "$ROOT/man/sbx-provider.7" >rows
	[ -s rows ]
	while read -r row; do grep -qE "(agrees|difference) '?$row" "$BATS_TEST_FILENAME"; done <rows
}

@test "isolation, snapshots, egress and pauses are as the table says" {
	boot
	isolation=$(difference isolation)
	[ "$SBX_PROVIDER" != qemu ] || (. "$ROOT/build-aux/common.sh" && kvm_usable) || isolation=container
	[ "$(field .isolation "$record")" = "$isolation" ]
	inside 'mkfifo pipe'
	clone=$(sbx-fork -s "$id")
	[ "$(field .kind "$clone")" = "$(difference snapshots)" ]
	agrees 'any program' test "$(sbx-egress on --allow nowhere.invalid -o egress.transparent <<<"$clone")" = true
	agrees 'saved FIFOs' sbx-exec -- test -p pipe <<<"$clone"
	sbx-ctl pause -s "$id"
	if [ "$(difference 'paused in')" = disk ]; then eventually no_keeper "$id"; else keeper_pid "$id"; fi
}

@test "images and limits that the table rules out are unsupported" {
	starts() {
		sbx-boot "$@" >started && return
		output=$(cat started) is '.error.code == "unsupported" and .id == null' || exit
		return 1
	}
	agrees 'host image' starts -i host
	starts --disk 64M
	agrees 'disk errors' test "$(field .held_by.disk "$(cat started)")" != watcher
}

@test "setuid, holes and terminals are as the table says" {
	boot
	need_separate_accounts
	put_probe
	inside 'cp probe raised; chmod 4755 raised; truncate -s 16M holes' -u root
	agrees setuid inside 'test "$(./raised euid)" = 0'
	sbx-fs get -s "$id" holes holes
	agrees 'sparse get' test "$(du -k holes | cut -f1)" -lt 1024
	seconds=3
	! offers 'terminal EOF' || seconds=60
	agrees 'terminal EOF' inside 'wc -c' -t --timeout $((seconds * SLOWNESS))
	agrees /dev/tty inside 'exec stty size </dev/tty' -t
}

@test "GNU coreutils and /proc are as the table says" {
	boot_limited --memory 256M
	if offers 'host image'; then
		agrees 'GNU ls' sbx-run -i host --no-stdin -- ls /etc
		agrees 'copied FIFOs' sbx-run -i host --no-stdin -c 'mkfifo pipe && cp -a pipe copy'
	fi
	agrees 'own /proc' test "$(inside 'awk "/^MemTotal/ { print \$2 }" /proc/meminfo')" -le $((256 << 10))
}

@test "the agent is as safe and as hidden as the table says" {
	boot
	put_probe
	agrees 'hidden agent' inside 'test $PPID = 0'
	unharmed() { inside './probe init | grep allowed && exit 1; test $PPID = 0 || kill -KILL $PPID; sleep 0.2' -u root; }
	agrees 'safe agent' unharmed
}

@test "--pids counts whom the table says, and leaves the agent room where it says so" {
	boot_limited --pids 20
	need_separate_accounts
	put_probe
	inside 'yes | head -c 8000000 >long; exec ./probe fork 30'
	none_left() { (($(inside 'exec ./probe fork 30' -u 2000) + 0 < 10)); }
	agrees 'joint pids' none_left
	exec 8< <(sbx-fs read -s "$id" long 3>&-)
	read -rN 1 -u 8
	agrees 'spare limits' sbx-fs stat -s "$id" probe
	exec 8<&-
}

@test "rename flags are as the table says" {
	boot
	sbx-fs put -s "$id" "$BUILD/tests/rename" rename
	agrees 'rename flags' test "$(inside 'touch a b; ./rename exchange a b; ./rename noreplace a c' | xargs)" = 'ok ok'
}

@test "what stays in a renamed directory of the image is as the table says" {
	boot
	sbx-fs put -s "$id" "$BUILD/tests/rename" /tmp/rename
	inside 'mkdir -p src top/place; touch src/f'
	sbx-image commit -s "$id" renamed
	sbx-ctl stop -s "$id"
	mkdir tree
	boot -i renamed --mount tree:/workspace/top/place:ro
	agrees 'held renames' test "$(inside 'cd src; /tmp/rename plain /workspace/src /workspace/lib; ls' | xargs)" = 'ok f'
	# Without FUSE that mount would be a view of a copy, which stays where it is.
	[ "$(inside 'grep -c "/place .* overlay " /proc/self/mountinfo; true')" = 0 ] || is_vm || return 0
	agrees 'moved mounts' test "$(inside '/tmp/rename plain top moved')" = ok
}
