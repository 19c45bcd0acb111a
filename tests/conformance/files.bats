#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	boot
}

describe() {
	(cd "$1" && find . -printf '%p %y %m %T@ %l\0' | sort -z && find . -type f -exec cksum {} + | sort)
}

@test "awkward names, modes, times and links survive put, ls and get" {
	mkdir -p tree/sub/empty
	for name in 'space ' $'new\nline' -dash $'\xff' é "$(printf 'n%.0s' {1..255})"; do echo "$name" >"tree/$name"; done
	head -c 3M /dev/urandom >tree/sub/big
	: >tree/zero
	ln tree/sub/big tree/hard
	ln -s ../nowhere tree/sub/dangling
	ln -s $'\xfe' tree/odd
	chmod 0600 tree/-dash
	chmod 0750 tree/sub
	chmod 0555 tree/sub/empty
	sbx-fs put -s "$id" tree .
	sbx-fs get -s "$id" tree back
	cmp <(describe tree) <(describe back)
	[ back/hard -ef back/sub/big ]

	run -0 sbx-fs ls -s "$id" tree
	field 'select(.name == "-dash") | [.type, .size, .mode] | @csv' | grep -qx '"file",6,"0600"'
	jq -es 'any(.name == "space ") and any(.name == "new\nline") and any(.name_b64 == "/w==")' <<<"$output"
	run -0 sbx-fs stat tree/sub/dangling <<<"$id"
	is '.entries | length == 1 and .[0].type == "symlink" and .[0].target == "../nowhere"'
}

@test "put and get place things as cp -a does" {
	mkdir src there
	echo a >src/a
	sbx-fs put -s "$id" src new
	sbx-fs put -s "$id" src new
	sbx-fs put -s "$id" src/. merged
	sbx-fs put -s "$id" src/. new/src
	sbx-fs put -s "$id" src/a made/on/the/way/
	sbx-fs put -s "$id" src/a renamed
	[ "$(inside 'find . -type f | sort | xargs')" = './made/on/the/way/a ./merged/a ./new/a ./new/src/a ./renamed' ]
	sbx-fs get -s "$id" merged there
	sbx-fs get -s "$id" merged/. there
	sbx-fs get -s "$id" /workspace/renamed there/b
	[ "$(find there -type f | sort | xargs)" = 'there/a there/b there/merged/a' ]
}

@test "{FIELD} in a host path expands per record" {
	inside 'echo result >out.xml'
	sbx-fs get out.xml 'results/{id}-{labels.n}.xml' <<<"{\"id\":\"$id\",\"labels\":{\"n\":1}}"
	[ "$(cat "results/$id-1.xml")" = result ]
	run -1 --separate-stderr sbx-fs get out.xml 'results/{job}' <<<"{\"id\":\"$id\",\"job\":\"../escaped\"}"
	is '.error.code == "invalid"'
	[ ! -e escaped ]
}

# bats test_tags=sample
@test "read and write carry exact bytes, and write keeps the mode" {
	head -c 5M /dev/urandom >in
	sbx-fs write -s "$id" --mode 750 dir/file <<<first
	sbx-fs write -s "$id" dir/file <in
	sbx-fs read -s "$id" dir/file | cmp - in
	[ "$(sbx-fs stat -s "$id" dir/file -o mode,size)" = 0750,5242880 ]
	run -0 bash -c 'sbx-fs write note | sbx-fs read note' <<<"{\"id\":\"$id\",\"content_b64\":\"/wA=\"}"
	is '.content_b64 == "/wA=" and .bytes == 2'
}

@test "mkdir, mv and rm work, and say why when they cannot" {
	sbx-fs mkdir -s "$id" a/b/c
	sbx-fs mkdir -s "$id" a/b
	sbx-fs write -s "$id" f <<<x
	sbx-fs mv -s "$id" f a/b
	sbx-fs mv -s "$id" a z
	[ "$(inside 'find . | sort | xargs')" = '. ./z ./z/b ./z/b/c ./z/b/f' ]
	for case in 'exists mkdir z/b/f' 'not_found rm nothing' 'not_found mv nothing x' 'invalid read z' \
		'invalid rm .' 'invalid rm /' 'not_found ls nothing' 'not_found get nothing x' 'not_found put nothing x'; do
		read -ra words <<<"$case"
		run -1 --separate-stderr sbx-fs "${words[@]:1}" <<<"$id"
		is ".error.code == \"${words[0]}\""
	done
	sbx-fs rm -s "$id" z
	[ -z "$(sbx-fs ls -s "$id")" ]
}

@test "no path leads out of --fs-root" {
	inside 'echo secret >/tmp/s; ln -s /tmp abs; ln -s ../tmp rel; ln -s /tmp/s file'
	for path in ../tmp/s /workspace/../tmp/s abs/s rel/s file /workspace/abs/s //workspace/file /tmp/../workspace/rel/s; do
		run -1 sbx-fs read -s "$id" "$path"
		[[ $output != *secret* ]]
		sbx-fs get -s "$id" "$path" got 2>/dev/null || true
		[ ! -e got ]
	done
	for path in ../tmp/s /workspace/../tmp/s abs/s rel/s /workspace/abs/s; do
		run -1 sbx-fs mv -s "$id" "$path" /tmp/moved
	done
	for path in ../tmp/s /workspace/../tmp/s abs/s rel/s file; do
		sbx-fs write -s "$id" "$path" <<<changed || true
		sbx-fs mv -s "$id" "$path" moved || true
		sbx-fs rm -s "$id" "$path" || true
	done
	[ "$(inside 'cat /tmp/s')" = secret ]
}

@test "nor does one that is swapped mid-call" {
	put_probe
	inside 'mkdir -p real /tmp/out/d in/d; echo inside >real/s; echo secret >/tmp/out/s; echo inside >in/s
		ln -s /tmp/out link; ln -s "$(printf "%0500d" 0 | sed "s,0,./,g")../s" in/d/up; cp -a in/d/up /tmp/out/d'
	inside './probe swap real link' --detach
	inside './probe swap in/d /tmp/out/d' --detach
	for path in real/s in/d/up; do
		yes "$id" | head -n "$(many 400 100)" | { sbx-fs read -j4 -o content "$path" 2>/dev/null || true; } >seen
		[ "$(sort -u seen)" = inside ]
	done
	[ "$(sbx-exec -s "$id" --list -o state | xargs)" = 'running running' ]
}

@test "nor does replacing --fs-root itself" {
	boot --fs-root /tmp/root
	inside 'cd /tmp; mv root old; mkdir other; echo secret >other/s; ln -s other root'
	run -1 sbx-fs read -s "$id" s
	[[ $output == *--fs-root* && $output != *secret* ]]
}

@test "an absolute path means that path in the sandbox" {
	echo text >in.txt
	sbx-fs put -s "$id" in.txt /tmp
	sbx-fs put -s "$id" in.txt /tmp/new/dir/
	sbx-fs write -s "$id" /tmp/made/on/the/way <<<written
	sbx-fs mkdir -s "$id" /tmp/a/b
	sbx-fs mv -s "$id" /tmp/in.txt /tmp/a/b
	[ "$(inside 'cat /tmp/a/b/in.txt /tmp/new/dir/in.txt /tmp/made/on/the/way | xargs')" = 'text text written' ]
	[ "$(sbx-fs read -s "$id" /etc/hostname)" = "$id" ]
	[ "$(sbx-fs ls -s "$id" -o name /tmp/a)" = b ]
	[ "$(sbx-fs stat -s "$id" -o mode /tmp)" = 1777 ]
	sbx-fs get -s "$id" /tmp/a out
	cmp in.txt out/b/in.txt
	sbx-fs get -s "$id" /proc/version version
	[ "$(cat version)" = "$(inside 'cat /proc/version')" ]
	sbx-fs watch -s "$id" --count 1 --ready-fd 8 -o event,name /tmp/a 8>&1 >events |
		{ read -r && sbx-fs rm -s "$id" /tmp/a/b; }
	[ "$(cat events)" = remove,b ]
	inside 'test ! -e /tmp/a/b && test -z "$(ls -A)"'

	# A link from outside is a file of its own, and a name that merely starts alike is outside.
	inside 'touch kept; ln -s /workspace /tmp/link'
	sbx-fs rm -s "$id" /tmp/link
	sbx-fs write -s "$id" -u root /workspace2/f <<<x
	run -1 --separate-stderr sbx-fs write /workspace/../tmp/f <<<"{\"id\":\"$id\",\"content\":\"x\"}"
	is '.error.code == "denied"'
	[ "$(inside 'ls -A; ls /workspace2')" = $'kept\nf' ]
}

@test "mv crosses the edge of the working directory, but through no link" {
	inside 'mkdir d /tmp/d; echo x >d/f; ln -s d link'
	sbx-fs mv -s "$id" d/f /tmp/d
	[ "$(inside 'cat /tmp/d/f; ls d')" = x ]
	for to in link link/g; do run -1 sbx-fs mv -s "$id" /tmp/d/f $to; done
	sbx-fs mv -s "$id" /tmp/d/f /workspace/d/g
	[ "$(inside 'cat link/g; ls /tmp/d')" = x ]
}

@test "with --fs-root, an absolute path outside it is refused" {
	boot --fs-root /tmp/root
	inside 'echo secret >/tmp/s; echo mine >f; ln -s root /tmp/alias'
	touch in
	for call in 'read /tmp/s' 'get /tmp/s got' 'ls /tmp' 'stat /tmp/s' 'watch /tmp' 'put in /tmp' 'write /tmp/s' \
		'mkdir /tmp/rootless' 'rm /tmp/s' 'mv /tmp/s s' 'mv f /tmp/f' 'read /tmp/root/../s' 'ls /'; do
		read -ra words <<<"$call"
		run -1 --separate-stderr sbx-fs "${words[@]}" <<<"{\"id\":\"$id\",\"content\":\"x\"}"
		is '.error.code == "denied" and (.error.message | contains("/tmp/root"))'
	done
	[ ! -e got ]
	[ "$(inside 'cat /tmp/s; ls /tmp; ls' | xargs)" = 'secret alias root s f' ]
	for path in /tmp/root/f /tmp//./root/f /tmp/alias/f; do [ "$(sbx-fs read -s "$id" $path)" = mine ]; done
}

@test "sbx-run and sbx-batch take absolute paths too" {
	echo text >in.txt
	# shellcheck disable=SC2046 # one option or none
	sbx-run $(shortcut) --put in.txt:/tmp --get /tmp/out:run -- cp /tmp/in.txt /tmp/out </dev/null
	# shellcheck disable=SC2046
	sbx-batch $(shortcut) --put in.txt:/tmp --get /tmp/out:batch -c 'cp /tmp/in.txt /tmp/out' <<<'{}'
	[ "$(cat run batch)" = $'text\ntext' ]
}

@test "write keeps a file's mode and links" {
	inside 'mkdir d; echo a longer text >d/one; ln d/one two; echo old >d/real; ln -s d/real link; chmod 4750 d/real; chmod 640 two'
	for text in short 'much longer than it has ever been'; do
		sbx-fs write -s "$id" two <<<"$text"
		[ "$(inside 'cat d/one; stat -c "%a %h" two')" = "$text"$'\n640 2' ]
	done
	sbx-fs write -s "$id" --mode 600 two </dev/null
	sbx-fs write -s "$id" link <<<new
	[ "$(inside 'stat -c "%a %s" d/one d/real; readlink link; ls -A . d' | xargs)" = '600 0 4750 4 d/real .: d link two d: one real' ]
}

@test "write through a link that leads nowhere makes its target, within the root" {
	inside 'mkdir d e; ln -s ../e/next d/link; ln -s new e/next; ln -s ../../up d/up; ln -s /tmp/out out; ln -s loop loop'
	sbx-fs write -s "$id" d/link <<<one
	sbx-fs write -s "$id" d/up <<<two
	[ "$(inside 'cat e/new up; readlink d/link; readlink e/next' | xargs)" = 'one two ../e/next new' ]
	for link in out loop; do run -1 sbx-fs write -s "$id" $link <<<x; done
	inside 'test ! -e /tmp/out && test ! -e tmp && test ! -e /up && test -L out && test -L loop'
}

@test "write keeps the owner of another account's file" {
	need_separate_accounts
	inside 'mkdir d; echo old >d/real; ln -s d/real link; chmod 4750 d/real'
	sbx-fs write -s "$id" -u root link <<<by-root
	[ "$(inside 'stat -c %U:%G:%a d/real; cat link' | xargs)" = 'user:user:4750 by-root' ]
	inside 'mkdir closed; touch theirs closed/open; chmod 666 theirs closed/open' -u root
	for file in theirs closed/open; do
		sbx-fs write -s "$id" $file <<<by-user
		run -1 sbx-fs write -s "$id" --mode 600 $file <<<lost
		[ "$(inside "stat -c %U:%a $file; cat $file" | xargs)" = 'root:666 by-user' ]
	done
	run -1 sbx-fs write -s "$id" closed/open < <(head -c 33M /dev/zero)
	[[ $output == *'at most 32 MiB'* ]]
	[ "$(inside 'cat closed/open')" = by-user ]
}

@test "write keeps a file's extended attributes" {
	sbx-fs write -s "$id" f <<<old
	sbx-fs put -s "$id" "$BUILD/tests/xattr" xattr
	inside './xattr f user.note kept' || skip "the files of $SBX_PROVIDER have no attributes"
	sbx-fs write -s "$id" f <<<new
	[ "$(inside './xattr f user.note; echo; cat f')" = $'kept\nnew' ]
}

@test "--fs-root / reaches everything" {
	boot --fs-root /
	sbx-fs write -s "$id" /tmp/x <<<y
	[ "$(inside 'pwd; cat /tmp/x')" = $'/\ny' ]
}

@test "files are made and read as the chosen user" {
	need_separate_accounts
	sbx-fs write -s "$id" -u root --mode 600 private <<<secret
	sbx-fs write -s "$id" mine <<<x
	[ "$(inside 'stat -c %U private mine | xargs')" = 'root user' ]
	run -1 --separate-stderr sbx-fs read private <<<"$id"
	is '.error.code == "denied" and .content == null'
	run -1 sbx-fs write -s "$id" private <<<changed
	[ "$(sbx-fs read -s "$id" -u root private)" = secret ]
}

@test "setuid and setgid bits cross in neither direction" {
	touch in
	chmod 6755 in
	sbx-fs put -s "$id" -u root in in
	[ "$(inside 'stat -c %a in; touch out; chmod 6755 out')" = 755 ]
	sbx-fs get -s "$id" out out
	[ "$(stat -c %a out)" = 755 ]
}

@test "get leaves out links that point outside, and special files" {
	inside 'mkdir -p d/sub; cd d; touch f; ln -s ../f sub/good; ln -s /etc/passwd abs; ln -s ../../x sub/up; mkfifo pipe'
	run -0 --separate-stderr sbx-fs get d out <<<"$id"
	is '.skipped | sort == ["out/abs", "out/pipe", "out/sub/up"]'
	[ "$(find out | sort | xargs)" = 'out out/f out/sub out/sub/good' ]
}

@test "get writes through no link, and leaves the destination's own mode" {
	mkdir -m 700 dest outside
	echo kept >outside/f
	ln -s ../outside/f dest/f
	ln -s ../outside dest/d
	inside 'mkdir -p one two/d; echo evil >one/f; echo evil >two/d/f; chmod 777 one'
	sbx-fs get -s "$id" one/. dest
	run -1 sbx-fs get -s "$id" two/. dest
	[ "$(cat outside/f dest/f | xargs)" = 'kept evil' ]
	[ "$(stat -c %a dest)" = 700 ]
}

@test "--max-size refuses, and leaves nothing" {
	inside 'mkdir d; seq 100000 >d/f; truncate -s 20G huge'
	run -1 --separate-stderr sbx-fs get --max-size 10K d out <<<"$id"
	is '.error.code == "limit"'
	run -1 --separate-stderr sbx-fs read -s "$id" --max-size 10K d/f
	[ -z "$output" ]
	run -1 sbx-fs get -s "$id" huge out
	[ -z "$(find . -name 'out' -o -name '.sbx*')" ]
}

@test "holes stay holes" {
	needs 'sparse get'
	truncate -s 1G empty
	truncate -s 500M sparse
	echo middle >>sparse
	truncate -s 1G sparse
	for file in empty sparse; do
		sbx-fs put -s "$id" $file .
		sbx-fs get -s "$id" $file back
		[ "$(stat -c %s back)" = 1073741824 ]
		[ "$(du -k back | cut -f1)" -lt 1024 ]
	done
	[ "$(tail -c +524288001 back | head -c 6)" = middle ]
}

@test "read refuses a FIFO rather than wait on it" {
	inside 'mkfifo pipe'
	run -1 sbx-fs read -s "$id" pipe
	[[ $output == *'not a regular file'* ]]
}

@test "a write that is cut off leaves the old file" {
	sbx-fs write -s "$id" f <<<old
	mkfifo feed
	exec 7<>feed
	sbx-fs write -s "$id" f <feed 3>&- &
	echo new >&7
	eventually inside 'grep -qs new .sbx*'
	[ "$(inside 'cat f')" = old ]
	kill -KILL $!
	eventually inside 'test "$(ls -A)" = f'
	[ "$(inside 'cat f')" = old ]
}

@test "put onto a full disk is an error, and leaves no part" {
	boot_limited --disk 16M
	mkdir tree
	echo small >tree/small
	head -c 32M /dev/urandom >tree/big
	sbx-fs write -s "$id" big <<<old
	for source in tree/big tree; do
		run -1 --separate-stderr sbx-fs put $source . <<<"$id"
		is '.error.code == "limit" and (.error.message | test("No space"))'
	done
	run -1 sbx-fs write -s "$id" big <tree/big
	[ "$(inside 'ls -A; cat big')" = $'big\nold' ]

	# There is room for the draft, but not for the file as well.
	inside 'ln big other'
	run -1 sbx-fs write -s "$id" big < <(head -c 10M tree/big)
	[[ $output == *'No space'* ]]
	[ "$(inside 'ls -A; cat other' | xargs)" = 'big other old' ]
}

@test "a tree that is too deep is refused whole" {
	inside 'mkdir -p "deep/$(seq -s / 300)"'
	run -1 --separate-stderr sbx-fs get deep out <<<"$id"
	is '.error.code == "limit"'
	[ -z "$(find . -name 'out' -o -name '.sbx*')" ]
	sbx-fs rm -s "$id" deep
	inside 'test ! -e deep'
}

@test "watch reports changes, also in new directories" {
	mkfifo ready
	sbx-fs watch -s "$id" -r --ready-fd 8 -o event,name . 8>ready >events 3>&- &
	read -r <ready
	inside 'mkdir d; touch d/f'
	eventually grep -qx create,d/f events
	inside 'echo x >>d/f; chmod 600 d/f; mv d/f d/g; rm d/g; mv d /tmp/d; touch /tmp/d/outside last'
	eventually grep -qx create,last events
	kill $!
	cat events
	[ "$(grep -v '^chmod' events | awk '$0 != "create,d/f" || !seen++' | xargs)" = 'create,d create,d/f write,d/f rename,d/f create,d/g remove,d/g rename,d create,last' ]
	grep -qx chmod,d/f events
	run -0 sbx-fs watch --timeout 100ms . <<<"$id"
	is '.events == []'
}

@test "a slow transfer shows progress on a terminal, and only there" {
	# The input lasts until progress has been seen and a key is typed.
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" 'wait: MiB' 'type:\n' -- bash -c \
		"until read -rt 0.05; do echo a; done | sbx-fs write -s $id f"
	[[ $output == *'sbx-fs: 0.0 MiB'* ]]
	run -0 sh -c "{ echo a; sleep 0.8; echo b; } | sbx-fs write -s $id f"
	[ -z "$output" ]
}

@test "one get cannot plant a link for the next to write through" {
	mkdir hooks
	echo kept >Makefile
	inside 'mkdir out; ln -s ../Makefile out/report; ln -s hooks res; echo evil >report'
	for pair in 'out .' 'report out/report' 'res .' 'report res/'; do
		# shellcheck disable=SC2086 # two words
		sbx-fs get -s "$id" $pair
	done
	[ "$(cat Makefile)" = kept ]
	[ -z "$(ls hooks)" ]
}

@test "what has been read does not change afterwards" {
	inside 'yes A | head -c 50000 >f'
	{ sbx-fs read -s "$id" f && inside 'yes B | head -c 50000 | dd of=f conv=notrunc 2>/dev/null' && touch changed; } |
		{ eventually test -e changed && cat >seen; }
	yes A | head -c 50000 | cmp - seen
}

@test "--max-size counts directories too" {
	inside 'mkdir d; cd d; mkdir $(seq 1000)'
	run -1 --separate-stderr sbx-fs get --max-size 1M d out <<<"$id"
	is '.error.code == "limit"'
	[ ! -e out ]
}
