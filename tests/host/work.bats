#!/usr/bin/env bats
# sbx-work: what goes in, what comes back, and that no work is lost.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # quoted code is for the shell inside
load ../support/common

setup() {
	command -v git >/dev/null || skip 'git is not installed'
	common_setup
	export HOME=$PWD/home GIT_CONFIG_NOSYSTEM=1 TERM=xterm PAGER=cat
	unset XDG_CONFIG_HOME
	mkdir -p home project/src
	git config --global user.name 'A "Person" \ #1'
	git config --global user.email person@example.org
	git config --global init.defaultBranch main
	git config --global protocol.file.allow always
	cd project || return
	git init -q
	echo one >a
	echo two >src/b
	printf '.env\n*.o\n' >.gitignore
	git add .
	git commit -qm first
	echo SECRET >.env
}

teardown() {
	rm -rf "$SBX_HOME/work"
	common_teardown
}

work() { sbx-work -i host "$@" </dev/null; }

on_terminal() { /usr/bin/python3 "$ROOT/tests/support/terminal.py" "$@"; }

kept_patch() { sed -n 's/^sbx-work: the patch is kept in //p' <<<"${1-$output}" | tr -d '\r'; }

nothing_is_kept() { has_no_entries "$SBX_HOME/work" && no_sandboxes; }

unchanged() { [ -z "$(git status --porcelain)" ]; }

# start SCRIPT [OPTION...] runs it in the background, in a group of its own, until it has printed a line.
start() {
	set -m
	env --default-signal sbx-work "${@:2}" -c "$1" >../out 2>../err </dev/null 3>&- &
	pid=$!
	set +m
	eventually test -s ../out
}

ends_with() {
	local code=0
	wait "$pid" || code=$?
	output=$(<../err)
	[ "$code" = "$1" ]
}

@test "the sandbox sees the checkout as it is, with a git that works, and without what is ignored" {
	echo edited >>a
	echo staged >src/c
	git add src/c
	touch untracked kept.o other.o global excluded
	git add -f kept.o
	git tag -am tag v1
	mkdir -p ~/.config/git
	echo global >~/.config/git/ignore
	echo excluded >>.git/info/exclude
	look='git status -sb; git log --format="%H %an %d"; git diff HEAD; git describe; git config user.name'
	run -0 --separate-stderr work -C src -c "pwd; touch ../global ../excluded x.o; $look"
	[ "$output" = "/workspace/src"$'\n'"$(cd src && sh -c "$look")" ]
	[ "$stderr" = 'sbx-work: 0 files changed' ]
	[ "$(work -- ls -A | xargs)" = '.git .gitignore a kept.o src untracked' ]
	nothing_is_kept
}

@test "no credential, remote or hook goes in, and the objects cannot be written" {
	git remote add origin https://user:SECRET@example.org/repo
	git config http.extraHeader 'Authorization: SECRET'
	git config credential.helper '!echo SECRET'
	git config --global github.token SECRET
	git config user.signingKey SECRET
	git config user.email $'a@b\ncore.pager SECRET'
	printf '[alias]\nx = SECRET\n' >.git/more
	git config include.path more
	echo SECRET | tee .git/hooks/pre-commit .git/FETCH_HEAD >/dev/null
	git clone -q . nested
	git -C nested remote set-url origin https://SECRET@example.org
	run -0 work -u root -c 'git status -s; grep -rl SECRET /workspace /opt/sbx-git; git config -l; touch /opt/sbx-git/1/x; true'
	[[ $output == *'?? nested/'$'\n'safe.directory* && $output == *Read-only* && $output != *SECRET* && $output != *origin* ]]
}

@test "a repository's own files stay out under any name" {
	git remote add origin https://user:SECRET@example.org/repo
	mv .git 'own [files'
	for link in 'echo "gitdir: own [files" >.git' 'ln -s "own [files" .git'; do
		rm -f .git
		eval "$link"
		run -0 --separate-stderr work -c 'grep -r SECRET .; ls; git log --format=%s'
		[ "$output" = $'a\nsrc\nfirst' ]
		run -0 --separate-stderr work --no-git -- ls
		[ "$output" = $'a\nsrc' ]
	done
}

@test "--hide acts on what is put, and not on git's objects, and sbx-work hides nothing else of the checkout's" {
	git gc -q
	git clone -q --shared . '../clone [*'
	cd '../clone [*'
	git commit -q --allow-empty -m second
	mkdir info ../data
	touch info/alternates x.pack y.pack ../data/{key.pack,shown}
	run -0 --separate-stderr work --hide '*.pack' --hide '!y.pack' --hide pack --hide '??' --put ../data:/tmp/data \
		-c 'git log --format=%s; ls *.pack info/* /tmp/data/*; ls /opt/sbx-git/1/info'
	[ "$(xargs <<<"$output")" = 'second first /tmp/data/shown info/alternates y.pack' ]
}

@test "a warning of the host's git stops nothing, and is no commit" {
	git config core.fsyncObjectFiles true
	run -0 work --apply --network none -c 'echo 2 >a; git commit -qam inside'
	[[ $output == *'1 file changed, 1 commit made'* && $(<a) == 2 ]]
}

@test "with --patch -, stdout holds only the patch, and a terminal's copy does not count" {
	work --patch - -c 'printf "%s\n" "--- a/src/b" "+++ b/src/b" "@@ -1 +1 @@" -two +forged; printf open; chmod +x a' >../patch 2>../err
	git apply ../patch
	[[ -x a && $(<src/b) == two && $(<../err) == *forged* ]]
	nothing_is_kept
	for file in - /dev/tty; do
		run -0 on_terminal -- sbx-work --patch "$file" -c 'printf "\033]0;EVIL\007\n" >a'
		[[ $output == *'+\x1b]0;EVIL'* ]]
		git apply --check "$(kept_patch)"
	done
}

@test "--apply makes every kind of change, and the patch does the same" {
	cp -a . ../copy
	script='echo more >>a; chmod +x src/b; mv src lib; printf "\0\377" >"odd
name"; ln -s lib/b link; echo junk >x.o; echo mine >.env; echo "[core] pager = evil" >>.git/config'
	run -0 work -C ../copy --patch ../patch -c "$script"
	[ -z "$(git -C ../copy status --porcelain)" ]
	git -C ../copy apply ../patch
	run -0 work --apply -c "$script"
	[[ $output == *'5 files changed'* && -x lib/b && ! -e src && ! -e x.o && $(<.env) == SECRET ]]
	diff -r --no-dereference -x index . ../copy
	nothing_is_kept
}

@test "off a terminal a patch is kept and named, outside the checkout, and stdio and the status are the command's" {
	run -3 --separate-stderr sbx-work -e GREETING=hello -m 256M sh -c 'cat >a; echo "$GREETING" "$@"; exit 3' sh -e '' 'two words' <<<input
	[ "$output" = 'hello -e  two words' ]
	unchanged
	patch=$(kept_patch "$stderr")
	git apply "$patch"
	[ "$(<a)" = input ]
	name=${stderr##* }
	[[ $(sbx-work --list) == "$name "*" $(pwd -P)" ]]
	sbx-ctl gc
	[ "$(sbx-work --resume "$name" --patch - 2>/dev/null | tail -n 1)" = +input ]
	nothing_is_kept
}

@test "a linked worktree, a detached HEAD, an unborn branch and a directory without a repository work" {
	git worktree add -q ../linked -b topic
	git worktree add -q --detach ../detached
	git init -q ../unborn
	for dir in linked detached unborn; do
		run -0 work -C "../$dir" --apply --branch "from-$dir" -c 'git status -sb; echo new >n; git add n; git commit -qm '"$dir"
		[ "${lines[0]}" = "$(git -C "../$dir" status -sb | head -n 1)" ]
		[ "$(git -C "../$dir" show "from-$dir:n")$(<"../$dir/n")" = newnew ]
	done
	[ -f ../linked/.git ]
	rm -rf .git
	run -0 work --apply -c 'ls -A >src/list'
	[ "$(xargs <src/list)" = '.gitignore a src' ]
	nothing_is_kept
	run -0 work --apply -c 'git init -q; git add .; git -c user.name=x -c user.email=x@y commit -qm new'
	git clone -q "$(sed -n 's/.*commits are kept in //p' <<<"$output")" ../cloned
	[[ ! -e .git && -e ../cloned/src/list ]]
}

@test "shallow, shared, split, sparse and SHA-256 repositories work" {
	echo three >c
	git add c
	git commit -qm second
	git clone -q --depth 1 "file://$PWD" ../shallow
	git clone -q --shared . ../middle
	git clone -q --shared ../middle ../shared
	git clone -q . ../split
	git -C ../split update-index --split-index
	git clone -q . ../sparse
	git -C ../sparse sparse-checkout set --sparse-index none
	git init -q --object-format=sha256 ../long
	git -C ../long commit -q --allow-empty -m first
	look='git status -s; git log --oneline; git ls-files -t'
	for dir in shallow shared split sparse long; do
		expected=$(cd "../$dir" && sh -c "$look")
		run -0 work -C "../$dir" --apply --branch new -c "{ $look; } 2>&1; echo 4 >d; git add d; git commit -qm third"
		[[ $output == "$expected"$'\n  added '* ]]
		[ "$(git -C "../$dir" diff --name-only HEAD new)" = d ]
		git -C "../$dir" fsck --no-dangling
	done
}

@test "submodules have a git too, however many, and their commits come back" {
	git clone -q . ../library
	for n in 1 2 3 4 5 6 7; do git submodule -q add ../library "libs/l $n"; done
	git commit -qm modules
	git -C 'libs/l 7' remote set-url origin https://SECRET@example.org
	run -0 work --apply --branch new -c 'set -e; git status -s; ! grep -r SECRET .; git submodule status | grep -c "^ "
		for n in 1 7; do (cd "libs/l $n"; echo changed >a; git commit -qam inside); done'
	[[ ${lines[0]} == 7 && $output == *'2 files changed, 2 commits made'* ]]
	for n in 1 7; do [ "$(git -C "libs/l $n" show new:a)$(<"libs/l $n/a")" = changedchanged ]; done
	run -0 work --hide 'libs/' -c 'ls /opt/sbx-git; ls'
	[[ $output == *$'\n1\na\nsrc\n'* ]]
}

@test "--hide says that history holds a tracked file, which is not taken for deleted" {
	touch private
	run -0 work --hide ./src/ --hide private --apply --branch new -c 'ls; echo 2 >a; git commit -qam inside'
	[[ ${lines[0]} == *'still holds src/b'* && ${lines[1]} == a && -e src/b ]]
	[ "$(git diff --name-only HEAD new)" = a ]
	run -0 work --hide private -- true
	[[ $output != *warning* ]]
	run -0 work --no-git --hide src -c 'ls -A; ls /opt/sbx-git 2>/dev/null; true'
	[ "$output" = $'.gitignore\na\nprivate\nsbx-work: 0 files changed' ]
}

@test "commits, other branches and stashes are kept until they are taken, and no hook runs" {
	printf '#!/bin/sh\ntouch %s/ran\n' "$HOME" | tee .git/hooks/reference-transaction >.git/monitor
	chmod +x .git/hooks/reference-transaction .git/monitor
	git config core.fsmonitor "$PWD/.git/monitor"
	run -0 work -c 'git checkout -qb side; echo s >s; git add s; git commit -qm side; git checkout -q main
		echo 2 >a; git commit -qam main; echo stashed >a; git stash -q'
	[[ $output == *'commit '*' side'* && $output == *'commits are kept in'* ]]
	[ "$(git for-each-ref | wc -l)$(ls .git/objects/pack)" = 1 ]
	name=${output##* }
	run -125 sbx-work --resume "$name" --branch main
	[[ $output == *'already exists'* && $(git log --format=%s) == first ]]
	sbx-work --resume "$name" --apply
	[ ! -e ~/ran ]
	[ "$(git log -1 --format=%s "sbx-$name")" = main ]
	[ "$(git for-each-ref --format='%(subject)' "refs/heads/sbx-$name-*" | cut -c 1-4 | sort | xargs)" = 'WIP side' ]
	nothing_is_kept
}

# Like git-crypt's, it spoils a file that it gets twice.
add_filter() {
	git config filter.crypt.clean 'sh -c "echo CIPHER; tr A-Za-z N-ZA-Mn-za-m"'
	git config filter.crypt.smudge 'sh -c "sed 1d | tr A-Za-z N-ZA-Mn-za-m"'
	echo '*.key filter=crypt' >.gitattributes
	echo old | tee {edited,moved,same}.key >/dev/null
	git add .
	git commit -qm keys
}

has_no_plain_text() { not grep -aq PLAIN < <(git cat-file --batch-all-objects --batch); }

@test "commits pass the host's filters, and no plain text enters the repository" {
	add_filter
	echo staged >staged.key
	git add staged.key
	run -0 work --apply --branch new -c 'set -e; git commit -qm staged; echo PLAIN 1 >edited.key; git commit -qam one
		git checkout -qb side HEAD^; echo PLAIN 2 >"$(printf "odd \"\\1\t\377\n.key")"; git add ./odd*; git commit -qm side
		git checkout -q main; git merge -q side -m merge; git mv moved.key src; echo PLAIN 3 >edited.key; echo 2 >a
		git commit -qam "$(printf "three\n\nparent x\ntree y")"; git rev-parse HEAD~3
		git checkout -qb other; echo PLAIN 4 >same.key; git commit -qam other; git checkout -q main'
	[[ $output == *'commits have new ids'* && ${lines[0]} == "$(git rev-parse new~3)" ]]
	has_no_plain_text
	[ "$(git log --first-parent --format=%B new | xargs)" = 'three parent x tree y merge one staged keys first' ]
	[ "$(git cat-file blob new~2:edited.key | xargs), $(git cat-file --filters new-2:same.key)" = 'CIPHER CYNVA 1, PLAIN 4' ]
	git fsck --strict --no-dangling
	git reset -q new
	git add --renormalize .
	unchanged
	nothing_is_kept
}

@test "a copy of a plain file is filtered under its new name, and a filtered one is not filtered twice" {
	add_filter
	run -0 work --branch new -c 'cp a copy.key; git add copy.key; git mv moved.key src; git commit -qm inside'
	[ "$(git show new:copy.key new:src/moved.key | xargs)" = 'CIPHER bar CIPHER byq' ]
}

@test "commits that cannot be filtered make no branch, and nothing is lost" {
	add_filter
	git config filter.broken.clean false
	echo '*.bad filter=broken' >>.gitattributes
	git commit -qam broken
	for case in 'echo PLAIN >x.bad:broken' 'echo PLAIN | tee x >-x.key:for an option' 'echo "x filter=crypt" >>.gitattributes; echo PLAIN >x:x needs the filter crypt'; do
		run -125 work --apply --branch new -c "${case%:*}; git add .; git commit -qm inside"
		[[ $output == *'no branch was made'*"${case#*:}"*'commits are kept'* && $(cat x*) == PLAIN ]]
		not git rev-parse -q --verify new
		has_no_plain_text
		rm -f x* ./-x*
	done
}

@test "Git LFS gets a large file that was committed inside" {
	command -v git-lfs >/dev/null || skip 'git-lfs is not installed'
	git lfs install --local --skip-repo
	git lfs track '*.bin'
	git add .
	git commit -qm track
	run -0 work --branch new -c 'seq 100000 >x.bin; git add .; git commit -qm inside'
	[[ $(git cat-file blob new:x.bin) == version*'size 588895' ]]
	git checkout -q new
	seq 100000 | cmp - x.bin
}

@test "what git checks out inside passes the host's filters" {
	add_filter
	odd=$'src/odd "\\1\t\377\n.key'
	git checkout -qb other
	echo other | tee moved.key "$odd" >/dev/null
	git add .
	git commit -qm other
	git checkout -q main
	run -0 work --apply -c 'echo junk >same.key; git checkout -q .; head -n 1 same.key'
	[ "$output" = $'CIPHER\nsbx-work: 0 files changed' ]
	echo uncommitted >edited.key
	run -0 work --apply -c 'echo junk >same.key; git reset -q --hard; git checkout -q other; echo mine >new.key'
	[[ $output == *'4 files changed'* ]]
	[ "$(cat {edited,same,moved,new}.key "$odd" | xargs)" = 'old old other mine other' ]
	nothing_is_kept
}

@test "a checked-out file that cannot pass the host's filters is not applied, and is kept" {
	add_filter
	git checkout -qb other
	echo 'a filter=crypt' >>.gitattributes
	git add --renormalize .
	git commit -qm other
	git checkout -q main
	git config filter.crypt.smudge "echo %f >>$PWD/../smudged; $(git config filter.crypt.smudge)"
	run -0 work --apply --hide moved.key -c 'rm edited.key; git checkout -q other; git checkout -q edited.key; echo more >>edited.key
		git show HEAD:moved.key >"[s]tolen *.key "; git show HEAD:moved.key >"[s]tolen *.key"; echo 2 >src/b'
	[[ $output == *'a will not be applied'*'*.key will not be'*'edited.key will not be'*'but for what was skipped'* ]]
	[[ $(cat a edited.key src/b | xargs) == 'one old 2' && ! -e '[s]tolen *.key' && -e '[s]tolen *.key ' ]]
	grep -q '^+more' "$(kept_patch)"
	not grep tolen ../smudged

	git checkout -q .
	echo uncommitted >same.key
	git config filter.crypt.smudge false
	run -0 work --apply -c 'git checkout -q same.key'
	[[ $output == *'same.key will not be applied'*'the filter crypt fails'*'patch is kept'* && $(<same.key) == uncommitted ]]
}

@test "git stash inside leaves the files of git-crypt and Git LFS plain, in a submodule too" {
	command -v git-lfs >/dev/null && command -v git-crypt >/dev/null || skip 'git-lfs or git-crypt is not installed'
	git lfs install --skip-repo
	git config --global advice.addEmbeddedRepo false
	git init -q 'süb m'
	for dir in 'süb m' .; do
		(cd "$dir" && git-crypt init && printf '*.key filter=git-crypt\n*.bin filter=lfs -text\n' >.gitattributes &&
			echo old | tee {x,y}.{key,bin} && git add . && git commit -qm filters && echo uncommitted | tee {x,y}.{key,bin})
	done
	git config -f .gitmodules submodule.one.path 'süb m'
	run -0 work --apply -c 'git checkout -q y.*; for y in y.*; do echo more >>$y; done; git stash -q -- x.*; git -C s*m reset -q --hard'
	[ "$(cat x.{key,bin} s*m/{x,y}.{key,bin} | xargs)" = 'old old old old old old' ]
	[[ $(cat y.{key,bin} | xargs) == 'uncommitted uncommitted' && $output == *'y.bin will not be'*'y.key will not be'* ]]
}

@test "git applies a patch with binary files in a SHA-256 repository" {
	git init -q --object-format=sha256 ../long
	cd ../long
	printf 'old\0' | tee edited gone >/dev/null
	run -0 work --patch ../patch -c 'printf "new\0" | tee edited >added; rm gone'
	git apply ../patch
	printf 'new\0new\0' | cmp - <(cat edited added)
	[ ! -e gone ]
}

@test "a commit with a .git in its tree is refused, and none of it enters the repository" {
	before=$(find .git -type f | sort)
	run -125 work --apply -c 'blob=$(echo x | git hash-object -w --stdin); tree=$(printf "100644 blob $blob\tconfig\n" | git mktree)
		git update-ref refs/heads/bad $(printf "40000 tree $tree\t.GIT\n" | git mktree | xargs git commit-tree -m bad)'
	[[ $output == *'git refuses'*hasDotgit* && $output == *'commits are kept'* ]]
	[ "$(find .git -type f | sort)" = "$before" ]
}

@test "after a conflict, a failure, a timeout or the TTL, nothing is applied and the patch is kept" {
	script='echo inside | tee a >src/b'
	for case in "3 exit 3" "124 sleep 300"; do
		for limit in --timeout --ttl; do
			run "-${case%% *}" work --apply "$limit" "$HEAD_START" -c "$script; ${case#* }"
			unchanged
			git apply --check "$(kept_patch)"
		done
	done
	start "$script; echo ready; until [ -e /tmp/go ]; do sleep 0.05; done" --apply --name busy
	echo mine >a
	sbx-exec -s busy -n -- touch /tmp/go
	ends_with 125
	[[ $output == *'host has changed this too: a'* && $(<a) == mine && $(<src/b) == two ]]
	git checkout -q a
	sbx-work --resume "${output##* }" --apply
	[ "$(<a)" = inside ]
	no_sandboxes
}

@test "after any signal the patch is kept, also if the command ignores it" {
	for case in INT:130 TERM:143 HUP:129; do
		for group in '' -; do
			rm -f ../out
			start 'echo inside >a; echo ready; exec sleep 300' --apply
			kill "-${case%:*}" -- "$group$pid"
			ends_with "${case#*:}"
			git apply --check "$(kept_patch)"
		done
	done
	rm ../out
	start 'trap "" TERM; echo inside >a; echo ready; sleep 300' --apply
	kill "$pid"
	ends_with 143
	git apply --check "$(kept_patch)"
	unchanged
	no_sandboxes
}

@test "after a kill of the whole group, the sandbox goes and the work stays" {
	start 'echo inside >a; echo ready; sleep 300'
	read -r name _ < <(sbx-work --list)
	run -125 sbx-work --resume "$name" --discard
	[[ $output == *'under way'* ]]
	kill -9 -- "-$pid"
	eventually no_sandboxes
	eventually sbx-work --resume "$name" --apply
	[ "$(<a)" = inside ]
}

@test "a sandbox whose work cannot be fetched is kept, and one that was stopped is reported" {
	start 'echo inside >a; echo ready; until [ -e /tmp/go ]; do sleep 0.05; done' --apply --name busy
	read -r name _ < <(sbx-work --list)
	mkdir "$SBX_HOME/work/$name/changes"
	sbx-exec -s busy -n -- touch /tmp/go
	ends_with 125
	[[ $output == *'not all work could be fetched'* && $(sbx-ls -o state busy) == paused ]]
	rmdir "$SBX_HOME/work/$name/changes"
	sbx-work --resume "$name" --apply
	[ "$(<a)" = inside ]
	rm ../out
	start 'echo ready; sleep 300' --name busy
	sbx-ctl stop busy
	ends_with 125
	[[ $output == *'has ended before'* ]]
	nothing_is_kept
}

@test "commits that cannot be fetched keep the sandbox, with the reason" {
	for case in 'chmod 0 .:cd' 'chmod 0 .git:cannot be read' 'chmod 0 .git/objects:cannot be read'; do
		run -125 work --name kept -c "git commit -q --allow-empty -m inside; ${case%:*}"
		[[ $output == *'commits in /workspace/ cannot be fetched'*"${case#*:}"* ]]
		sbx-ctl resume kept
		sbx-exec -s kept -n -w / -- chmod u+rwx /workspace /workspace/.git /workspace/.git/objects
		sbx-work --resume "${output##* }" --apply --branch new
		[ "$(git log -1 --format=%s new)" = inside ]
		git branch -D new
	done
	nothing_is_kept
}

@test "leftover processes that use up --pids do not cost the commits" {
	run work --pids 20 --branch new -c 'git commit -q --allow-empty -m inside; for i in $(seq 30); do sleep 300 & done >/dev/null 2>&1'
	[ "$(git log -1 --format=%s new)" = inside ]
	nothing_is_kept
}

@test "--exclude fetches the rest of the work where a part is past a limit" {
	run -125 work -c 'echo 2 >a; mkdir -p "$(printf "d/%.0s" $(seq 260))"'
	[[ $output == *'--exclude leaves it out'* ]]
	sbx-work --resume "${output##* }" --apply --exclude /d
	[[ $(<a) == 2 && ! -e d ]]
	nothing_is_kept
	run -0 work -c 'echo 3 >a'
	run -2 sbx-work --resume "${output##* }" --apply --exclude a
	[ "$(<a)" = 2 ]
}

@test "a process that keeps writing does not cost the work, and a link that leads out keeps the patch" {
	run -0 work --apply -c 'echo 2 >a; ln -s /etc/passwd out; (while :; do echo x; done >log 2>&1 </dev/null &)'
	[[ $(<a) == 2 && ! -L out && $output == *'skipped out'* ]]
	grep -q '^+/etc/passwd' "$(kept_patch)"
}

@test "the summary points out what may run on the host, however many other files there are" {
	run -0 work -c 'mkdir -p .github/workflows .vscode z/empty; seq 100 | xargs touch; touch z/Makefile z/package.json z/tool
		touch "$(printf ".github/workflows/\377,\"\n.yml")" .vscode/tasks.json; chmod +x z/tool; rm a .gitignore'
	[[ $output == *'! deleted   .gitignore  (may change what runs)'* ]]
	[ "$(grep -c '^! added' <<<"$output")" = 5 ]
	[[ $output == *'workflows/\xff,"\x0a.yml  (may run'* && $output == *'z/tool  (executable)'* ]]
	[[ $output == *'and 77 more'* && $output == *'108 files changed'* ]]
}

@test "on a terminal the command gets one, and each answer does what it says" {
	for answer in a s d b '\x03' '\x04'; do
		git reset -q --hard
		run on_terminal wait:'[a/v/b/s/d]' type:'\nyes\n' type:"$answer\\n" -- \
			sbx-work -i host -c 'test -t 0 && test -t 1 && echo 2 >a && git commit -qam "$1"' sh "$answer"
		[[ $output == *'1 file changed, 1 commit made. Apply, view,'* ]]
		summary="$status $(<a) $(git branch --list 'sbx-*' | wc -l) $(sbx-work --list | wc -l)"
		case $answer in
		a) [ "$summary" = '0 2 1 0' ] ;;
		s | d) [ "$summary" = '0 one 1 1' ] ;;
		b) [ "$summary" = '0 one 2 2' ] ;;
		'\x03') [ "$summary" = '130 one 2 3' ] ;;
		*) [ "$summary" = '0 one 2 4' ] ;;
		esac
	done
	run -0 on_terminal wait:'$ ' type:'echo shell >a; exit\n' wait:discard type:'a\n' -- sbx-work
	[ "$(<a)" = shell ]
}

@test "nothing from inside acts on the terminal in the review, and typing ahead answers nothing" {
	cat >evil <<'END'
bad=$(printf '\033]0;EVIL\007 \302\233EVIL \233EVIL \342\200\256EVIL \rEVIL')
echo "$bad é" >"$bad"
ln -s "/$bad" link
git add .
git commit -qm "$bad"
echo ready
sleep 1
END
	run -0 on_terminal wait:ready type:'a\na\na' wait:discard type:'v\n' wait:'+/\x1b' type:'s\n' -- sbx-work -i host --no-stdin -- sh evil
	[[ $output == *'+\x1b]0;EVIL\x07 \xc2\x9bEVIL \x9bEVIL \xe2\x80\xaeEVIL \x0dEVIL é'* && ! -L link ]]
	[ "$(LC_ALL=C grep -acE $'(\e]0;|\x9b|\xae|\r)EVIL' <<<"$output")" = 0 ]
	run -0 on_terminal -- sbx-work --resume "$(sbx-work --list | cut -d ' ' -f 1)" --apply
	[[ $output == *'skipped link'* && $(LC_ALL=C grep -acE $'(\e]0;|\x9b|\xae|\r)EVIL' <<<"$output") == 0 ]]
}

@test "when the terminal goes away, during the run or at the question, the work is kept" {
	for text in ready discard; do
		/usr/bin/python3 - "$text" <<'END'
import os, pty, sys
pid, fd = pty.fork()
if pid == 0:
    pause = "sleep 300" if sys.argv[1] == "ready" else "true"
    os.execvp("sbx-work", ["sbx-work", "-i", "host", "-c", "echo 2 >a; git commit -qam inside; echo ready; " + pause])
shown = b""
while sys.argv[1].encode() not in shown:
    shown += os.read(fd, 4096)
os.close(fd)
os.waitpid(pid, 0)
END
		git apply --check "$SBX_HOME"/work/*/changes.patch
		git bundle verify -q "$SBX_HOME"/work/*/commits-1.bundle
		sbx-work --resume "$(sbx-work --list | cut -d ' ' -f 1)" --discard
		nothing_is_kept
	done
}

@test "a repository that is wrecked inside costs no work, and no program of the guest's runs on the host" {
	for wreck in 'echo [ >.git/config' 'rm -rf .git' 'rm -rf .git; echo gitdir: /none >.git'; do
		PATH=.:$PATH run -0 work --apply -c "$wreck; echo \"touch ran\" | tee grep rm git >sh; chmod +x grep rm git sh"
		[[ -x rm && ! -e ran ]]
		rm grep rm git sh
		unchanged
	done
	nothing_is_kept
}

@test "a failure names what the policy denied" {
	need_root 'a network namespace'
	run -1 unshare --net sbx-work --allow allowed.invalid --deny other.invalid -c 'wget -q http://other.invalid/'
	[[ $output == *'sbx-work: the policy denied other.invalid:80'* ]]
}

@test "gc undoes an apply that was killed with no janitor beside it" {
	strace -o /dev/null true || skip 'strace does not work here'
	run -0 work -c 'echo 2 | tee a c >src/b'
	run -137 strace -o /dev/null -e inject=clone:error=EAGAIN -e inject=renameat2:signal=KILL:when=3 \
		sbx-fs apply --from "$SBX_HOME/work/${output##* }/changes" .
	[[ $(<a) == 2 && ! -e src/b ]]
	sbx-ctl gc
	unchanged
}

@test "-u root, --put, --get and -w work as in sbx-run" {
	run -0 work -u root --apply --put .env:/tmp/env --get src/x.o:../got -w src -c 'git status -s && cp /tmp/env x.o && (umask 77; echo 2 >b)'
	[[ $(<../got) == SECRET && $(<src/b) == 2 && ! -e src/x.o ]]
}

@test "what is put into the checkout is a change only if the command changes it" {
	mkdir -p ../in/{idle,used}
	echo put | tee ../a ../in/{idle,used}/{same,edited,gone} >/dev/null
	run -0 work --apply --put ../a --put ../in -c 'cat a; touch a in/used/same'
	[ "$output" = $'put\nsbx-work: 0 files changed' ]
	run -0 work --apply --put ../a --put ../in -c 'echo PUT >in/used/edited; rm in/used/gone; echo 2 >src/b'
	[ "$(git status --porcelain -uall | xargs)" = 'M src/b ?? in/used/edited' ]
	[[ $(<in/used/edited) == PUT && ! -e in/idle ]]
	nothing_is_kept
}

@test "an account that cannot write the checkout can read its history" {
	chmod 755 .
	run work -u nobody -- git log --format=%s
	[[ $output != *'without subordinate ids'* ]] || skip 'there are no separate accounts'
	[ "$output" = $'first\nsbx-work: 0 files changed' ]
	nothing_is_kept
}

@test "bad options and unfit directories are refused before anything runs" {
	mkdir ignored.o
	for words in '--apply --patch p' '--patch no/such' '--pool p' '--ttl soon' '--no-such' '--branch a..b' --discard '-C a' '-C ignored.o' '-n 2' \
		'--exclude a' '--network host'; do
		# shellcheck disable=SC2086 # words
		run -2 work $words -- echo ran
		[[ $output != *ran ]]
	done
	run -2 work
	HOME=$PWD/src run -2 work -- echo ran
	[[ $output == *'holds your home'* ]]
	run -125 work -C .git -- echo ran
	run -125 work -i no-such -- echo ran
	run -125 sbx-work --resume nosuch
	nothing_is_kept
}
