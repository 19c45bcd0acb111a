#!/usr/bin/env bats
# Renaming directories that came from an image or a snapshot.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# Describes the tree in the working directory. BusyBox gives times in whole seconds.
LOOK='find . -type d | sort | xargs stat -c "%n %a %u:%g %Y"; find . ! -type d | sort | xargs stat -c "%N %F %a %u:%g %Y %s %h"
	find . -type f | sort | xargs -r md5sum'

put_tools() {
	sbx-fs put -s "$id" "$BUILD/tests/rename" /tmp/rename
	sbx-fs put -s "$id" "$BUILD/tests/xattr" /tmp/xattr
}

# Replaces sandbox $id by a clone of it.
clone() {
	fc-snap save -s "$id" parent | sbx-ctl stop >/dev/null
	record=$(fc-snap restore --ttl 10m parent)
	id=$(field .id "$record")
}

# clone_with SCRIPT [OPTION...] gives a clone of a sandbox in which that has run.
clone_with() {
	boot
	put_tools
	inside "$@"
	clone
}

# renames HOW FROM TO RESULT [OPTION...]
renames() {
	run -0 inside "/tmp/rename $1 $2 $3" "${@:5}"
	[ "$output" = "$4" ]
}

look() { inside "cd $1; $LOOK" -u root; }

# bats test_tags=sample
@test "a directory from a snapshot is renamed with all that it holds, and stays so in the next clone" {
	clone_with 'mkdir -p src/a/b src/empty src/closed; cd src; echo one >f; echo two >a/b/g; echo three >closed/h; echo x >gone
		ln -s ../f a/soft; ln -s /nowhere dangling; chown 1000:1000 . a; chown 7:8 f a/b 2>/dev/null
		chmod 4755 f; chmod 3750 a/b; chmod 0 closed; find . ! -type l | xargs touch -d "2020-02-02 02:02"' -u root
	inside 'rm src/gone; mkdir src/a/new; echo four >src/a/new/i'
	before=$(look src)
	renames plain src lib ok
	[ "$(look lib)" = "$before" ]
	[ "$(inside 'ls -A')" = lib ]
	renames plain lib/a src ok
	before=$(look .)
	clone
	[ "$(look . | tail -n +2)" = "$(tail -n +2 <<<"$before")" ]
}

@test "every form of the call and of the path works, and so does sbx-fs mv" {
	clone_with 'for d in a b c d e f g h i j k l; do mkdir -p $d/sub; echo $d >$d/sub/name; done; mkdir into empty; ln -s /workspace here
		echo file >file'
	renames at a a2 ok
	renames plain b into/b ok
	renames plain /workspace/c/ /tmp/c/ ok
	renames plain here/d empty ok
	[ "$(inside 'cd e/sub && /tmp/rename plain ../../e ../../e2')" = ok ]
	sbx-fs mv -s "$id" f f2
	sbx-fs mv -s "$id" g/ into
	sbx-fs mv -s "$id" h /tmp/h
	[ "$(inside 'for d in a2 into/b /tmp/c empty e2 f2 into/g /tmp/h; do cat $d/sub/name; done' | xargs)" = 'a b c d e f g h' ]
	[ "$(inside 'ls -A' | xargs)" = 'a2 e2 empty f2 file here i into j k l' ]
	if offers 'rename flags'; then
		renames noreplace l l2 ok
		renames exchange i j ok
		renames exchange file k ok
		[ "$(inside 'cat i/sub/name j/sub/name file/sub/name k l2/sub/name' | xargs)" = 'j i k file l' ]
	else
		renames noreplace l l2 EINVAL
		renames exchange i j EINVAL
	fi
}

@test "a directory of the image is renamed, and one of the host's /usr for root" {
	boot
	put_tools
	before=$(look /bin)
	[ "$(inside '/tmp/rename plain /bin /moved && /tmp/rename plain /moved /bin' -u root | xargs)" = 'ok ok' ]
	[ "$(look /bin)" = "$before" ]
	[[ $EUID == 0 && -d /usr/share/base-files ]] && offers 'host image' || return 0
	boot -i host
	# Some hosts can show their /usr only read-only.
	inside 'mkdir /usr/new' -u root || return 0
	put_tools
	renames plain /usr/share/base-files /usr/share/moved ok -u root
	[ "$(inside 'test ! -e /usr/share/base-files && cat /usr/share/moved/*' | md5sum)" = "$(cat /usr/share/base-files/* | md5sum)" ]
	[ ! -e /usr/share/moved ]
}

@test "hard links in a renamed directory stay one file, and attributes stay" {
	clone_with 'mkdir -p /tmp/d/sub; cd /tmp/d; echo one >a; ln a b; ln a sub/c; echo other >x; ln x sub/y'
	# Not every provider has attributes, or saves them.
	inside 'for f in d/sub d/x; do /tmp/xattr /tmp/$f user.colour red; done; true'
	attributes='for f in sub x; do /tmp/xattr $f user.colour; echo; done'
	before=$(inside "cd /tmp/d; $attributes")
	renames plain /tmp/d /tmp/e ok
	[ "$(inside 'cd /tmp/e; echo two >>b; cat a sub/c; stat -c %h a' | xargs)" = 'one two one two 3' ]
	[ "$(inside "cd /tmp/e; $attributes")" = "$before" ]
}

@test "a rename that must fail says why, and changes nothing" {
	clone_with 'mkdir -p mine/sub full/sub; touch file mine/f'
	state='find /workspace /tmp/t | sort | xargs stat -c "%n %z"'
	inside 'mkdir /tmp/t'
	before=$(inside "$state")
	! offers 'rename flags' || renames noreplace mine full EEXIST
	renames plain mine full ENOTEMPTY
	renames plain mine file ENOTDIR
	renames plain mine mine/sub/in EINVAL
	renames plain mine missing/in ENOENT
	renames plain mine /dev/shm/mine EXDEV
	[ "$(inside "$state")" = "$before" ]
}

@test "an account moves up no directory that it may not rename" {
	boot
	need_separate_accounts
	put_tools
	inside 'cd /tmp; mkdir -m 755 t t/shut t/shut/d; mkdir -m 1777 t/sticky; mkdir -m 777 t/open t/sticky/d t/shut/any; mkdir -m 700 t/hidden t/open/d
		mkdir -m 777 t/hidden/in t/hidden/in/d t/open/any; for d in shut sticky open hidden/in; do echo secret >t/$d/d/f; done' -u root
	clone
	state='cd /tmp/t; find . | sort | xargs stat -c "%n %a %u %z"'
	before=$(inside "$state" -u root)
	renames plain /tmp/t/shut/d /tmp/t/shut/e EACCES
	renames plain /tmp/t/open/any /tmp/t/shut/e EACCES
	renames plain /tmp/t/sticky/d /tmp/t/sticky/e EPERM
	renames plain /tmp/t/hidden/in/d /tmp/t/hidden/in/e EACCES
	renames plain /tmp/t/open/d /workspace/d EACCES
	run -1 sbx-fs mv -s "$id" /tmp/t/shut/d /tmp/t/shut/e
	[ "$(inside "$state" -u root)" = "$before" ]
	# Within a directory that it can write, it may rename what it cannot read.
	renames plain /tmp/t/open/d /tmp/t/open/e ok
	run -1 inside 'cat /tmp/t/open/e/f'
	[ "$(inside 'stat -c "%a %u" /tmp/t/open/e; cat /tmp/t/open/e/f' -u root | xargs)" = '700 0 secret' ]
}

@test "a directory that the disk has no room to move up stays whole, and takes none" {
	! is_vm || skip 'a virtual machine copies nothing to rename'
	boot_limited --disk 32M
	[ "$(field .limits.disk "$record")" != null ]
	put_tools
	inside 'mkdir -p big/a big/b; for f in a/1 a/2 b/3 b/4; do yes $f | head -c 4000000 >big/$f; done'
	clone
	before=$(inside 'md5sum big/*/*')
	inside 'yes | head -c 18000000 >filler; sync'
	renames plain big moved ENOSPC
	[ "$(inside 'md5sum big/*/*')" = "$before" ]
	[ "$(inside 'ls -A' | xargs)" = 'big filler' ]
	inside 'yes | head -c 4000000 >more && rm filler more && sync'
	renames plain big moved ok
}

@test "a disk that runs out of inodes at any step of a rename leaves the tree whole" {
	[ "$SBX_PROVIDER" = ns ] || skip 'the steps are the same elsewhere, and filling the disk takes longer'
	boot_limited --disk 8M
	put_tools
	inside 'mkdir -p d/a d/b; touch d/1 d/2 d/a/3 d/a/4 d/b/5; ln d/1 d/b/6'
	clone
	run -0 --separate-stderr inside 'list() { (cd $1 && find . -type f -exec stat -c "%n %h" {} + | sort && find . | wc -l); }
		before=$(list d); mkdir fill; n=0
		while true >fill/$((n + 1)); do n=$((n + 1)); done
		until [ "$(/tmp/rename plain d e | tee -a /dev/shm/said)" = ok ]; do
			[ "$(list d)" = "$before" ] && [ "$(ls -A | xargs)" = "d fill" ] && rm fill/$n || exit 1
			n=$((n - 1))
		done
		[ "$(list e)" = "$before" ] && uniq /dev/shm/said'
	[ "$(xargs <<<"$output")" = 'ENOSPC ok' ]
}

WIDE='mkdir wide; cd wide; mkdir $(seq 60); for d in *; do (cd $d; : >a; : >b; : >c); done'

@test "a signal does not interrupt a rename that is under way" {
	printf '5.19\n%s\n' "$(uname -r)" | sort -CV || skip 'before Linux 5.19 it does'
	clone_with "$WIDE"
	renames signalled wide moved ok
	[ "$(inside 'find moved -type f | wc -l')" = 180 ]
}

@test "a snapshot that meets a rename has the whole tree, under one name or the other" {
	! is_vm || skip 'a virtual machine renames in one step'
	clone_with "$WIDE"
	inside 'mkfifo /dev/shm/go'
	sbx-exec -s "$id" -c 'read go </dev/shm/go; /tmp/rename plain wide moved' </dev/null >result 3>&- &
	inside 'echo >/dev/shm/go'
	fc-snap save -s "$id" during
	wait $!
	[ "$(cat result)" = ok ]
	id=$(fc-snap restore --ttl 10m during | jq -r .id)
	[ "$(inside 'find . | grep -cE "^\./(wide|moved)/[0-9]+/[abc]$"; find . | wc -l' | xargs)" = '180 242' ]
}
