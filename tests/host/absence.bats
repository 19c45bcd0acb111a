#!/usr/bin/env bats
# Only a definite absence leads to a deletion: not a call that fails, and not a format that is newer.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317
load ../support/common

NAP=aaaaaaaaaaaaaaaaaaaa

setup() {
	common_setup
	own_home
	export ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-}
	strace -o /dev/null true || skip 'strace does not work here'
	mkdir -p tree/etc
	echo text >tree/etc/text
	sbx-image import tiny tree
	boot -i tiny
	fc-snap save -s "$id" ready
}

teardown() {
	rm -rf "$SBX_HOME/sandboxes/$NAP"
	common_teardown
}

# What a paused machine leaves, with this shell as its owner. tests/vm/failure.bats has a real one.
add_paused() {
	local stat
	read -ra stat <"/proc/$$/stat"
	mkdir -p "$SBX_HOME/sandboxes/$NAP/saved" "$SBX_HOME/names"
	jq -c --arg owner "$$ ${stat[21]} $(</proc/sys/kernel/random/boot_id)" --arg id $NAP \
		'.id = $id | .state = "paused" | .dormant.owner = $owner' "$SBX_HOME/sandboxes/$id/record.json" \
		>"$SBX_HOME/sandboxes/$NAP/record.json"
	ln -s $NAP "$SBX_HOME/names/nap"
	[ "$(sbx-ls nap -o state)" = paused ]
}

# Sets $kept to the paths of what is stored.
take_stock() {
	kept=("$SBX_HOME"/{sandboxes/*/{record.json,saved},{images,snapshots}/{*,*/*.json},names/*,pools/*/{pool.json,ready/*}})
}

same_stock() {
	local kept
	take_stock
	[ "${kept[*]}" = "$stock" ]
}

# despite_failures COMMAND... runs it once for each call by which it looks at something, with that call
# failing, and nothing stored may go. Links are often read twice, so there the later calls fail too.
despite_failures() {
	local errors=(EMFILE EIO EACCES ENOMEM) call n rest count steps=0 stock kept
	take_stock
	stock=${kept[*]}
	strace -o trace "$@" >printed 2>&1 </dev/null || true
	same_stock
	mv trace calls
	for call in openat readlinkat faccessat faccessat2 getdents64 read statx flock pidfd_open socket; do
		rest=
		[ $call != readlinkat ] || rest=+
		count=$(grep -c "^$call(" calls) || continue
		# The loader's calls come before the first look at the home.
		for ((n = 1 + $(sed -e '/\/home"/,$d' calls | grep -c "^$call(" || true); n <= count; n++)); do
			strace -o trace -e "trace=$call" -e "inject=$call:error=${errors[(n + ${SBX_TEST_SEED:-0}) % 4]}:when=$n$rest" \
				"$@" >printed 2>&1 </dev/null || true
			same_stock || { echo "something went after $(grep -m 1 INJECTED trace)" && return 1; }
			steps=$((steps + 1))
		done
	done
	((steps >= 10))
}

@test "gc removes nothing that it cannot read just now" {
	add_paused
	sbx-ctl stop -s "$id"
	# Only the snapshot then keeps the first layer.
	sbx-image import tiny tree
	despite_failures sbx-ctl gc
	fc-snap verify ready
	run -1 --separate-stderr strace -o /dev/null -e inject=readlinkat:error=EIO sbx-ctl gc
	[[ $stderr == *'read the link snapshots/ready in '*': Input/output error' ]]
}

@test "nor when it runs out of descriptors" {
	add_paused
	take_stock
	stock=${kept[*]}
	for ((n = 4; n < 24; n++)); do
		(ulimit -n $n && exec sbx-ctl gc --max-size 1G) >/dev/null 2>&1 || true
		same_stock
	done
}

@test "eviction takes no other snapshot in place of one that it cannot judge" {
	fc-snap save -s "$id" second
	fc-snap save -s "$id" third
	sbx-pool fill ci -n 1 --from third
	sbx-pool fill other -n 1 -i tiny
	touch -d '2 hours ago' "$SBX_HOME/snapshots/ready/"
	touch -d '1 hour ago' "$SBX_HOME/snapshots/second/"
	room=$((2 * $(fc-snap list ready -o bytes)))
	# Each of these fails the first look only, at a pool or at the oldest snapshot.
	for file in pool.json snapshot.json; do
		run -1 --separate-stderr strace -o /dev/null -P "$file" -e inject=openat:error=EIO:when=1 sbx-ctl gc --max-size $room
		[[ $stderr == *'Input/output error' ]]
		[ "$(fc-snap list -o name | xargs)" = 'ready second third' ]
	done
	[ "$(sbx-ctl gc --max-size $room -o name)" = ready ]
}

@test "an image or a snapshot that is in use is not removed" {
	despite_failures sbx-image remove tiny
	sbx-pool fill ci -n 1 --from ready
	despite_failures fc-snap remove ready
}

@test "a fill ends no member, and no pool, that it cannot judge" {
	sbx-pool fill ci -n 1 -i tiny
	despite_failures sbx-pool fill ci -n 1 -i tiny
	sbx-pool fill ci -n 1 --from ready
	despite_failures sbx-pool fill ci -n 1 --from ready
}

@test "a paused machine keeps its name" {
	add_paused
	for fault in '-P record.json -e inject=openat:error=EMFILE' '-P nap -e inject=readlinkat:error=EIO'; do
		# shellcheck disable=SC2086 # options
		run -1 --separate-stderr timeout -s KILL 20 strace -f -o /dev/null $fault sbx-boot -i tiny --name nap 3>&-
		is '.error.message | test("the name nap may be taken")'
		[ "$(sbx-ls nap -o id)" = $NAP ]
	done
}

@test "a paused machine whose record is damaged goes by stop, not by gc" {
	add_paused
	echo '{"form' >"$SBX_HOME/sandboxes/$NAP/record.json"
	run -1 --separate-stderr sbx-ctl gc
	is ".error.code == \"corrupt\" and (.error.message | test(\"sbx-ctl stop $NAP\"))"
	[ -d "$SBX_HOME/sandboxes/$NAP/saved" ]
	sbx-ctl stop $NAP
	gone $NAP
}

@test "a paused machine whose owner is of an earlier boot is collected" {
	add_paused
	sed -i "s/$(</proc/sys/kernel/random/boot_id)/00000000-0000-4000-8000-000000000000/" "$SBX_HOME/sandboxes/$NAP/record.json"
	[ "$(sbx-ctl gc -o id)" = $NAP ]
	gone $NAP
}

@test "a version that is a newer release's, or has a link of another form, is left" {
	sbx-ctl stop -s "$id"
	for name in snapshots/ready images/tiny; do
		version=$(realpath "$SBX_HOME/$name")
		ln -sfn "$version/" "$SBX_HOME/$name"
		sbx-ctl gc
		[ -d "$version" ]
		rm "$SBX_HOME/$name"
		sed -i 's/"format":2/"format":99/' "$version"/*.json
		sbx-ctl gc
		[ -d "$version" ]
		sed -i 's/"format":99/"format":2/' "$version"/*.json
		sbx-ctl gc
		[ ! -e "$version" ]
	done
}

@test "a save that cannot look into a layer fails, and leaves no file out" {
	[[ $EUID == 0 || $(field .accounts "$record") == shared ]] || skip 'newuidmap does not work under strace'
	echo new | sbx-fs write -s "$id" new
	strace -f -p "$(keeper_pid "$id")" -o /dev/null -P etc -e inject=openat:error=EIO 2>attached 3>&- &
	tracer=$!
	eventually grep -qs attach attached
	not grep -q 'not permitted' attached || skip 'strace cannot attach here'
	run --separate-stderr fc-snap save -s "$id" second
	kill $tracer
	is '.error.message | test("save root/etc: Input/output error")'
}
