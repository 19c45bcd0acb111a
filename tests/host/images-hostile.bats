#!/usr/bin/env bats
# Archives that are damaged, or made to do harm.
# shellcheck disable=SC2154 # make_victim sets it

load ../support/common
load ../support/images
load ../support/victim

setup() {
	common_setup
	own_home
}

# overwrite FILE OFFSET
overwrite() { printf X | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }

@test "a name with .. is refused, as is a hard link to the outside" {
	make_victim
	up=../../../../../../../../../../../..$victim
	for entry in "f $up/new" "h link to=$up/file" 'f a/../b'; do
		images tar bad.tar 'd a' "$entry"
		refused corrupt 'cannot have ".."' bad.tar
	done
	images tar bad.tar "l out to=$victim" 'h link to=out/file'
	refused corrupt 'no file of the image' bad.tar
	images tar base.tar 'd a'
	images tar bad.tar 'f a/.wh...'
	images oci layout base.tar bad.tar
	refused corrupt 'names no file' layout
	victim_is_whole
}

@test "absolute names and links stay inside, in one layer and across layers" {
	make_victim
	images tar 1.tar "f $victim/absolute" "l out to=$victim" "l up to=../../../../../../../../../../../..$victim" \
		"l last to=$victim/file" "l dir to=$victim" 'f out/same'
	images tar 2.tar 'f up/later' 'f out/.wh.file' 'f up/.wh..wh..opq' 'f last text=changed mode=600' 'd dir mode=0'
	images oci layout 1.tar 2.tar
	run sbx-image import app layout
	victim_is_whole
	[[ $status == 0 && $(ls "$(tree_of app)$victim") == later ]]
	sbx-image import app 1.tar
	victim_is_whole
	[ "$(cd "$(tree_of app)$victim" && echo *)" = 'absolute same' ]

	images tar loop.tar 'l a to=b' 'l b to=a' 'f a/x'
	refused limit 'too many links' loop.tar
}

@test "a manifest cannot name a file of the host" {
	images tar layer.tar 'f secret'
	images docker image layer.tar
	ln -sf "$PWD/layer.tar" image/*/layer.tar
	tar -C image -cf image.tar .
	for source in image image.tar <(cat image.tar); do refused corrupt 'lacks the file' "$source"; done
	jq -c '.[0].Layers = ["../layer.tar"]' image/manifest.json >changed && mv changed image/manifest.json
	refused corrupt 'lacks the file' image
}

@test "devices and overlayfs's marks are left out, and set-id files are out of reach" {
	images tar root.tar 'c null device=1:3' 'b disk device=8:0' 'h twin to=disk' 'f hidden' 'c hidden' 'f setid mode=6755' \
		'd dir user.overlay.opaque=y user.overlay.redirect=/etc trusted.overlay.opaque=y user.kept=1' \
		'f meta user.overlay.metacopy= user.overlay.overlay.whiteout= security.selinux=x'
	[ "$(umask 0 && sbx-image import app root.tar -o skipped)" = 4 ]
	[ "$(names_in app)" = 'dir meta setid' ]
	[ "$(cd "$(tree_of app)" && getfattr -m - dir meta | grep -E 'user|trusted' | xargs)" = user.kept ]
	[ -u "$(tree_of app)/setid" ]
	[ "$(stat -Lc %u:%a "$SBX_HOME/images/app")" = "$EUID:700" ]
}

@test "a blob, a configuration or a diff_id that does not match is refused" {
	images tar layer.tar 'f file text=content'
	images oci oci layer.tar
	for blob in oci/blobs/sha256/*; do
		cp "$blob" saved
		overwrite "$blob" 40
		refused corrupt "digest should be sha256:${blob##*/}" oci
		echo >>"$blob"
		refused corrupt 'should have' oci
		mv saved "$blob"
	done
	sbx-image import app oci

	images oci wrong layer.tar "diff_id=sha256:$(printf %064d 0)"
	refused corrupt 'layer 1 of 1: its diff_id should be' wrong
	images docker docker layer.tar
	overwrite docker/*/layer.tar 513
	refused corrupt 'diff_id should be' <(tar -C docker -c .)
	images oci odd layer.tar 'config={"Env":[7]}'
	refused corrupt 'NAME=VALUE' odd
}

@test "input that is cut short or is no image is refused, and the name keeps its image" {
	images tar root.tar 'f a zeros=2000' 'f b'
	version=$(sbx-image import app root.tar -o version)
	for bytes in 100 1000 2560 3072; do refused corrupt 'bad tar archive' <(head -c $bytes root.tar); done
	refused corrupt 'it is empty' /dev/null
	refused corrupt 'bad tar archive' "$ROOT/README.md"
	refused not_found 'No such file' absent
	refused not_found sbx-pull python:3.12
	gzip -k root.tar
	refused corrupt 'cut short' <(head -c -4 root.tar.gz)
	overwrite root.tar.gz $(($(stat -c %s root.tar.gz) - 6))
	refused corrupt 'incorrect data check' root.tar.gz
	refused corrupt 'bad compressed data' <(xz <root.tar | head -c -8)
	images tar wrapped.tar 'd rootfs/etc' 'd rootfs/bin'
	refused invalid 'everything lies in the directory rootfs' wrapped.tar
	refused invalid 'copied into itself' .

	run -1 sbx-image import app root.tar.gz
	[ "$(sbx-image list -o version app)" = "$version" ]
}

@test "size, depth and layers are bounded" {
	images tar big.tar 'f zeros zeros=3000000'
	refused limit 'expands past --max-size' --max-size 2M <(gzip <big.tar)
	sbx-image import --max-size 4M app big.tar
	images oci twice big.tar big.tar
	refused limit 'layer 2 of 2' --max-size 4M twice
	refused limit 'expands past --max-size' --max-size 4M <(cat big.tar /dev/zero)
	truncate -s 33G sparse
	refused limit 'expands past --max-size' <(tar -Sc sparse)
	images tar many.tar 'd '{1..300}
	refused limit 'expands past --max-size' --max-size 1M many.tar

	images tar deep.tar "f $(printf 'd/%.0s' {1..128})f"
	refused limit 'at most 128 parts' deep.tar
	images tar small.tar 'f a'
	mapfile -t layers < <(yes small.tar | head -n 257)
	images oci tall "${layers[@]}"
	refused limit 'more than 256 layers' tall
}

@test "a large layer is hashed in flat memory" {
	for layer in small=1 large=64000000; do
		images tar layer.tar "f file zeros=${layer#*=}"
		images docker "${layer%=*}" layer.tar
		/usr/bin/time -f %M -o "${layer%=*}.kib" sbx-image import app "${layer%=*}"
	done
	(($(<large.kib) - $(<small.kib) < 24000))
}

@test "an archive chooses neither a program to run nor how much memory to take" {
	mkdir bin
	printf '#!/bin/sh\ntouch "%s/ran"\n' "$PWD/bin" | tee bin/lrzip bin/grzip >bin/lzop
	chmod -R a+rwx bin
	for magic in 'LRZI\0\6' 'GRZipII\0\2\4:)'; do
		{ printf %b "$magic" && head -c 2000 /dev/zero; } >packed
		PATH=$PWD/bin:$PATH refused corrupt 'bad tar archive' packed
	done
	[ ! -e bin/ran ]

	[[ $BUILD != */sanitize && -z ${ASAN_OPTIONS-} ]] || skip 'the sanitizer needs more memory than the limit'
	images tar root.tar 'f file'
	xz --lzma2=dict=1GiB,mf=hc3 <root.tar >greedy.xz
	refused limit '512 MiB of memory' greedy.xz
	xz -9 <root.tar | sbx-image import app -
}

@test "a killed import leaves nothing, and gc takes what a crash left" {
	images tar root.tar 'f first' 'f second zeros=100000'
	mkfifo pipe
	started() { compgen -G "$SBX_HOME/images/.store/*/.new/root/first" >/dev/null; }
	is_empty() { [ -z "$(stored_images)" ]; }
	swept() { sbx-ctl gc && is_empty; }
	for crash in no yes; do
		sbx-image import app pipe 3>&- &
		pid=$!
		exec 8>pipe
		head -c 50000 root.tar >&8
		eventually started
		sbx-ctl gc
		started
		if [ $crash = yes ]; then
			# shellcheck disable=SC2046 # a list of pids
			kill -STOP $pid && kill -KILL $(descendants $pid) $pid
			not is_empty
			eventually swept
		else
			kill -KILL $pid
			eventually is_empty
		fi
		exec 8>&-
	done
	run -1 sbx-image list app
}
