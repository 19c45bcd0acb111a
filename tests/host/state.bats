#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	own_home
}

# dead ID makes the directory of a sandbox whose keeper is gone.
dead() {
	sbx-ls
	dir=$SBX_HOME/sandboxes/$1
	mkdir "$dir"
	echo "{\"format\":1,\"id\":\"$1\",\"state\":\"running\"}" >"$dir/record.json"
}

@test "a home that others can write is refused" {
	mkdir -m 770 "$SBX_HOME"
	run -1 --separate-stderr sbx-boot
	is '.error.code == "denied" and (.error.message | test("chmod 700"))'
	[ -z "$(ls -A "$SBX_HOME")" ]
}

@test "a home that is someone else's is refused" {
	need_root chown
	install -d -m 700 -o 61235 "$SBX_HOME"
	run -1 --separate-stderr sbx-boot
	is '.error.code == "denied"'
	[ -z "$(ls -A "$SBX_HOME")" ]
}

@test "an ordinary user's home follows XDG_STATE_HOME" {
	[ "$EUID" != 0 ] || skip "root's home is /var/lib/sbx"
	HOME=$PWD/h env -u SBX_HOME -u XDG_STATE_HOME sbx-token seed init
	XDG_STATE_HOME=$PWD/x env -u SBX_HOME sbx-token seed init
	[ -f h/.local/state/sbx/secrets/seed ]
	[ -f x/sbx/secrets/seed ]
}

@test "a relative home and a strict umask work" {
	umask 077
	SBX_HOME=relative sbx-run -c 'touch f && test $(stat -c %a f) = 644' </dev/null
}

@test "gc never signals a pid that a stale record names, nor removes what is not the sandbox's" {
	sleep 300 3>&- &
	mkdir other
	touch file
	dead aaaaaaaaaaaaaaaaaaaa
	printf '%s\n' "process $! 1" "cgroup $PWD/other" "socket $PWD/file" >"$dir/leftovers"
	ln -s "$PWD" "$dir/link"
	[ "$(sbx-ls -o state)" = dead ]
	sbx-ctl gc
	no_sandboxes
	alive $!
	[ -d other ]
	[ -f file ]
	kill $!
}

@test "a newer format is refused by name, and kept" {
	dead aaaaaaaaaaaaaaaaaaaa
	echo '{"format":3}' >"$dir/record.json"
	for tool in sbx-ls 'sbx-ctl gc'; do
		run -1 --separate-stderr sh -c "$tool"
		is '.error.code == "unsupported" and (.error.message | test("format 3"))'
	done
	rm -r "$dir"
}

@test "a damaged record is reported, and collected" {
	dead aaaaaaaaaaaaaaaaaaaa
	: >"$dir/record.json"
	run -1 --separate-stderr sbx-ls
	is '.error.code == "corrupt"'
	sbx-ctl gc
	no_sandboxes
}

@test "kill -9 of a keeper at any moment of its start leaves only what gc removes" {
	boot
	sbx-ctl stop -s "$id"
	for delay in {0..24}; do
		/usr/bin/python3 - "$delay" <<-'END'
			import os, subprocess, sys, time
			boot = subprocess.Popen(["sbx-boot", "--ttl", "60"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
			keepers = []
			while not keepers and boot.poll() is None:
			    keepers = open(f"/proc/{boot.pid}/task/{boot.pid}/children").read().split()
			time.sleep(int(sys.argv[1]) / 2500)
			for pid in keepers:
			    os.kill(int(pid), 9)
			boot.wait()
		END
	done
	ls "$SBX_HOME/sandboxes" >ids
	[ -s ids ]
	sbx-ctl gc
	sbx-ctl stop --all
	no_sandboxes
	find /sys/fs/cgroup -name 'sbx-*' 2>/dev/null | not grep -Ff ids
}

@test "gc removes the drafts of killed writers, but none that is being written" {
	version=images/.store/aaaaaaaaaaaaaaaaaaaa
	mkdir -m 700 "$SBX_HOME"
	cd "$SBX_HOME"
	mkdir -p disks secrets snapshots kernels/.new/modules images/default/{.new/root,v1-0-0} $version/{.new,one-0-0}
	ln -s "${version#images/}" images/kept
	ln -s .store/gone snapshots/.new
	touch disks/{.new,4096.ext4} secrets/.new-0123456789 {images/default/v1-0-0,$version/one-0-0}/.new
	flock disks flock -s $version sbx-ctl gc
	[ "$(find . -name '.new*' | LC_ALL=C sort | xargs)" = "./disks/.new ./$version/.new ./$version/one-0-0/.new" ]
	sbx-ctl gc
	[ -z "$(find . -name '.new*')" ]
	[[ -f disks/4096.ext4 && -d images/kept/one-0-0 && -d images/default/v1-0-0 ]]
}

@test "room can be made on a disk so full that no directory fits" {
	need_root mount
	mkdir small
	run -0 unshare --mount sh -ec '
		mount -t tmpfs -o mode=700,nr_inodes=2000 small small
		export SBX_HOME=$PWD/small
		fill() { seq -f "small/$1%g" 2000 | xargs touch 2>/dev/null || ! mkdir small/probe 2>/dev/null; }
		sbx-boot | fc-snap save big | sbx-ctl stop >/dev/null
		fill a && sbx-ctl gc
		fc-snap remove big -o state
		fill b && sbx-image remove default -o state'
	[ "$output" = $'removed\nremoved' ]
}

@test "a TTL, a pause or a resume that cannot be recorded is taken back" {
	boot
	stored=$SBX_HOME/sandboxes/$id/record.json
	block() { rm "$stored" && mkdir "$stored"; }
	block
	run -1 sbx-ctl ttl 1ms -s "$id"
	run -1 sbx-ctl pause "$id"
	[[ $output == *'was not paused'* ]]
	inside true
	rmdir "$stored"
	sbx-ctl pause "$id"
	block
	run -1 sbx-ctl resume "$id"
	[[ $output == *'was not resumed'* ]]
	run -125 inside true
	rmdir "$stored"
	sbx-ctl resume "$id"
	[ "$(sbx-ls -o state)" = running ]
}

@test "a sandbox that is paused just as its figures are asked for is listed as paused" {
	boot
	cp "$SBX_HOME/sandboxes/$id/record.json" earlier
	sbx-ctl pause "$id"
	cp earlier "$SBX_HOME/sandboxes/$id/record.json"
	run -0 sbx-ls --stats
	is '.state == "paused" and .stats == null'
}

@test "the mke2fs of a killed keeper cannot spoil the next keeper's disk" {
	need_root 'a loop device'
	mkdir shim
	cat >shim/mke2fs <<-END
		#!/bin/sh
		for file; do :; done
		[ -L "$PWD/first" ] || { ln -s "\$file" "$PWD/first" && exec kill -9 \$PPID; }
		$(PATH=$PATH:/usr/sbin command -v mke2fs) "\$@" && echo late >"$PWD/first"
	END
	chmod +x shim/mke2fs
	PATH=$PWD/shim:$PATH run -1 sbx-boot --disk 16M
	PATH=$PWD/shim:$PATH run -0 sbx-boot --disk 16M
	[ "$(stat -c %s "$SBX_HOME/disks/16777216.ext4")" = 16777216 ]
	sbx-ctl gc
	[ "$(ls -A "$SBX_HOME/disks")" = 16777216.ext4 ]
}

@test "an interrupted get leaves no draft on the host" {
	boot
	inside 'mkdir d; for i in $(seq 9); do truncate -s 1G d/$i; done; seq 3000000 >d/big'
	mkdir dest
	sbx-fs get -s "$id" d dest 3>&- &
	until compgen -G 'dest/.sbx*' >/dev/null || [ -e dest/d ]; do :; done
	kill -TERM $! 2>/dev/null || true
	wait $! || true
	[[ $(ls -A dest) == '' || $(ls -A dest) == d && $(wc -l <dest/d/big) == 3000000 ]]
}
