#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317
load ../support/common
load ../support/victim

setup() {
	common_setup
	own_home
	boot
	inside 'echo earlier >f'
	fc-snap save -s "$id" ready
}

earlier_is_whole() {
	fc-snap verify ready
	[ "$(sbx-run --from ready -- cat f </dev/null)" = earlier ]
}

# at_each_step FAULT CHECK COMMAND... runs the command once for each call it makes that changes something,
# with that call failing, and then the check. The short run takes the first of each call, and every fourth after it.
at_each_step() {
	local call n steps=0 stride=4
	[ -z "${SBX_TEST_ALL_ROUNDS-}" ] || stride=1
	strace -o /dev/null true || skip 'strace does not work here'
	for call in mkdirat renameat renameat2 symlinkat fsync syncfs write sendmsg sendto pwrite64; do
		for ((n = 1; ; n += stride)); do
			ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-} timeout 60 strace -o trace -e "trace=$call" \
				-e "inject=$call:$1:when=$n" "${@:3}" >printed </dev/null || true
			echo "after $1 at $call $n"
			"$2"
			grep -qE 'INJECTED|killed by SIGKILL' trace || break
			steps=$((steps + 1))
		done
	done
	((steps >= 3))
}

@test "a save that is killed or finds the disk full, at any step, leaves one snapshot or the other" {
	fc-snap export ready >archive
	inside 'echo later >f'
	check() {
		fc-snap verify ready
		[[ $(sbx-run --from ready -- cat f </dev/null) =~ ^(earlier|later)$ ]]
		inside true
		eventually gc_leaves_nothing
		fc-snap import ready <archive
	}
	for fault in signal=KILL error=ENOSPC; do at_each_step $fault check fc-snap save -s "$id" ready; done
}

@test "the same for a fill" {
	check() {
		eventually gc_leaves_nothing
		sbx-pool fill ci -n 2 --from ready
		only_two() { [ "$(sbx-ls --state pooled | wc -l)" = 2 ]; }
		eventually only_two
		sbx-pool drain ci
		[ "$(ls "$SBX_HOME/sandboxes")" = "$id" ]
	}
	for fault in signal=KILL error=ENOSPC; do at_each_step $fault check sbx-pool fill ci -n 2 --from ready; done
	earlier_is_whole
}

@test "the same for a take, whose sandbox ends unless its record came out" {
	check() {
		jq -r '.id // empty' printed | sbx-ctl stop --if-any
		only_ours() { [ "$(sbx-ls -o id)" = "$id" ]; }
		eventually only_ours
		sbx-pool fill ci -n 1 --from ready
		eventually gc_leaves_nothing
	}
	sbx-pool fill ci -n 1 --from ready
	for fault in signal=KILL error=ENOSPC; do at_each_step $fault check sbx-pool take ci; done
	earlier_is_whole
}

@test "a keeper killed as it saves costs no earlier snapshot" {
	inside 'mkdir many; cd many; seq 20000 | xargs touch'
	keeper=$(keeper_pid "$id")
	# However late the kill comes, the keeper cannot have finished: it is held up as it names the metadata.
	strace -o /dev/null true || skip 'strace does not work here'
	calls=renameat,renameat2,linkat
	strace -p "$keeper" -o traced -e trace=$calls -e inject=$calls:delay_enter=600s 2>attached 3>&- &
	tracer=$!
	eventually grep -qs 'attach' attached
	grep -q attached attached || skip 'this user may not trace the keeper'
	fc-snap save -s "$id" ready >record 3>&- &
	under_way() { [[ -s traced || -n $(find "$SBX_HOME/snapshots" -name many -print -quit 2>/dev/null) ]]; }
	eventually under_way
	kill -KILL "$keeper"
	kill -KILL "$tracer" || true
	not wait $!
	output=$(cat record) is '.error.code == "disconnected"'
	eventually gc_leaves_nothing
	earlier_is_whole
}

@test "import refuses hostile archives, and keeps nothing of them" {
	fc-snap export ready >archive
	mkdir outside
	echo kept >outside/file
	while IFS=: read -r reason change; do
		echo "$change"
		forge archive "$change" >forged
		run -1 --separate-stderr fc-snap import ready --max-size 50M <forged
		is ".error.message | test(\"$reason\")"
	done <<-END
		cpus.*out of range:meta['settings']['limits']['millicpus'] = 1 << 40
		memory.*out of range:meta['settings']['limits']['memory'] = -5
		neither a name:meta['settings']['image'] = '../..'
		does not name its provider:meta['provider'] = '/bin/sh'
		parts of its kind:meta['kind'] = 'memory'
		no hashes:del meta['hashes']
		format 99:meta['format'] = 99
		does not match its hash:add('top/root/extra')
		parts of its kind:add('top/other')
		out of place:add('top/../../../../../outside/file')
		out of place:add('$PWD/outside/file')
		out of place:add('top/root/way', link='$PWD/outside'); add('top/root/way/file')
		no earlier file:add('top/root/same', hard='$PWD/outside/file')
		is a device:add('top/root/disk', device=(8, 0))
		past --max-size:add('top/root/big', size=60 << 20)
	END
	: >empty
	head -c 100K archive >cut.tar
	gzip <archive >packed
	for file in empty cut.tar packed "$BUILD/tests/probe"; do
		run -1 --separate-stderr fc-snap import ready <"$file"
		is '.error.code | test("corrupt|invalid")'
	done
	[ "$(ls outside) $(cat outside/file) $(stat -c %h outside/file)" = 'file kept 1' ]
	[ "$(stored_snapshots)" = "$(fc-snap list -o version)" ]
	earlier_is_whole
}

@test "a large snapshot is hashed in flat memory" {
	/usr/bin/time -f %M -o small.kib fc-snap verify ready
	inside 'yes "$(seq 999)" | head -c 50000000 >f'
	fc-snap save -s "$id" ready
	/usr/bin/time -f %M -o large.kib fc-snap verify ready
	(($(<large.kib) - $(<small.kib) < 24000))
}

@test "an archive cannot lift the default limits" {
	usual=$(sbx-ls -o limits "$id")
	fc-snap export ready >archive
	forge archive "meta['settings']['limits'] = dict(pids=0, memory=1 << 40, disk=0)" | fc-snap import loose
	[ "$(fc-snap restore -o limits loose)" = "$usual" ]
}

@test "a lost store key is not replaced, and a snapshot signed by another is refused" {
	mv "$SBX_HOME/secrets/store-key" key
	run -1 --separate-stderr fc-snap save -s "$id" other
	is '.error.code == "corrupt" and (.error.message | test("store-key"))'
	[ ! -e "$SBX_HOME/secrets/store-key" ]
	(umask 077 && tr 0-9a-f a-f0-9 <key >"$SBX_HOME/secrets/store-key")
	run -1 --separate-stderr fc-snap restore ready
	is '.error.code == "corrupt" and (.error.message | test("export and import"))'
	[ "$(sbx-ls -o id)" = "$id" ]
}

@test "a save follows no link out of the sandbox" {
	make_victim
	echo 'a secret of the host' >"$victim/file"
	inside "ln -s '$victim/file' file; ln -s '$victim' dir; rm -r /home/user; ln -s '$victim' /home/user" -u root
	fc-snap save -s "$id" links
	fc-snap export links >archive
	not grep -qa 'a secret of the host' archive
	[ "$(sbx-run --from links -- readlink dir </dev/null)" = "$victim" ]
}

@test "a clone of the host image has the host's /usr, with root's changes to it" {
	boot -i host
	inside 'python3 -c "print(6 * 7)" >answer'
	if [ "$EUID" = 0 ]; then inside 'echo new >/usr/bin/added; rm /usr/bin/yes' -u root; fi
	for _ in 1 2; do id=$(sbx-fork -s "$id" -o id); done
	[ "$(inside 'python3 -c "print(open(\"answer\").read())"')" = 42 ]
	[ "$EUID" != 0 ] || inside 'test -e /usr/bin/added -a ! -e /usr/bin/yes'
	[[ -e /usr/bin/yes && ! -e /usr/bin/added ]]
}

@test "an image in use is not removed" {
	run -1 --separate-stderr sbx-image remove default
	is '.error.code == "denied"'
	inside 'ls /bin/sh'
	# The image is free once stop returns, however slow the keeper is to exit.
	if [ "$EUID" = 0 ]; then
		strace -p "$(keeper_pid "$id")" -e trace=exit_group -e inject=exit_group:delay_enter=1s 2>trace 3>&- &
		eventually test -s trace
	fi
	sbx-ctl stop -s "$id"
	sbx-image remove default
	[ -z "$(ls "$SBX_HOME/images/default")" ]
	earlier_is_whole
}

@test "hard links are saved as links or not at all" {
	inside 'echo x >a; ln a b; ln -s a c; ln c d'
	fc-snap save -s "$id" links
	fc-snap export links | fc-snap import copy
	[ "$(sbx-run --from links -- stat -c %h a d </dev/null | xargs)" = '2 2' ]
	[ "$(sbx-run --from copy -- cat b d </dev/null | xargs)" = 'x x' ]
	inside 'long=$(printf %0250d 0); mkdir deep; echo x >deep/a; ln deep/a deep/b
		for _ in $(seq 20); do mkdir up; mv deep up/$long; mv up deep; done'
	run -1 --separate-stderr fc-snap save -s "$id" deep
	is '.error.code == "limit" and (.error.message | test("hard links"))'
	run -1 fc-snap list deep
	nothing_leaks
}

@test "SBX_PROVIDER is not overruled by a snapshot, and does not overrule a fork" {
	SBX_PROVIDER=qemu run -1 --separate-stderr fc-snap restore ready
	is '.error.code == "unsupported" and (.error.message | test("for provider ns, not for qemu"))'
	[ "$(sbx-ls -o id)" = "$id" ]
	[ "$(SBX_PROVIDER=qemu sbx-fork -s "$id" -o provider)" = ns ]
	[ "$(SBX_PROVIDER=auto fc-snap restore -o provider ready)" = ns ]
}

@test "a fill with a mistake leaves the pool as it was, and a drain of none fails" {
	sbx-pool fill ci -n 2 --from ready
	before=$(sbx-pool status && sbx-ls --state pooled -o id)
	for mistake in --min-isolation=vm --fs-root=/proc/x --provider=qemu --keep=absent; do
		for pool in ci new; do run -1 sbx-pool fill $pool -n 1 --from ready $mistake; done
		[ "$(sbx-pool status && sbx-ls --state pooled -o id)" = "$before" ]
	done
	run -1 --separate-stderr sbx-pool drain new
	is '.error.code == "not_found"'
}

@test "a pool that a full disk left half made can be drained on it" {
	mkdir -p "$SBX_HOME/pools/half"
	chmod -R go= "$SBX_HOME/pools"
	strace -o /dev/null true || skip 'strace does not work here'
	ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-} strace -o trace -P "$SBX_HOME/pools/half" \
		-e inject=mkdirat:error=ENOSPC sbx-pool drain half
	[ ! -e "$SBX_HOME/pools/half" ]
}
