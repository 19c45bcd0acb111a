#!/usr/bin/env bats
# What "get" does with a checkout, with the host's own edits, and with a tree that is in use.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null
	boot
}

commit() { git -C repo -c user.name=a -c user.email=a@example.org commit -q --allow-empty -a -m "$1"; }

make_repo() {
	git init -q repo
	echo one >repo/edited
	echo one >repo/other
	git -C repo add .
	commit first
}

state_of() { find "$1" -printf '%p %y %s %T@ %C@\n' | sort; }

@test "get plants no git hook, and says what it has left out" {
	make_repo
	sbx-fs put -s "$id" repo .
	inside 'cd repo; printf "#!/bin/sh\ntouch ../ran\n" >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
		echo two >other; mkdir -p a/b/.git file link; echo gitdir: ../x >file/.git; ln -s ../a link/.git
		ln -s .git/config log; for n in $(seq 12); do ln -s /x abs$n; done'
	commit meanwhile
	run -0 --separate-stderr sbx-fs get repo . <<<"$id"
	is '[.skipped[] | select(contains("abs") | not)] | sort == ["./repo/.git", "./repo/a/b/.git", "./repo/file/.git", "./repo/link/.git", "./repo/log"]'
	[[ $stderr == *'skipped ./repo/.git: '*--with-git* ]]
	commit last
	[ ! -e ran ]
	[ "$(git -C repo log --format=%s | xargs) $(cat repo/other)" = 'last meanwhile first two' ]
	[ "$(find repo -name .git)" = repo/.git ]

	sbx-fs get -s "$id" --with-git repo whole
	[ -x whole/.git/hooks/pre-commit ]
	[ "$(git -C whole log --format=%s)" = first ]
}

@test "get leaves out just the names that git will not check out" {
	make_repo
	mkdir names
	RANDOM=1
	parts=(.git .git .git .GiT git~1 GIT~1 . ' ' : "\\" x .g it $'\xe2\x80\x8c' $'\xef\xbb\xbf' $'\xe2\x80\xaf' $'\xff' ignore '~2')
	for ((n = 0; n < 120; n++)); do
		name=
		for ((i = RANDOM % 3; i >= 0; i--)); do name+=${parts[RANDOM % ${#parts[@]}]}; done
		[[ $name =~ ^\.\.?$ ]] || touch -- "names/$name"
	done
	(cd names && touch .gitignore .github x.git git '.git . ' '.git::$INDEX_ALLOCATION' 'a\.git' $'.g\xe2\x80\x8dit')
	list() { find "$1" -mindepth 1 -printf '%P\n' | LC_ALL=C sort; }
	blob=$(git -C repo rev-parse HEAD:other)
	git -C repo read-tree --empty
	list names | LC_ALL=C sed "s/^/100644 $blob\t/" | tr '\n' '\0' |
		git -C repo -c core.protectHFS -c core.protectNTFS update-index -z --index-info 2>/dev/null
	git -C repo ls-files -z | tr '\0' '\n' | LC_ALL=C sort >allowed
	sbx-fs put -s "$id" names .
	sbx-fs get -s "$id" names back 2>/dev/null
	list back >arrived
	[ -z "$(LC_ALL=C comm -13 allowed arrived)" ]
	# A name that mixes the spellings of two file systems is left out as well.
	[ "$(LC_ALL=C comm -23 allowed arrived | LC_ALL=C grep -c '^[[:alnum:].~ ]*$')" = 0 ]
	grep -qx .gitignore arrived
	(($(wc -l <arrived) < $(list names | wc -l) - 10))
}

@test "get neither brings a bare repository nor writes into one" {
	make_repo
	git clone -q --bare repo repo/vendor/bare
	git -C repo/vendor/bare worktree add -q tree
	sbx-fs put -s "$id" repo .
	inside 'echo evil >hook; cd repo/vendor; cp ../../hook bare/hooks/update; cp -a bare planted; rm bare/HEAD'
	run -0 --separate-stderr sbx-fs get repo . <<<"$id"
	is '.skipped | sort == ["./repo/.git", "./repo/vendor/bare", "./repo/vendor/planted"]'
	ln -s repo/.git/hooks own
	for dest in repo/.git/hooks/update repo/.git/new/dir/ own repo/vendor/bare/hooks repo/none/../.git/x new/.git; do
		run -1 --separate-stderr sbx-fs get hook $dest <<<"$id"
		is '.error.code == "denied" and (.error.message | contains("--with-git"))'
	done
	not grep -r evil .
	[[ ! -e repo/vendor/planted && ! -e repo/.git/new && ! -e new ]]
	sbx-fs get -s "$id" hook repo/vendor/bare/tree
	sbx-fs get -s "$id" --with-git hook own
	[ "$(cat repo/vendor/bare/tree/hook repo/.git/hooks/hook | xargs)" = 'evil evil' ]
}

@test "get undoes no edit on the host, and then writes nothing" {
	make_repo
	sbx-fs put -s "$id" repo .
	inside 'cd repo; echo two >other; mkdir new; touch new/f a z'
	echo mine >repo/edited
	before=$(state_of repo)
	for step in true 'touch -d "2037-01-01 00:00" repo/edited'; do
		inside "$step"
		for pair in 'repo .' 'repo/. repo' 'repo/edited repo'; do
			# shellcheck disable=SC2086 # two words
			run -1 --separate-stderr sbx-fs get $pair <<<"$id"
			is '.error.code == "exists" and (.error.message | test("repo/edited was changed on the host.*--force"))'
			[ "$(cat repo/edited)" = mine ]
			[[ $step != true || $pair == */edited* || $(state_of repo) == "$before" ]]
		done
	done
	sbx-fs get -s "$id" --force repo .
	[ "$(cat repo/edited repo/other | xargs)" = 'one two' ]
}

@test "get replaces what the host has not changed, again and again" {
	mkdir tree
	echo old >tree/before
	ln tree/before tree/twin
	cold_boot
	echo old >tree/after
	sbx-fs put -s "$id" tree .
	inside 'cd tree; echo 0 >before; touch -d "2001-01-01 00:00" before; echo 0 >after; ln -s after link; touch -d "2037-01-01 00:00" future'
	for round in 0 0 1 2; do
		[ $round = 0 ] || inside "echo $round >tree/after"
		sbx-fs get -s "$id" tree .
		[ "$(cat tree/twin tree/link | xargs)" = "0 $round" ]
	done
	# What an earlier get has brought is no edit, even where it is newer.
	inside 'echo restored >tree/after; touch -d "2001-01-01 00:00" tree/after tree/future'
	sbx-fs get -s "$id" tree .
	[ "$(cat tree/after)" = restored ]
	echo mine >tree/after
	run -1 sbx-fs get -s "$id" tree .
	[ "$(cat tree/after)" = mine ]
}

@test "every file of a tree that get has made counts as delivered" {
	inside 'mkdir tree; cd tree; seq 600 | xargs touch'
	sbx-fs get -s "$id" tree .
	inside 'cd tree; echo older >1; touch -d "2001-01-01 00:00" *'
	sbx-fs get -s "$id" tree .
	[ "$(cat tree/1)" = older ]
}

@test "get undoes no chmod, and no copy that keeps an old time" {
	mkdir tree
	echo older >older
	touch -d '2001-01-01 00:00' older
	for change in 'chmod +x tree/f' 'cp -p older tree/f'; do
		for last in 'put tree .' 'get tree .'; do
			rm -f tree/f
			echo one >tree/f
			touch -d '2002-01-01 00:00' tree/f
			sbx-fs put -s "$id" tree .
			# shellcheck disable=SC2086 # several words
			sbx-fs $last -s "$id"
			$change
			before=$(state_of tree)
			run -1 sbx-fs get -s "$id" tree .
			[[ $output == *'tree/f was changed on the host'* && $(state_of tree) == "$before" ]]
		done
	done
	# A file that went in as it is now has nothing to lose, and one that is deleted comes back.
	sbx-fs put -s "$id" tree .
	sbx-fs get -s "$id" tree .
	rm tree/f
	sbx-fs get -s "$id" tree .
	cmp older tree/f
}

@test "a clone spares what was edited since its first ancestor started" {
	echo one >f
	touch -d '2001-01-01 00:00' f
	sbx-fs put -s "$id" f .
	echo mine >f
	for _ in child grandchild; do
		id=$(sbx-fork -s "$id" -o id)
		run -1 sbx-fs get -s "$id" f .
		[[ $output == *'f was changed on the host'* && $(cat f) == mine ]]
	done
}

@test "the files of one sandbox are no edits to another" {
	first=$id
	boot
	for id in "$id" "$first"; do inside "mkdir d; for n in \$(seq 200); do echo $id >d/\$n; done"; done
	sbx-fs get -s "$first" d .
	sbx-ctl stop -s "$first"
	id=$(sbx-ls -o id)
	sbx-fs get -s "$id" d .
	[ "$(sort -u d/*)" = "$id" ]

	# At the same time, and into a directory that each sets out to make.
	run -0 --separate-stderr sbx-fs get -j 4 d/. new < <(sbx-fork -s "$id" -n 4 | sbx-exec -c 'touch d/*')
	is '.files == 200'
	diff -r d new
}

@test "get needs to write only where something changes" {
	mkdir -p top/sub
	seq 5000 >top/f
	ln -s f top/link
	sbx-fs put -s "$id" top .
	inside 'echo new >top/sub/f'
	chmod 555 top
	plain=()
	[ "$EUID" != 0 ] || plain=(setpriv --bounding-set -dac_override)
	"${plain[@]}" sbx-fs get -s "$id" top .
	[ "$(cat top/sub/f)" = new ]
	inside 'cd top; sed s/4999/9994/ f >../f; touch -r f ../f; cp -p ../f f'
	sbx-fs get -s "$id" top/f changed
	touch -r changed top/f
	run -1 --separate-stderr "${plain[@]}" sbx-fs get top . <<<"$id"
	chmod 755 top
	is '.error.code == "denied"'
	seq 5000 | cmp - top/f
}

@test "sbx-run and sbx-batch get with the same care" {
	script='mkdir -p d/.git; echo new >d/f; touch ready; until [ -e go ]; do sleep 0.05; done'
	is_ready() { id=$(sbx-ls --label t=care -o id) && [ -n "$id" ] && inside 'test -e ready'; }
	# while_editing TOOL [OPTION...] writes to f while the command runs.
	while_editing() {
		rm -rf out
		# shellcheck disable=SC2046 # one option or none
		"$@" $(shortcut) --label t=care --get d:out --get d/f:f -c "$script" <<<'{}' 3>&- &
		eventually is_ready 2>/dev/null
		echo mine >f
		inside 'touch go' 2>/dev/null
		wait $!
	}
	run -125 while_editing sbx-run
	[[ $output == *'skipped out/.git'*'f was changed on the host'* ]]
	[[ $output == *"the copy is in $(echo ./sbx-rescued-*) instead"* ]]
	[ "$(cat f sbx-rescued-*/f | xargs) $(ls -A out)" = 'mine new f' ]
	rm -r sbx-rescued-*
	run -1 --separate-stderr while_editing sbx-batch
	is '.skipped == ["out/.git"] and .error.code == "exists" and (.error.message | contains("sbx-rescued-"))'
	[ "$(cat f sbx-rescued-*/f | xargs) $(ls -A out)" = 'mine new f' ]
	for tool in sbx-run sbx-batch; do
		run -0 while_editing $tool --with-git --force
		[ "$(cat f)" = new ]
		[ -d out/.git ]
	done
}

@test "get of a tree in use delivers the steady files, and lists the rest" {
	inside 'mkdir d; cd d; for n in $(seq 40); do echo $n >steady$n; head -c 1000000 /dev/zero | tr "\0" x >big$((n % 4)); done'
	inside 'cd d; while :; do touch $(seq 50); rm $(seq 50); mkdir $(seq 25); ln -s x 26; rm -r $(seq 26); done' --detach
	inside 'cd d; while :; do cat big0 >big1; cat big0 >big2; done' --detach
	skips() {
		rm -rf out
		run -0 --separate-stderr sbx-fs get d out <<<"$id" || exit
		[ "$(cat out/steady* | wc -l)" = 40 ] && cmp out/big0 out/big3 || exit
		[ "$(cat out/big* | tr -d x | wc -c)" = 0 ] || exit
		for name in big1 big2; do [ -e out/$name ] || is ".skipped | index(\"out/$name\")" || exit; done
		is 'all(.skipped[]; test("^out/(big[12]|[0-9]+)$"))' || exit
		field '.skipped[]' >>skipped
		grep -q 'out/[0-9]' skipped && [[ $stderr == *'changed while it was being copied'* ]]
	}
	eventually skips
}
