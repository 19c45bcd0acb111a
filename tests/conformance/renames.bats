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

@test "under a storm of signals, a rename either happens or changes nothing" {
	! is_vm && offers 'held renames' || skip "the workload's signals do not reach a supervisor there"
	boot
	put_tools
	inside 'for n in 1 2 3; do echo $n >a$n; /tmp/rename storm a$n b$n >/dev/null || touch failed & done; wait'
	[ "$(inside 'ls; cat a?' | xargs)" = 'a1 a2 a3 1 2 3' ]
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

# as_on_host SETUP SCRIPT runs the second in a clone of a sandbox that ran the first, and both on the host.
as_on_host() {
	mkdir host
	expected=$(cd host && sh -c "$1" && RENAME=$BUILD/tests/rename timeout 60 sh -c "$2" 2>&1 3>&- 4>&-)
	clone_with "$1"
	run -0 inside "RENAME=/tmp/rename; exec 2>&1; $2" --timeout 60
	diff <(echo "$expected") - <<<"$output"
}

@test "processes inside a renamed directory stay in it, as on the host" {
	needs 'held renames'
	as_on_host 'mkdir -p src/a/b src/gone "src/odd (deleted)"; echo one >src/f; echo two >src/a/b/g' '
		top=$PWD; mkfifo go1 go2 go3 go4 go1.in go2.in go3.in go4.in
		sit() { cd "$1"; echo >$top/$2.in; read x <$top/$2; touch by-$2 2>/dev/null; echo $2 $? $(ls 2>/dev/null); }
		sit src/a/b go1 & waiting=$!; read x <go1.in
		sit "src/odd (deleted)" go2 & odd=$!; read x <go2.in
		sit src/a go3 & stopped=$!; read x <go3.in
		sit src/gone go4 & lost=$!; read x <go4.in; rmdir src/gone; mkdir src/gone
		kill -STOP $stopped; until grep -q "^State:.T" /proc/$stopped/status; do sleep 0.1; done
		cd src; sleep 60 & sleeper=$!
		mv ../src ../lib; ls; touch x; basename "$(readlink /proc/self/cwd)"; basename "$(readlink /proc/$sleeper/cwd)"
		kill $sleeper; wait $sleeper 2>/dev/null; echo $?
		until grep -q "^State:.T" /proc/$stopped/status; do sleep 0.1; done; kill -CONT $stopped
		echo >../go1; wait $waiting; echo >../go2; wait $odd; echo >../go3; wait $stopped; echo >../go4; wait $lost
		find ../lib | LC_ALL=C sort'
	[[ $output == *'go1 0 by-go1 g'*'../lib/x' ]]
}

@test "open directories and every thread follow a rename, as on the host" {
	needs 'held renames'
	as_on_host 'mkdir -p src/sub; cd src/sub; seq 2000 | xargs touch' '$RENAME held src lib; ls -d lib/sub/made'
	[[ $output == 'found read missed=0 ended=1 blocked=0 path=0,1,1 plain=0,0 leaked=0'* ]]
}

@test "a process in a renamed directory is not made to run code that it has put over its vDSO" {
	needs 'held renames'
	[ "$(uname -m)" = x86_64 ] || skip 'the code is for x86-64'
	clone_with 'mkdir src; touch src/f'
	run -0 inside '/tmp/rename foreign src lib'
	[ "$output" != sealed ] || skip 'this kernel lets no process replace its vDSO'
	[ "$output $(inside 'ls lib')" = 'ok f' ]
}

@test "processes that rename the directories that each other are in all get through" {
	needs 'held renames'
	as_on_host 'for d in 1 2 3 4 5 6; do mkdir -p $d/sub; (cd $d/sub; touch $(seq 50)); done' '
		top=$PWD
		for d in 1 2 3 4 5 6; do
			(cd $((d % 6 + 1))/sub; touch $top/in$d; until [ -e $top/go ]; do sleep 0.01; done
			$RENAME plain $top/$d $top/moved$d; until [ ! -e $top/$((d % 6 + 1)) ]; do sleep 0.01; done; ls | wc -l) >said$d &
			until [ -e in$d ]; do sleep 0.01; done
		done
		touch go; wait; cat said*'
}

@test "a process stays in a directory that sbx-fs renames, also over a snapshot" {
	needs 'held renames'
	clone_with 'mkdir -p src/sub; touch src/sub/f'
	inside 'mkfifo /dev/shm/ready /dev/shm/go'
	sbx-exec -s "$id" -c 'cd src/sub; echo >/dev/shm/ready; read x </dev/shm/go; readlink /proc/self/cwd; ls' </dev/null >result 3>&- &
	inside 'read x </dev/shm/ready'
	sbx-fs mv -s "$id" src lib
	fc-snap save -s "$id" after
	inside 'echo >/dev/shm/go'
	wait $!
	[ "$(xargs <result)" = '/workspace/lib/sub f' ]
}

@test "a process is led into no directory that it may not open" {
	! is_vm || skip 'a virtual machine leads no process anywhere'
	needs 'held renames'
	clone_with 'mkdir -p src/sub; touch src/sub/f'
	run -0 inside 'cd src/sub; chmod 0 ..; /tmp/rename plain /workspace/src /workspace/lib; ls 2>/dev/null
		chmod 700 /workspace/lib; ls /workspace/lib'
	[ "$(xargs <<<"$output")" = 'ok sub' ]
	[ "$(inside 'ls lib/sub')" = f ]
}

@test "a directory is renamed with the mounts in it" {
	needs 'moved mounts'
	mkdir tree && echo host >tree/f
	sbx-volume create carried --size 16M
	boot
	put_tools
	inside 'mkdir -p top/a/rw/deep top/ro; echo covered >top/a/rw/deep/old; echo plain >top/a/f'
	sbx-image commit -s "$id" covered
	sbx-ctl stop -s "$id"
	boot -i covered --mount tree:/workspace/top/a/rw --mount tree:/workspace/top/ro:ro --volume carried:/workspace/top/a/volume
	inside 'echo changed >>top/a/rw/f; echo kept >top/a/volume/v'
	if ! is_vm && inside 'grep -q "/top/ro .* overlay " /proc/self/mountinfo'; then
		# Without FUSE a read-only mount is a view of a copy, which must not be left bare.
		renames plain top moved EXDEV
		inside 'mkdir moved'
		renames plain top/a moved/a ok
		run ! inside 'touch top/ro/new' -u root
	else
		sbx-fs mv -s "$id" top/a top/b
		renames plain top/b top/a ok
		renames plain top moved ok
		[ "$(inside 'ls -A . moved; cat moved/ro/f' | xargs)" = '.: moved moved: a ro host' ]
		run ! inside 'touch moved/ro/new' -u root
	fi
	[ "$(inside 'cd moved/a; ls -A; cat f rw/f volume/v; ls rw; echo more >>volume/v' | xargs)" = 'f rw volume plain host changed kept f' ]
	[ "$(cat tree/*)" = host ]
	sbx-ctl stop -s "$id"
	[ "$(sbx-run --volume carried:/v -c 'cat /v/v' </dev/null | xargs)" = 'kept more' ]
	sbx-volume remove carried
	sbx-image remove covered
}
