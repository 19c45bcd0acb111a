#!/usr/bin/env bats
# "diff" and "apply" for a tree that was put or mounted.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2028,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null GIT_CEILING_DIRECTORIES=$BATS_RUN_TMPDIR
	umask 022
	boot
	mkdir -p t/{dir,gone/deep}
	for name in same edited resized touched run became-link dir/file gone/deep/x; do echo one >"t/$name"; done
	ln -s same t/link
	ln -s /etc/passwd t/outside
}

changes() { sbx-fs diff -s "$id" -o change,path "$@" | paste -sd ' '; }

# Each path with its type, its mode and its bytes or target.
state_of() (
	cd "$1" || return
	find . -mindepth 1 -printf '%p %y %m %l\n' | LC_ALL=C sort
	find . -type f -exec cksum {} + | LC_ALL=C sort
)

# Only what a patch can hold.
files_of() (
	cd "$1" || return
	find . \( -type f -perm -100 -printf '%p runs\n' \) -o \( ! -type d -printf '%p %y %l\n' \) | LC_ALL=C sort
	find . -type f -exec cksum {} + | LC_ALL=C sort
)

edit_everything() {
	inside 'cd t; cp -p edited /tmp/was; echo two >edited; touch -r /tmp/was edited; echo more >>resized; touch touched
		chmod 755 run; ln -sf same became-link; ln -sfn dir link; rm -r gone; mkdir new; echo x >new/file
		cp same /tmp/same; mv /tmp/same same'
}

@test "diff lists each kind of change, and nothing that was only touched" {
	sbx-fs put -s "$id" t .
	[ -z "$(sbx-fs diff -s "$id" t)" ]
	edit_everything
	diff - <(sbx-fs diff -s "$id" -o path,change,before,after t) <<-EOF
		became-link,modified,file,symlink
		edited,modified,file,file
		gone,deleted,dir,
		gone/deep,deleted,dir,
		gone/deep/x,deleted,file,
		link,modified,symlink,symlink
		new,added,,dir
		new/file,added,,file
		resized,modified,file,file
		run,mode,file,file
	EOF
	run -0 sbx-fs diff --patch /workspace/t/ <<<"$id"
	is '(.changes | length) == 10 and .changes[9].mode == "0755" and (.patch | contains("\n+two\n"))'
	[ "$(changes t/new)" = added,file ]
	run -1 --separate-stderr sbx-fs diff . <<<"$id"
	is '.error.code == "not_found" and (.error.message | contains("/workspace/t"))'
}

@test "a mount has the same changes as a put, without those of a mount within it" {
	sbx-fs put -s "$id" t .
	edit_everything
	inside 'mv t/dir t/moved'
	expected=$(changes t)
	mkdir inner
	boot --mount t:/workspace/t --mount inner:/workspace/t/inner
	[ -z "$(changes t)" ]
	edit_everything
	inside 'mv t/dir t/moved; touch t/inner/new'
	[ "$(changes t)" = "$expected" ]
	[ "$(changes t/inner) $(changes t/moved)" = 'added,new added,file' ]
}

@test "a directory that takes another's place is compared by its bytes" {
	mkdir -p t/v{1,2}/sub
	for v in 1 2; do echo "$v" | tee "t/v$v/file" >"t/v$v/sub/file"; done
	touch -d @1600000000 t/v?/{,sub/}file
	boot --mount t:/workspace/t
	inside 'cd t; rm -r v1; mv v2 v1'
	[ "$(changes t/v1)" = 'modified,file modified,sub/file' ]
}

@test "once a mount's mirror has died, diff fails unless the sandbox still knows the whole answer" {
	for script in true 'ls t; echo new >t/dir/new' 'ls -R t; echo two >t/edited; rm t/dir/file'; do
		boot --mount t:/workspace/t
		mirror=$(pgrep -x sbx-mirror -P "$(keeper_pid "$id")") || skip 'a mount is a copy here'
		inside "$script"
		kill -9 "$mirror"
		run --separate-stderr sbx-fs diff t <<<"$id"
		if [[ $status == 0 && $script == 'ls -R'* ]]; then
			is '[.changes[].path] == ["dir/file", "edited"]'
		else
			is '.changes == null and (.error.message | contains("sbx-mirror"))'
		fi
	done
}

@test "apply makes the changes, unless the host has changed one of the paths" {
	sbx-fs put -s "$id" t .
	edit_everything
	state_of t >before
	sbx-fs apply -s "$id" --dry-run t t >/dev/null
	state_of t | diff before -
	echo mine >t/edited
	state_of t >before
	run -1 --separate-stderr sbx-fs apply t t <<<"$id"
	is '.error.code == "conflict" and [.changes[] | select(.outcome == "conflict").path] == ["edited"]'
	state_of t | diff before -
	sbx-fs apply -s "$id" --exclude edited t t >/dev/null
	[ "$(cat t/edited t/new/file t/resized | xargs) $(readlink t/outside)" = 'mine x one more /etc/passwd' ]
	[[ ! -e t/gone && -x t/run ]]
	# What is left out now is not taken back.
	sbx-fs apply -s "$id" --exclude edited --exclude new t t >/dev/null
	[ -e t/new/file ]
	inside 'echo two >t/dir/file'
	sbx-fs apply -s "$id" t/dir t/dir >/dev/null
	inside 'echo three >t/dir/file'
	sbx-fs apply -s "$id" t/dir t/dir >/dev/null
	[ "$(cat t/dir/file)" = three ]
}

@test "after random edits, apply makes the trees equal, and so does git apply" {
	RANDOM=${SBX_TEST_SEED:-1}
	names=(a b a.b 'a b' $'n\nl' é $'\xff' '"q' -x "\\")
	pick() {
		path=.
		for ((d = RANDOM % 3; d >= 0; d--)); do path+=/${names[RANDOM % (d > 0 ? 3 : ${#names[@]})]}; done
		path="'$path'"
	}
	edits() {
		for ((i = 0; i < $1; i++)); do
			pick && other=$path && pick
			case $((RANDOM % 12)) in
			0 | 1) echo "mkdir -p $path" ;;
			2 | 3) echo "seq $((RANDOM % 5)) $((RANDOM % 30)) >$path" ;;
			4) echo "[ -L $path ] || printf 'x\\r\\ny$((RANDOM % 2))' >>$path" ;;
			5) echo "printf '\\0\\377$RANDOM' >$path" ;;
			6) echo "rm -rf $path" ;;
			7) echo "mv -T $other $path" ;;
			8) echo "rm -rf $path; ln -s b$((RANDOM % 2)) $path" ;;
			9) echo "chmod 7$((RANDOM % 2 * 5))0 $path" ;;
			10) echo "touch -c $path" ;;
			11) echo "rm -rf $path; echo >$path" ;;
			esac
		done
		echo true
	}
	for ((round = 0; round < (${#SBX_TEST_ALL_ROUNDS} ? 40 : 4); round++)); do
		mkdir -p "r$round"/{a/b,b/a}
		edits 80 >first
		edits 40 >second
		(cd "r$round" && sh ../first 2>/dev/null)
		cp -a "r$round" "patched$round"
		# A patch cannot remove an empty directory that is in its way.
		find "patched$round" -mindepth 1 -type d -empty -delete
		if ((round % 2 == 0)); then
			sbx-fs put -s "$id" "r$round" .
		else
			sbx-ctl stop -s "$id"
			boot --mount "r$round:/workspace/r$round"
		fi
		sbx-exec -s "$id" -c "cd r$round && sh 2>/dev/null" <second
		sbx-fs diff -s "$id" --patch "r$round" >changes.patch
		sbx-fs get -s "$id" "r$round" "theirs$round"
		git -C "patched$round" apply --allow-empty --whitespace=nowarn ../changes.patch
		diff <(files_of "theirs$round") <(files_of "patched$round")
		sbx-fs apply -s "$id" "r$round" "r$round" >/dev/null
		diff <(state_of "theirs$round") <(state_of "r$round")
	done
}

@test "saved changes outlast the sandbox and the source" {
	head -c 5000000 /dev/urandom >t/large
	sbx-fs put -s "$id" t .
	edit_everything
	inside 'echo short >t/large'
	sbx-fs diff -s "$id" --save saved t >listed
	sbx-fs diff -s "$id" --patch t >changes.patch
	inside 'echo later >t/edited'
	sbx-ctl stop -s "$id"
	cp -a t copy
	rm -r t
	sbx-fs diff --from saved | diff listed -
	sbx-fs diff --from saved --patch | cmp changes.patch -
	head -c -1 saved >short
	run -1 --separate-stderr sbx-fs apply --json --from short copy
	is '.error.code == "corrupt"'
	[ "$(cat copy/edited)" = one ]
	sbx-fs apply --from saved copy >/dev/null
	[ "$(cat copy/edited copy/large | xargs)" = 'two short' ]
}

@test "a large file is judged rightly when its source is gone or was touched" {
	head -c 5000000 /dev/urandom >t/large
	ln t/large t/twin
	cp t/large t/other
	sbx-fs put -s "$id" t .
	inside 'touch t/large; printf 12345678 | dd of=t/other conv=notrunc 2>/dev/null'
	mv t away
	[ "$(changes t)" = modified,other ]
	cp -R away t
	sbx-fs apply -s "$id" t t >/dev/null
	[ "$(head -c 8 t/other)" = 12345678 ]
}

@test "new paths that the put's rules ignore are no changes" {
	git init -q t
	printf '*.o\nbuild/\n' >t/.gitignore
	echo secret >t/.env
	sbx-fs put -s "$id" --gitignore --exclude .env t .
	inside 'cd t; mkdir -p build objs venv/lib; echo "*" >venv/.gitignore; echo "*.log" >>.gitignore
		touch .env a.o a.log a.c build/x objs/b.o venv/lib/x; chmod 0 build/x; echo x >.git/config'
	[ "$(changes t)" = 'modified,.gitignore added,a.c' ]
	sbx-fs put -s "$id" t/. plain
	inside 'touch plain/a.o plain/a.c; echo two >plain/edited'
	[ "$(changes plain)" = 'added,a.c added,a.o modified,edited' ]
	[ "$(changes --gitignore plain)" = 'added,a.c modified,edited' ]
}

@test "what git would run hooks from is no change" {
	sbx-fs put -s "$id" t .
	inside 'cd t; mkdir -p .GiT/hooks bare/objects bare/refs dir/objects dir/refs; echo two >dir/file
		touch .GiT/hooks/x git~1 bare/HEAD bare/config dir/HEAD; mkfifo fifo'
	run -0 --separate-stderr sbx-fs diff t <<<"$id"
	is '[.changes[].path] == ["dir/file"] and .skipped == ["bare", "dir/HEAD", "dir/objects", "dir/refs", "fifo"]'
}

@test "a file that cannot be read is reported or refused, and never taken for deleted" {
	sbx-fs put -s "$id" t .
	inside 'echo two >t/edited; echo two >t/dir/file; chmod 0 t/edited t/dir'
	[ "$(changes t)" = 'mode,dir modified,dir/file modified,edited' ]
	need_separate_accounts
	state_of t >before
	run -1 --separate-stderr sbx-fs apply -u user t t <<<"$id"
	is '.error.code == "denied" and (.error.message | startswith("dir "))'
	run -1 --separate-stderr sbx-fs apply -u user --exclude dir t t <<<"$id"
	is '.error.code == "denied" and (.error.message | startswith("edited "))'
	state_of t | diff before -
}

@test "a file that is being replaced is never taken for deleted" {
	sbx-fs put -s "$id" t .
	inside 'cd t; echo two >edited; (for i in $(seq 3000); do [ -e /tmp/end ] && break; echo "$i" >tmp$i; mv tmp$i edited; done) >/dev/null 2>&1 &'
	for _ in 1 2 3 4 5; do
		sbx-fs diff -s "$id" --save saved -o change,path t >listed
		[ "$(grep -v '^added,tmp' listed)" = modified,edited ]
	done
	inside 'touch /tmp/end'
}

@test "changes count from the latest put, and not what was there before" {
	inside 'mkdir -p t/old t/kept; touch t/old/file t/kept/file; chmod 700 t/kept'
	sbx-fs put -s "$id" t .
	inside 'echo two >t/edited; touch t/old/new'
	[ "$(changes t)" = 'modified,edited added,old added,old/new' ]
	echo three >t/same
	sbx-fs put -s "$id" t/. t
	[ -z "$(changes t)" ]
	[ "$(find "$SBX_HOME/sandboxes/$id/baselines" -name about | wc -l)" = 1 ]
	sbx-fs put -s "$id" --no-baseline t/. other
	run -1 --separate-stderr sbx-fs diff other <<<"$id"
	is '.error.code == "not_found"'
}

@test "a put succeeds where no baseline can be stored" {
	touch "$SBX_HOME/sandboxes/$id/baselines"
	sbx-fs put -s "$id" t .
	[ "$(inside 'cat t/same')" = one ]
	rm "$SBX_HOME/sandboxes/$id/baselines"
	sbx-fs put -s "$id" t .
	head -c 3000000 /dev/urandom >t/large
	(ulimit -f 1024 && sbx-fs put -s "$id" t .)
	run -1 --separate-stderr sbx-fs diff t <<<"$id"
	is '.error.message | test("no baseline was kept.*too large")'
}

@test "diff stops at --max-size, and escapes what a terminal would obey" {
	sbx-fs put -s "$id" t .
	inside 'seq 10000 >t/big; printf "\033[2Jx\n" >"t/$(printf "\033[1m")"'
	run -1 --separate-stderr sbx-fs diff --save saved --max-size 10K t <<<"$id"
	is '.error.code == "limit"'
	[ ! -e saved ]
	for option in '' --patch; do
		script -qec "sbx-fs diff -s $id $option t" /dev/null </dev/null >shown
		grep -qE 'x1b\[(1m|2J)' shown
		not grep -qE $'\033\\[(1m|2J)' shown
	done
}

@test "single files of stored changes can be read and amended" {
	mkdir stored other
	echo old | tee stored/{back,mode,new,stays} other/{back,mode,unknown} >/dev/null
	echo amended >other/new
	sbx-fs put -s "$id" stored .
	inside 'cd stored; echo inside | tee back mode new stays; chmod +x mode'
	sbx-fs diff -s "$id" --save saved stored
	[ "$(sbx-fs diff --from saved --amend other --save saved -o change,path | xargs)" = 'mode,mode modified,new modified,stays' ]
	rm -r other
	[ "$(sbx-fs read --from saved new)" = amended ]
	run -1 sbx-fs read --from saved back
	run -2 sbx-fs diff -s "$id" --amend stored stored
	sbx-fs apply --from saved stored
	[[ $(cat stored/* | xargs) == 'old old amended inside' && -x stored/mode ]]
}
