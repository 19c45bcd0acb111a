#!/usr/bin/env bats
# A file with many names is read once, and counted once.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	own_home
}

# 2 MiB under 201 names.
save_linked() {
	boot
	inside 'head -c 2097152 /dev/urandom >f; for i in $(seq 200); do ln f $i; done'
	fc-snap save -s "$id" linked
}

is_true_size() {
	local bytes
	bytes=$(fc-snap list "$1" -o bytes)
	[ "$bytes" = "$(as_owner du -B 1 -s "$SBX_HOME/snapshots/$1/data/root" | cut -f 1)" ]
}

@test "a snapshot's size is what du says, also after an export" {
	save_linked
	is_true_size linked
	fc-snap export linked >archive
	(($(stat -c %s archive) < 16 << 20))
	fc-snap import --max-size 16M copy <archive
	is_true_size copy
	[ "$(sbx-run --from copy -- stat -c %h f </dev/null)" = 201 ]
	[ -z "$(sbx-ctl gc --max-size 32M)" ]
}

@test "a check reads the file once, and still finds a change" {
	strace -o /dev/null true || skip 'strace does not work here'
	save_linked
	[[ $EUID == 0 || $(field .accounts "$record") == shared ]] || skip 'newuidmap does not work under strace'
	ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-} strace -f -o trace -e trace=read,pread64 fc-snap verify linked
	read=$(awk '{ sum += $NF } END { print sum }' trace)
	((read > 2 << 20 && read < 16 << 20))
	echo x | dd conv=notrunc of="$SBX_HOME/snapshots/linked/data/root/workspace/77"
	run -1 --separate-stderr fc-snap verify linked
	is '.error.code == "corrupt"'
}

@test "a stored size that counts each name is not believed" {
	need_root 'a state directory with its owners'
	[ "$(uname -m)" = x86_64 ] || skip 'the fixtures are of x86-64'
	mkdir -m 700 "$SBX_HOME"
	# A snapshot of 64 KiB under 201 names, whose contents are hashed for each of them.
	tar -C "$SBX_HOME" --numeric-owner --xattrs -xzf "$ROOT/tests/formats/1/linked.tar.gz"
	(($(jq .bytes "$SBX_HOME/snapshots/linked/snapshot.json") > 12 << 20))
	is_true_size linked
	[ -z "$(sbx-ctl gc --max-size 1M)" ]
	[ "$(fc-snap verify linked -o state)" = intact ]
	fc-snap export linked | fc-snap import copy
	[ "$(fc-snap verify copy -o state)" = intact ]
	is_true_size copy
	[ "$(sbx-ctl gc --max-size 1K -o name | sort | xargs)" = 'copy linked' ]
}

@test "an image's size counts the file once" {
	mkdir -p tree/etc
	head -c 1048576 /dev/urandom >tree/etc/f
	for i in {1..50}; do ln tree/etc/f "tree/$i"; done
	[ "$(sbx-image import --max-size 4M linked tree -o size)" = 1048576 ]
}

@test "an export keeps every link, however long the list of them" {
	boot
	deep=$(printf '%0250d/' {1..15})
	inside "mkdir -p $deep && cd $deep && seq 2400 | xargs touch && cp -al /workspace/0* /tmp"
	fc-snap save -s "$id" many
	[ "$(fc-snap export many | tar -tv 2>/dev/null | grep -c '^h.*/0000')" = 2400 ]
}
