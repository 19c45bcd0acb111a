#!/usr/bin/env bats
# What users have stored still opens. Each directory in tests/formats was written once, by make.sh there.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	own_home
	[ "$(uname -m)" = x86_64 ] || skip 'the fixtures are of x86-64'
}

# for_each_home COMMAND runs it with a copy of each stored state directory, and $fixture set.
for_each_home() {
	need_root 'a state directory with its owners'
	for fixture in "$ROOT"/tests/formats/*/; do
		export SBX_HOME=$PWD/home.$((++copies))
		mkdir -m 700 "$SBX_HOME"
		tar -C "$SBX_HOME" --numeric-owner --xattrs -xzf "$fixture/home.tar.gz"
		sbx-ctl gc >/dev/null
		"$1"
		common_teardown
	done
}

has_image_files() {
	sbx-fs put -s "$id" "$(command -v busybox)" busybox >/dev/null
	run -0 --separate-stderr sbx-exec -s "$id" -u root -- ./busybox sh -c 'cat /etc/soft; stat -c "%a %h" /etc/text; wc -c </holes' </dev/null
	[ "$(xargs <<<"$output")" = 'from the image 640 2 1048580' ]
	[ "$(field .accounts "$record")" = shared ] ||
		[ "$(sbx-exec -s "$id" -- ./busybox stat -c %u,%g /etc/text </dev/null)" = 5,6 ]
}

is_clone() {
	has_image_files
	[ "$(sbx-exec -s "$id" -- ./busybox sh -c 'cat saved; echo $KEPT' </dev/null | xargs)" = 'from the sandbox yes' ]
	[ "$(field '[.labels.team, .limits.pids] | @csv' "$record")" = '"a",77' ]
}

@test "an image boots" {
	image() { cold_boot -i tiny && has_image_files; }
	for_each_home image
}

@test "a snapshot of files is intact, and restores" {
	snapshot() {
		[ "$(fc-snap verify files -o state)" = intact ]
		cold_boot --from files
		is_clone
	}
	for_each_home snapshot
}

@test "a store that has been used is a link, which keeps the collector of 0.1.0 out" {
	sheltered() {
		before=$(ls "$SBX_HOME"/{images,snapshots}/.store/)
		# A kill in the midst of the change leaves this.
		[ -L "$SBX_HOME/images/.store" ] || ln -s .versions "$SBX_HOME/images/.versions"
		seq 8 | xargs -P 8 -I{} sh -c 'sbx-image list tiny && fc-snap verify files' >/dev/null
		[[ -L $SBX_HOME/images/.store && -L $SBX_HOME/snapshots/.store ]]
		[ "$(ls "$SBX_HOME"/{images,snapshots}/.store/)" = "$before" ]
	}
	for_each_home sheltered
}

@test "a kill or a full disk at any step of that change costs nothing that was stored" {
	need_root 'a state directory with its owners'
	strace -o /dev/null true || skip 'strace does not work here'
	for fault in {symlinkat,renameat2}:{signal=KILL,error=ENOSPC}; do
		export SBX_HOME=$PWD/home.$((++copies))
		mkdir -m 700 "$SBX_HOME"
		tar -C "$SBX_HOME" --numeric-owner --xattrs -xzf "$ROOT/tests/formats/1/home.tar.gz"
		for first_use in 'sbx-image list tiny' 'fc-snap verify files'; do
			# shellcheck disable=SC2086 # a command and its words
			ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS-} strace -o trace -e "inject=$fault" $first_use >/dev/null || true
			grep -qE 'INJECTED|killed by SIGKILL' trace
		done
		sbx-ctl gc >/dev/null
		[ "$(fc-snap verify files -o state)" = intact ]
		cold_boot --from files
		is_clone
		sbx-image list tiny >/dev/null
		[[ -L $SBX_HOME/images/.store && -L $SBX_HOME/snapshots/.store ]]
		common_teardown
	done
}

@test "a stored image or snapshot can lie below a new one, which outlasts its name" {
	layered() {
		cold_boot -i tiny
		sbx-image commit -s "$id" made
		cold_boot --from files
		fc-snap save -s "$id" later
		sbx-ctl stop --all
		sbx-pool drain warm
		sbx-image remove tiny
		fc-snap remove files
		[ "$(fc-snap verify later -o state)" = intact ]
		cold_boot -i made
		has_image_files
		fc-snap export later | fc-snap import copy
		for name in later copy; do
			cold_boot --from $name
			is_clone
		done
	}
	for_each_home layered
}

@test "an exported snapshot imports" {
	for fixture in "$ROOT"/tests/formats/*/; do
		gzip -dc "$fixture/export.tar.gz" | fc-snap import files
		[ "$(fc-snap verify files -o state)" = intact ]
		cold_boot --from files
		is_clone
		common_teardown
	done
}

@test "a snapshot of an OCI image keeps the account that owns its files, and says that it lacks the ENTRYPOINT" {
	gzip -dc "$ROOT/tests/formats/1/oci-export.tar.gz" | fc-snap import oci
	run -0 sbx-run --from oci --put "$(command -v busybox)" -- ./busybox sh -c 'cat saved; echo $USER $PWD' </dev/null
	[ "$(xargs <<<"$output")" = 'from the sandbox user /app' ]
	run -125 sbx-run --from oci </dev/null
	[[ $output == *'import or pull the image again and remake snapshots'* ]]
}

@test "a pool keeps its options and counts" {
	pool() {
		[ "$(sbx-pool status warm -o from,size,hits)" = files,1,1 ]
		record=$(sbx-pool take warm)
		id=$(field .id "$record")
		is_clone
		[ "$(sbx-exec -s "$id" -- ./busybox sh -c 'echo $POOLED' </dev/null)" = yes ]
	}
	for_each_home pool
}

@test "a paused machine keeps its name, token, policy and log, and a memory snapshot its metadata" {
	machine() {
		[ "$(sbx-ls -o name,state,labels.team)" = nap,paused,b ]
		[ "$(sbx-token derive nap -o token)" = "$(<"$fixture/token")" ]
		[ "$(SBX_TOKEN=$(<"$fixture/token") sbx-egress show -s nap -o egress.allow.0)" = a.test ]
		[ "$(sbx-egress log -s nap -o host,verdict)" = b.test,deny ]
		[ "$(fc-snap list -o name,kind,labels.team | grep ^memory)" = memory,memory,b ]
		# These get as far as the parts that were emptied, or as another QEMU.
		for command in 'sbx-ctl resume -s nap' 'fc-snap restore -p qemu memory'; do
			# shellcheck disable=SC2086 # a command line
			run -1 --separate-stderr $command
			is '.error.message | test("has the wrong size|needs the (vmm|processor)|is not installed")'
		done
	}
	for_each_home machine
}

@test "the gateway takes its stored key" {
	key() {
		cp "$SBX_HOME/secrets/api-key" key
		unshare --net sh -ec 'busybox ip link set lo up; timeout 60 sbx-serve >ready 3>&- &
			until [ -s ready ]; do kill -0 $!; sleep 0.05; done
			curl -sS --noproxy "*" -H "X-API-Key: $(cat key)" 127.0.0.1:8080/v2/sandboxes >listed; kill $!; rm ready'
		[ "$(jq -r '.[].state' listed)" = paused ]
	}
	for_each_home key
}

@test "a results file keeps its job from running again" {
	for fixture in "$ROOT"/tests/formats/*/; do
		cp "$fixture/results.jsonl" .
		run -1 --separate-stderr sbx-batch --from files --results results.jsonl "$fixture/jobs.jsonl"
		[ "$(jq -S . <<<"$output")" = "$(jq -S . "$fixture/results.jsonl")" ]
	done
}

@test "a volume in each form keeps its size and its files" {
	need_root 'a state directory with its owners'
	for fixture in "$ROOT"/tests/formats/volumes-*.tar.gz; do
		export SBX_HOME=$PWD/home.$((++copies))
		mkdir -m 700 "$SBX_HOME"
		tar -C "$SBX_HOME" --numeric-owner -xzf "$fixture"
		sbx-ctl gc
		[ "$(sbx-volume list -o name,form,size | xargs)" = "$(printf '%s,%s,16777216\n' device{,} directory{,} disk{,} | xargs)" ]
		# tests/vm/volumes.bats reads the third.
		for name in device directory; do
			[ "$(sbx-run --volume "$name:/v" -c 'cat /v/text; stat -c "%a %u" /v/text' </dev/null | xargs)" = "$name 640 1000" ]
		done
	done
}
