#!/usr/bin/env bats
# Work moves between providers as an image.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash sets variables

load ../support/common
load ../support/images

LOOK='cd /data && find . | sort | xargs stat -c "%N %F %a %u:%g" && find . -type f | sort | xargs stat -c "%n %h %Y" &&
	find . -type f | sort | xargs md5sum; echo $PWD $OLDPWD $A $B'

import_work() {
	head -c 2M /dev/urandom >large
	shell_layer base.tar 'd data' 'f data/large copy=large' 'f data/gone' 'f data/tree/deep/file' 'f data/renewed/old' \
		'f data/moved/sub/file text=moved' 'f data/edited text=before' 'f data/mode' 'f data/to-dir' \
		'f data/to-link/file' 'l data/was-link to=moved' 'f data/one text=1' 'h data/two to=data/one' 'd app'
	images oci work base.tar 'config={"Env":["A=image"],"WorkingDir":"/app"}'
	sbx-image import work work >/dev/null
}

top_kib() { with_power du -sk "$SBX_HOME/$(jq -r '.below[-1]' "$SBX_HOME/images/$1/image.json")" | cut -f 1; }

look_on_ns() { sbx-run -p ns -i "$1" -c "$LOOK" </dev/null; }

@test "a commit stores what changed, runs on ns, and comes back with more" {
	import_work
	mkdir outside
	boot -i work -e B=sandbox
	inside 'cd /data && rm -r gone tree renewed to-dir to-link was-link && mkdir renewed to-dir was-link &&
		echo new >renewed/new && ln renewed/new to-dir/same && echo real >was-link/file && ln -s "$OUT" to-link &&
		mv moved renamed && chmod 4711 mode && cp -p edited time && printf BEFORE >edited && touch -r time edited' \
		-e "OUT=$PWD/outside"
	[ "$EUID" != 0 ] || inside 'chown 1234:77 /data/renewed/new'
	expected=$(inside "$LOOK")
	[[ $expected == *renamed/sub/file*'/data /app image sandbox' ]]
	[ "$(sbx-image commit -s "$id" first -o committed)" = first ]
	inside 'echo later >/data/later'
	(($(top_kib first) < 512))
	has_no_entries outside
	[ "$(jq -c '.below[:-1]' "$SBX_HOME/images/first/image.json")" = "$(jq -c .below "$SBX_HOME/images/work/image.json")" ]

	# A machine's kernel is the workload's, so its word on a size counts for nothing.
	if is_vm; then
		inside 'truncate -s 33G /hole'
		run -1 --separate-stderr sbx-image commit -s "$id" refused
		is '.error.code == "limit"'
		[ ! -L "$SBX_HOME/images/refused" ]
		inside 'rm /hole'
	fi
	sbx-ctl stop -s "$id"
	sbx-image remove work

	cold_boot -p ns -i first
	diff <(echo "$expected") <(inside "$LOOK")
	inside 'test ! -e /.dockerenv && rm /data/large && echo more >/data/more'
	expected=$(inside "$LOOK")
	sbx-image commit -s "$id" second
	diff <(echo "$expected") <(sbx-run -i second -c "$LOOK" </dev/null)
}

@test "a clone is committed whole after its image has gone" {
	shell_layer base.tar 'f data/kept text=kept' 'f data/gone'
	sbx-image import passing base.tar
	boot -i passing
	inside 'rm /data/gone' -u root
	fc-snap save -s "$id" saved | sbx-ctl stop
	sbx-image remove passing
	boot --from saved
	inside 'echo new >/data/new' -u root
	sbx-image commit -s "$id" whole
	[ "$(look_on_ns whole)" = "$(inside "$LOOK")" ]
	[ "$(names_in whole | grep -o 'data[^ ]*' | xargs)" = 'data data/kept data/new' ]
}

@test "a commit sees one moment of a busy disk, which then takes writes again, and needs a running machine" {
	is_vm || skip 'only a virtual machine is not frozen for a commit'
	boot
	inside 'echo 0 >first; echo 0 >second'
	sbx-exec -s "$id" --detach -c 'n=0; while n=$((n + 1)); do echo $n >>first; echo $n >>second; done'
	eventually inside 'grep -qx 10 second'
	sbx-image commit -s "$id" busy
	read -r first second < <(sbx-run -p ns -i busy -c 'echo $(tail -n 1 first) $(tail -n 1 second)' </dev/null)
	((second >= 10 && (first == second || first == second + 1)))
	eventually inside "grep -qx $((first + 1)) second"

	sbx-ctl pause "$id"
	run -1 --separate-stderr sbx-image commit -s "$id" refused
	is '.error.code == "denied" and (.error.message | test("paused"))'
	[ ! -L "$SBX_HOME/images/refused" ]
}
