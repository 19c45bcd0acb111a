#!/usr/bin/env bats
# A paused machine that cannot be resumed.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/small-home

setup() {
	is_vm || skip 'this provider has no virtual machine'
	common_setup
}

# paused_elsewhere FILTER edits the metadata of paused sandbox $id with jq, and signs it as this store would.
paused_elsewhere() {
	local saved=$SBX_HOME/sandboxes/$id/saved
	jq -c "$1" "$saved/snapshot.json" >edited
	mv edited "$saved/snapshot.json"
	/usr/bin/python3 - "$SBX_HOME/secrets/store-key" "$saved" <<-'END'
		import hmac, pathlib, sys
		key, saved = map(pathlib.Path, sys.argv[1:])
		text = b"stored text  " + (saved / "snapshot.json").read_bytes()
		(saved / "signature").write_text(hmac.new(key.read_bytes().strip(), text, "sha256").hexdigest())
	END
}

# The guest writes nothing back by itself, so whatever is on its disk was put there by the pause.
write_files() {
	inside 'echo 0 >/proc/sys/vm/dirty_writeback_centisecs' -u root
	inside 'mkdir d && for n in 1 2 3; do seq ${n}0000 >d/$n; done; echo lost >/dev/shm/f'
	expected=$(inside 'md5sum d/*')
}

@test "a machine that another VMM paused names the command that gets its files, and waits for it" {
	mkdir tools && echo kept >tools/f
	cold_boot -e KEPT=yes --mount tools:/opt/tools:ro
	write_files
	inside 'exec sleep 300' --detach
	eventually runs 'sleep 300'
	sbx-ctl pause -s "$id"
	paused_elsewhere '.needs.vmm = "other 1.0"'
	run -1 --separate-stderr sbx-ctl resume -s "$id"
	is ".error.code == \"unsupported\" and (.error.message | test(\"other 1.0.*'sbx-ctl resume --from-files $id'\"))"
	[ "$(sbx-ls -o state,processes_gone "$id")" = paused, ]

	[ "$(sbx-ctl resume --from-files -o id,state,processes_gone "$id")" = "$id,running,true" ]
	[ "$(inside 'md5sum d/*')" = "$expected" ]
	[ "$(inside 'hostname; echo $KEPT; ls /dev/shm' | xargs)" = "$id yes" ]
	run ! inside 'echo lost >/opt/tools/f'
	[[ $output == *'Read-only file system'* && $(inside 'cat /opt/tools/f') == kept ]]
	not runs 'sleep 300'
	[ ! -e "$SBX_HOME/sandboxes/$id/saved" ]
	sbx-ctl pause -s "$id"
	sbx-ctl resume -s "$id"
	[ "$(inside 'md5sum d/*')" = "$expected" ]
}

@test "a fork of a fork boots with the read-only mounts that it has inherited, unless it was given another there" {
	mkdir tools && echo kept >tools/f
	boot --mount tools:/opt/tools:ro --mount tools:/opt/other:ro
	fc-snap save -s "$id" base | sbx-ctl stop
	parent=$(fc-snap restore -o id --mount tools:/opt/other base)
	id=$(sbx-fork -s "$parent" -o id)
	sbx-ctl stop "$parent"
	sbx-ctl pause -s "$id"
	sbx-ctl resume --from-files "$id"
	run ! inside 'echo lost >/opt/tools/f'
	[[ $output == *'Read-only file system'* && $(inside 'cat /opt/tools/f') == kept ]]
	inside 'echo new >/opt/other/f'
}

@test "a paused clone boots from all its layers, and a boot that fails costs it nothing" {
	boot
	inside 'seq 50000 >below'
	fc-snap save -s "$id" base | sbx-ctl stop
	id=$(fc-snap restore -o id base)
	write_files
	sbx-ctl pause -s "$id"
	fc-snap remove base
	SBX_BOOT_TIMEOUT=1ms run -1 sbx-ctl resume --from-files "$id"
	[ "$(sbx-ctl resume -o processes_gone,state "$id")" = ,running ]
	[ "$(inside 'cat /dev/shm/f')" = lost ]
	sbx-ctl pause -s "$id"
	sbx-ctl resume --from-files "$id"
	sbx-ctl gc
	[ "$(inside 'md5sum d/*')" = "$expected" ]
	[ "$(inside 'md5sum <below')" = "$(seq 50000 | md5sum)" ]
}

@test "a disk that was not flushed at the pause takes --force" {
	boot
	write_files
	sbx-ctl pause -s "$id"
	paused_elsewhere 'del(.flushed) | .needs.vmm = "other 1.0"'
	run -1 --separate-stderr sbx-ctl resume "$id"
	is ".error.message | test(\"--from-files --force $id.*may be missing\")"
	run -1 --separate-stderr sbx-ctl resume --from-files "$id"
	is '.error.code == "denied" and (.error.message | test("not flushed.*--force"))'
	[ "$(sbx-ls -o state,processes_gone "$id")" = paused, ]
	run -2 sbx-ctl resume --force "$id"
	run -2 sbx-ctl resume --from-files --all
	sbx-ctl resume --from-files --force "$id"
	[ "$(inside 'md5sum d/*')" = "$expected" ]
}

@test "a pause on a full host flushes nothing, so the machine runs on" {
	scenario() {
		id=$(sbx-boot -o id)
		inside 'echo 0 >/proc/sys/vm/dirty_writeback_centisecs; sync' -u root
		# The guest commits its journal 5 seconds after a write, and filling the disk can take longer.
		fill_home
		inside 'seq 300000 >f'
		fails_with 'not paused' sbx-ctl pause "$id"
		empty_home
		[ "$(inside 'sync && md5sum <f')" = "$(seq 300000 | md5sum)" ]
		sbx-ctl stop "$id"
	}
	on_small_home 1G scenario
}
