#!/usr/bin/env bats
# sbx-image: the forms that it takes, what becomes of layers, and the store.
# shellcheck disable=SC2154 # common.bash sets variables

load ../support/common
load ../support/examples
load ../support/images

setup() {
	common_setup
	own_home
}

# A capability, and an ACL that lets uid 77 read, as Linux stores them.
CAPABILITY='\x01\0\0\x02\0\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0'
ACL='user::rw-,user:77:r--,group::---,mask::r--,other::---'

three_layers() {
	images tar 1.tar 'd etc' 'f etc/gone' 'f etc/back text=first' 'd hidden' 'd hidden/sub' 'f hidden/sub/old' \
		'f hidden/old' 'd dir' 'f dir/inner' 'f file text=plain' 'd usr' 'd usr/lib' 'l lib to=/usr/lib' \
		'd attrs user.old=1 user.both=1' 'f one text=shared mode=4755 owner=12:34 user.k=v' 'h two to=one' \
		'd home mode=700 owner=1234:1234 time=5' 'f home/locked mode=0 text=x owner=1234:5' 'p fifo' \
		'f "caf\xc3\xa9" text=composed' 'f "cafe\xcc\x81" text=decomposed' "f $(printf 'n%.0s' {1..200})"
	images tar 2.tar 'f etc/.wh.gone' 'f etc/.wh.back' 'd hidden' 'd hidden/sub' 'f hidden/early' \
		'f hidden/.wh..wh..opq' 'd hidden/sub' 'f hidden/late' 'l dir to=etc' 'd file' 'f lib/through text=link' 'h three to=one' \
		'd attrs mode=1777 user.both=2' 'f .wh.absent'
	images tar 3.tar 'f etc/back text=again' 'f two text=parted' 'f home/more owner=1234:1234'
}

@test "layers give the tree that umoci unpacks" {
	command -v umoci >/dev/null || skip 'umoci is not installed'
	three_layers
	images oci layout 1.tar 2.tar 3.tar
	run -0 sbx-image import app layout
	is '.name == "app" and .kind == "oci" and .layers == 3 and .files == 23'
	rootless=()
	[ "$EUID" = 0 ] || rootless=(--rootless)
	umoci unpack "${rootless[@]}" --image layout:latest bundle
	listing bundle/rootfs >expected
	listing "$(tree_of app)" | diff expected -
	grep -q "^'/usr/lib/through'" expected
	not grep -E 'gone|inner|/old' expected
}

@test "every form of an image gives the same tree, from a file or a pipe" {
	three_layers
	images oci oci 1.tar 2.tar 3.tar 3.tar
	images docker docker 1.tar 2.tar 3.tar 3.tar
	sbx-image import first oci >first.json
	listing "$(tree_of first)" >expected
	for form in oci docker; do
		tar -C $form -cf $form.tar .
		gzip -k $form.tar
		for source in $form.tar $form.tar.gz <(cat $form.tar); do
			[ "$(sbx-image import app "$source" -o kind,digest)" = "$form,$(jq -r .digest first.json)" ]
			listing "$(tree_of app)" | diff expected -
		done
	done
	# Two images, and the four layers that they share.
	[ "$(stored_images | wc -l)" = 6 ]
}

@test "a root tarball can have any compression, and a directory needs none" {
	mkdir -p root/etc
	echo text >root/etc/file
	ln root/etc/file root/link
	: >root/.wh.plain
	truncate -s 1G root/sparse
	tar -C root -Scf root.tar .
	for compress in cat gzip bzip2 xz 'xz -F lzma' zstd lz4; do
		command -v "${compress%% *}" >/dev/null || continue
		[ "$($compress <root.tar | sbx-image import app - -o kind,files,size)" = tarball,5,1073741829 ]
	done
	{ head -c 700 root.tar | gzip && tail -c +701 root.tar | gzip && head -c 99 /dev/zero; } | sbx-image import app -
	[ "$(names_in app)" = '.wh.plain etc etc/file link sparse' ]

	python3 -IS -c 'import socket; socket.socket(socket.AF_UNIX).bind("root/socket")'
	ln -s root pointer
	[ "$(sbx-image import app pointer -o kind,files,size)" = directory,5,1073741829 ]
	[ "$(stat -c %u:%g "$(tree_of app)"/sparse)" = "$(stat -c %u:%g "$(tree_of app)")" ]
	(($(stat -c %b "$(tree_of app)"/sparse) < 1000))
	[ "$(stat -c %h "$(tree_of app)"/link)" = 2 ]
}

@test "the host's platform is picked from an index, and --ref picks among images" {
	for name in other plain fancy; do images tar $name.tar "f $name"; done
	images oci multi other.tar platform=yes architecture=mips64
	refused unsupported 'only for linux/mips64' multi
	images oci multi fancy.tar platform=yes variant=v9
	images oci multi plain.tar platform=yes nest=yes
	sbx-image import app multi
	[ "$(names_in app)" = plain ]

	for form in oci docker; do
		images $form $form plain.tar ref=docker.io/library/a:1
		images $form $form fancy.tar ref=b:2
		refused invalid 'pick one with --ref: a:1 b:2' $form
		refused not_found 'no image c, only: a:1 b:2' --ref c $form
		sbx-image import --ref b:2 app $form
		[ "$(names_in app)" = fancy ]
	done
	images docker foreign other.tar architecture=mips64
	refused unsupported 'is for linux/mips64' foreign
}

# disk_says COMMAND prints debugfs's answer about the file "disk" on one line.
disk_says() { PATH=$PATH:/usr/sbin:/sbin debugfs -R "$1" disk 2>/dev/null | tr -s ' \n' '  '; }

@test "a disk has the true owners, modes, links and attributes, whichever ids the caller has" {
	odd=$'odd"\n!touch injected\n'
	images tar root.tar 'd home mode=700 owner=1234:1235' 'f home/locked mode=0 text=secret owner=1234:5' \
		'f setid mode=6755 owner=7:8 user.k=v' 'h twin to=setid' 'l link to=setid owner=9:9' \
		"f ping 'security.capability=$CAPABILITY'" "f acl SCHILY.acl.access=$ACL" 'f far owner=100000:100001' \
		"d inherit SCHILY.acl.default=$ACL" 'f inherit/plain' "f '$odd' owner=3:4" 'f reused owner=6:6' 'f reused'
	sbx-image import app root.tar
	image-parts disk app disk
	PATH=$PATH:/usr/sbin:/sbin e2fsck -fn disk
	[[ $(disk_says 'stat home') == *'Mode: 0700 '*'User: 1234 Group: 1235 '* ]]
	[[ $(disk_says 'stat home/locked') == *'Mode: 0000 '*'User: 1234 Group: 5 '* ]]
	[ "$(disk_says 'cat home/locked')" = secret ]
	[[ $(disk_says 'stat twin') == *'Mode: 06755 '*'User: 7 Group: 8 '*'Links: 2 '*'user.k (1) = "v"'* ]]
	[[ $(disk_says 'stat link') == *'User: 9 Group: 9 '* ]]
	[[ $(disk_says 'stat far') == *'User: 100000 Group: 100001 '* ]]
	[[ $(disk_says 'stat reused') == *'User: 0 Group: 0 '* ]]
	[[ $(disk_says 'stat ping') == *'User: 0 Group: 0 '*'security.capability (20) = 01 00 00 02 00 04 00 '* ]]
	[[ $(disk_says 'stat acl') == *'Mode: 0640 '*'posix_acl_access '*' 02 00 04 00 4d 00 00 00 '* ]]
	[[ $(disk_says 'stat inherit') == *'posix_acl_default '*' 02 00 04 00 4d 00 00 00 '* ]]
	[[ $(disk_says 'stat inherit/plain') == *'Mode: 0644 '* && $(disk_says 'stat inherit/plain') != *acl* ]]
	[[ $(disk_says 'ls -p') == *'/100644/3/4/odd"'* ]]
	[ -z "$(with_power find . -name injected)" ]

	image-parts disk app again
	[ disk -ef again ]
}

@test "a tree for other ids is made from the first, and regains the owners that it lacked" {
	need_root 'a change of ids'
	images tar root.tar 'd home mode=700 owner=1234:1235' 'f home/f mode=4000 owner=5:6 user.k=v' 'h g to=home/f'
	sbx-image import app root.tar
	listing "$(tree_of app)" >expected
	usual=$(tree_of app)
	own=$(image-parts own app)
	listing "$own" | diff <(sed -E 's/ [0-9]+:[0-9]+/ 0:0/' expected) -

	# As if the caller had had a single id at the import.
	rm -r "${usual%/*}"
	stored=${usual%/*/root}/image.json
	jq -c '.ids = {several: false, uid: 0, gid: 0}' "$stored" >changed && cp changed "$stored"
	listing "$(image-parts usual app)" | diff expected -
}

@test "list and remove, and the names that are refused" {
	images tar root.tar 'f file'
	sbx-image import b root.tar
	sbx-image import a root.tar
	[ "$(sbx-image list -o name,kind | xargs)" = 'default,builtin host,builtin a,tarball b,tarball' ]
	run -0 sbx-image list a
	is '(.version | test("^[a-z0-9]{20}$")) and (.created | fromdate > 0) and (has("format") or has("ids") | not)'
	for name in default host ../x .store ''; do
		run -1 --separate-stderr sbx-image import "$name" root.tar
		is '.error.code == "invalid"'
	done
	run -2 sbx-image import a
	run -2 sbx-image list --ref x

	sed -i 's/"format":2/"format":3/' "$SBX_HOME/images/b/image.json"
	run -1 --separate-stderr sbx-boot -i b
	is '.error.code == "unsupported" and (.error.message | test("image b is stored in format 3"))'
	run -1 --separate-stderr sbx-image remove a absent b
	[ "$(field '.state // .error.code' | xargs)" = 'removed not_found removed' ]
	[ -z "$(stored_images)" ]
	run -1 --separate-stderr sbx-boot -i a
	is '.error.code == "not_found"'
}

@test "an image in use stays, and a replaced one goes after its last user" {
	shell_layer root.tar
	old=$(sbx-image import app root.tar -o version)
	boot -i app
	run -1 --separate-stderr sbx-image remove app
	is '.error.code == "denied"'
	new=$(sbx-image import app root.tar -o version)
	sbx-ctl gc
	[[ $(stored_images | wc -l) == 4 && $(stored_images) == *$old* ]]
	inside 'ls /bin/sh'
	sbx-ctl stop -s "$id"
	only_new() { sbx-ctl gc && [[ $(stored_images | wc -l) == 2 && $(stored_images) == *$new* ]]; }
	eventually only_new
}

@test "a new import makes a pool's members and a prewarmed snapshot out of date" {
	for text in old new; do shell_layer $text.tar 'd tmp mode=1777' "f text text=$text"; done
	warm() { sbx-prewarm warm -n 1 -i app --setup '/bin/busybox cp /text copy'; }
	sbx-image import app old.tar
	sbx-pool fill plain -n 1 -i app
	warm
	version=$(fc-snap list -o version prewarm.warm)
	warm
	[ "$(fc-snap list -o version prewarm.warm)" = "$version" ]
	[ "$(sbx-pool status -o ready plain)" = 1 ]

	sbx-image import app new.tar
	[ "$(sbx-pool status -o ready plain)" = 0 ]
	[ "$(sbx-run --pool plain -c 'cat /text' </dev/null)" = new ]
	warm
	[ "$(sbx-run --pool warm -c 'cat copy' </dev/null)" = new ]
	run -1 --separate-stderr sbx-image remove app
	is '.error.message | test("feeds a pool")'
}

@test "the manual's examples work, but for the kernel's, which tests/vm runs" {
	sed '/^Make the guest kernel/,$d' "$ROOT/man/sbx-image.1" >page
	run_examples page
}

@test "progress shows on a terminal, and is cleared before the record" {
	images tar root.tar 'f zeros zeros=100000'
	# The input lasts until progress has been seen and a key is typed.
	run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" 'wait: MiB' 'type:\n' -- bash -c \
		'{ cat root.tar; until read -rt 0.05; do head -c 512 /dev/zero; done; } | sbx-image import app - -o kind'
	[[ $output == *$'\rsbx-image: 0.'?$' MiB\e[K'*$'\r\e[Ktarball'* ]]
}

@test "list passes over an image that is removed meanwhile" {
	images tar layer.tar 'f file'
	for name in first second; do sbx-image import $name layer.tar; done
	# The listing has its names, and waits at the first of these.
	exec {lock}<"$SBX_HOME/images/first"
	flock "$lock"
	sbx-image list -o name >listed 3>&- {lock}<&- &
	lister=$!
	eventually grep -qx host listed
	sbx-image remove second
	flock -u "$lock"
	wait $lister
	[ "$(xargs <listed)" = 'default host first' ]
}
