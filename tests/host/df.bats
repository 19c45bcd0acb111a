#!/usr/bin/env bats
# sbx-ctl df, held against du.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/images

setup() {
	common_setup
	own_home
}

du_bytes() { with_power du -sB1 "$SBX_HOME" | cut -f 1; }

# mib KIND NAME FIELD prints a figure of $output in whole MiB.
mib() { jq -s --arg kind "$1" --arg name "$2" "map(select(.kind == \$kind and (.name // \"\") == \$name).$3) | add // 0 | . / 1048576 | floor" <<<"$output"; }

total() { jq "select(.kind == \"total\").$1" <<<"$output"; }

# import_layers NAME MIB... imports an image with a layer of each size.
import_layers() {
	local size layers=()
	for size in "${@:2}"; do
		[ -e "$size.tar" ] || { head -c "${size}M" /dev/urandom >data && images tar "$size.tar" "f $size copy=data"; }
		layers+=("$size.tar")
	done
	images oci "$1" "${layers[@]}"
	sbx-image import "$1" "$1" >/dev/null
}

@test "each thing counts once, and the total is that of du" {
	import_layers wide 4 2
	import_layers zbase 4
	import_layers old 3
	boot
	inside 'cd /tmp && mkdir closed && head -c 1048576 /dev/urandom >closed/one && ln closed/one two && chmod 0 closed'
	fc-snap save -s "$id" first | sbx-ctl stop
	sbx-boot --from first | sbx-exec -c 'head -c 2097152 /dev/urandom >more' | fc-snap save second | sbx-ctl stop
	eventually fc-snap remove first
	image-parts disk old link
	mv link "$SBX_HOME/link"
	no_sandboxes

	run -0 sbx-ctl df
	[ "$(total bytes)" = "$(du_bytes)" ]
	[ "$(jq -s 'map(select(.kind != "total").bytes) | add' <<<"$output")" = "$(total bytes)" ]
	[ "$(mib image zbase bytes) $(mib image zbase shared) $(mib image wide bytes) $(mib image wide shared)" = '4 0 2 4' ]
	[ "$(mib snapshot second bytes) $(mib layer '' bytes) $(mib image old bytes) $(mib other '' bytes)" = '2 1 3 0' ]
	(($(mib disk '' bytes) >= 3))
	[ "$(total reclaimable)" = 0 ]
}

@test "what it calls reclaimable is what gc frees" {
	import_layers low 2
	import_layers high 2 1
	import_layers lost 3
	image-parts disk low link
	sbx-image remove low
	rm link "$SBX_HOME/images/lost"
	mkdir -p "$SBX_HOME/kernels/current"
	for file in kernels/current/initrd-old kernels/current/initrd-new images/.new; do head -c 1M /dev/urandom >"$SBX_HOME/$file"; done
	touch -d yesterday "$SBX_HOME/kernels/current/initrd-old"

	# A fork lies on a layer that only its own life keeps.
	boot
	inside 'head -c 4194304 /dev/urandom >data'
	dead=$(sbx-fork -s "$id" -o id)
	stored_snapshots >layer
	sbx-fork -s "$id" >/dev/null
	sbx-pool fill warm -n 1
	keeper=$(keeper_pid "$dead")
	kill -KILL "$keeper"
	eventually flock -n "$SBX_HOME/sandboxes/$dead" true
	eventually flock -n "$SBX_HOME/snapshots/.store/$(<layer)" true

	run -0 sbx-ctl df
	[ "$(mib layer '' bytes) $(mib layer '' reclaimable)" = '11 7' ]
	[ "$(mib kernel '' bytes) $(mib kernel '' reclaimable) $(mib other '' reclaimable)" = '2 1 1' ]
	(($(mib disk '' reclaimable) >= 2))
	is "select(.name == \"$dead\") | .kind == \"sandbox\" and .reclaimable == .bytes"
	[ "$(field 'select(.kind == "sandbox" or .kind == "pool").kind' | xargs)" = 'sandbox sandbox sandbox pool' ]
	# The kernel writes to a sandbox's disk when it likes, so only the rest is compared.
	promised=$(($(total reclaimable) - $(field "select(.name == \"$dead\").bytes")))
	stored() { with_power du -csB1 "$SBX_HOME"/{images,snapshots,kernels} | tail -n 1 | cut -f 1; }
	before=$(stored)
	sbx-ctl gc
	[ $((before - $(stored))) = "$promised" ]
	gone "$dead"
	run -0 sbx-ctl df
	[ "$(total reclaimable)" = 0 ]
}

@test "cached steps that no image has are a kind of their own, and reclaimable once they are idle" {
	mkdir dir
	printf '%s\n' 'FROM scratch' 'COPY data /' >dir/Dockerfile
	for size in 1M 2M 4M; do
		head -c $size /dev/urandom >dir/data
		sbx-build app dir
		[ $size != 1M ] || touch -hd '8 days ago' "$SBX_HOME"/images/build-step.*
	done
	run -0 sbx-ctl df
	[ "$(field 'select(.kind == "image").name')" = app ]
	[ "$(mib image app bytes) $(mib step '' bytes) $(mib step '' reclaimable)" = '4 3 1' ]
	sbx-ctl gc
	[ "$(du_bytes)" -le $(($(total bytes) - $(total reclaimable) + 16384)) ]
	run -0 sbx-ctl df
	[ "$(mib step '' bytes) $(total reclaimable)" = '2 0' ]
}

@test "a terminal gets a table, and df takes no sandbox" {
	import_layers app 2
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" -- sbx-ctl df
	[[ ${lines[0]} =~ ^KIND\ +NAME\ +SIZE\ +SHARED\ +RECLAIMABLE && ${lines[1]} =~ ^image\ +app\ +2\.[01]M\ +0\ +0 ]]
	[[ ${lines[-1]} == total* ]]
	[ "$(sbx-ctl df -o kind,name | head -n 1)" = image,app ]
	run -2 sbx-ctl df some
	run -2 sbx-ctl df --max-size 1G
}
