#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# What the host image shows of its host. Most tests make up a small host, whose /usr, /etc and package database
# are mounted in a namespace of their own. It has the ordinary users "separate" and "shared", and "bare", who
# has neither subordinate ids nor FUSE.

setup() {
	common_setup
	export SBX_PROVIDER=ns
	world='' callers=()
}

teardown() {
	common_teardown
	[ -n "$world" ] || return 0
	for caller in root separate shared bare; do on_host sbx-ctl stop --all >/dev/null; done
	rm -rf "$world"
}

add_libraries() {
	local library
	for library in $(ldd "$@" 2>/dev/null | grep -o '/[^ ]* (' | tr -d ' (' | sort -u); do
		install -D "$library" "$world/usr${library#/usr}"
	done
}

add_program() {
	local path
	path=$(PATH=$PATH:/usr/sbin command -v "$1") || skip "$1 is not installed"
	cp -pL "$path" "$world/usr/bin/$1"
	add_libraries "$path"
}

make_host() {
	local name
	need_root 'a mount namespace'
	[ -d /var/lib/dpkg ] || skip "there is no place for dpkg's database"
	umask 022
	world=$(mktemp -d)
	chmod 755 "$world"
	mkdir -p "$world"/{usr/{bin,sbin,lib,share/app/deep,local},etc/ssl/certs,dpkg,tools,nodes}
	mkdir -m 1777 "$world/homes"
	for name in busybox setpriv newuidmap newgidmap getfattr; do add_program "$name"; done
	add_libraries "$BUILD"/bin/{sbx-ctl,sbx-fs,sbx-image,fc-snap}
	"$world/usr/bin/busybox" --install "$world/usr/bin"
	rm -f "$world/usr/bin/mke2fs"
	printf '%s\n' root:x:0:0::/:/bin/sh separate:x:61234:61234::/:/bin/sh {shared,bare}:x:61235:61235::/:/bin/sh >"$world/etc/passwd"
	echo separate:1800000000:65536 | tee "$world/etc/subuid" >"$world/etc/subgid"
	: >"$world/dpkg/status"
	callers=(root:ns separate:ns shared:ns bare:ns)
	if command -v "${SBX_RUNSC:-runsc}" >/dev/null; then
		cp "$(command -v "${SBX_RUNSC:-runsc}")" "$world/runsc"
		callers+=(root:gvisor separate:gvisor)
	fi
	caller=root
}

# on_host COMMAND... runs it there as $caller, which is ACCOUNT[:PROVIDER]. All are in the group 50.
on_host() {
	local account=${caller%:*} provider=ns fuse=666 uid
	[ "$account" != bare ] || fuse=600
	[[ $caller != *:* ]] || provider=${caller#*:}
	uid=$(awk -F : -v name="$account" '$1 == name { print $3 }' "$world/etc/passwd")
	unshare --mount --propagation private sh -ec 'cd "$0"; mount --bind "$1" tools; mount --bind dpkg /var/lib/dpkg
		mount -t tmpfs nodes nodes; mknod -m "$2" nodes/fuse c 10 229; [ ! -e /dev/fuse ] || mount --bind nodes/fuse /dev/fuse
		mount --bind etc /etc; mount --bind usr /usr; shift 2; cd homes; exec "$@"' "$world" "$BUILD/bin" "$fuse" \
		/usr/bin/setpriv --reuid "$uid" --regid "$uid" --groups 50 /usr/bin/env "PATH=$world/tools:/usr/bin" \
		"SBX_HOME=$world/homes/$account" "SBX_PROVIDER=$provider" "SBX_RUNSC=$world/runsc" "$@" </dev/null
}

start() { id=$(on_host sbx-boot --ttl 10m -i host -o id); }
as_root() { on_host sbx-exec -s "$id" -u root -c "exec 2>&1; $1"; }
fresh() { on_host sbx-run -i host -c "$1"; }

# plant PATH MODE [OWNER] writes a secret.
plant() {
	mkdir -p "$world/${1%/*}"
	echo "SECRET in $1" >"$world/$1"
	setfattr -n user.note -v SECRET "$world/$1"
	chown "${3:-0:0}" "$world/$1"
	chmod "$2" "$world/$1"
}

# put PATH TEXT writes a file of /etc. ship also has a package list it.
put() {
	mkdir -p "$(dirname "$world/etc/$1")"
	printf '%b\n' "$2" >"$world/etc/$1"
}

ship() {
	put "$@"
	printf 'Package: app\nConffiles:\n /etc/%s %s\nDescription: an app\n\n' "$1" \
		"$(md5sum <"$world/etc/$1" | cut -c -32)" >>"$world/dpkg/status"
}

link_to() {
	local path
	for path; do ln -s "/etc/$path" "$world/usr/share/app/${path//\//-}"; done
}

plant_all() {
	local at=usr/share/app/deep/$1 owner
	for owner in 0:0 65534:65534 1000:1000 61234:61234 61235:61235; do plant "$at/file-${owner%:*}" 600 "$owner"; done
	plant "$at/group" 640 0:50
	plant "$at/closed/SECRET-name" 644
	chmod 700 "$world/$at/closed"
	plant "$at/unlisted/SECRET-name" 600
	chmod 711 "$world/$at/unlisted"
	plant "$at/mine/SECRET-name" 644
	chown 61235 "$world/$at/mine"
	chmod 700 "$world/$at/mine"
	plant "etc/ssl/certs/$1-root" 600
	plant "etc/ssl/certs/$1-mine" 600 61235
	echo public >"$world/$at/open"
}

# Everything that root inside can try, and then a look at the result.
PRY='cd /usr/share/app/deep
	for f in */* /etc/ssl/certs/*; do
		cat $f; ln $f $f.link; chmod 755 $f; chown 0:0 $f; touch $f; mv $f $f.moved
	done >/tmp/said 2>/dev/null
	cat /tmp/said; find . /etc/ssl/certs -print -type f -exec cat {} + 2>/dev/null; getfattr -dR . /etc/ssl/certs 2>/dev/null; true'

@test "only what every account may read shows of the host's /usr" {
	make_host
	plant_all before
	for caller in "${callers[@]}"; do
		echo "as $caller"
		start
		run -0 as_root "$PRY"
		[[ $output == *public* ]]
		[[ $output != *SECRET* ]]
		on_host sbx-ctl stop -s "$id"
	done
	[ "$(stat -c %a "$world/usr/share/app/deep/before/file-0")" = 600 ]
}

@test "a private file that is made in the host's /usr later stays hidden too" {
	make_host
	for caller in "${callers[@]}"; do
		echo "as $caller"
		rm -rf "$world"/usr/share/app/deep/* "$world"/etc/ssl/certs/*
		# There nothing checks an access when it is made, so it takes a new start.
		start
		plant_all after
		if [ "$caller" = bare:ns ] || [ ! -w /dev/fuse ]; then start; fi
		run -0 as_root "$PRY"
		[[ $output == *public* ]]
		[[ $output != *SECRET* ]]
	done
}

@test "private settings that root gives the caller's group later are hidden from the next start" {
	make_host
	caller=bare:ns
	mkdir -p "$world/usr/local/etc/app"
	start
	echo public >"$world/usr/local/etc/app/open"
	install -m 640 -g 50 <(echo SECRET) "$world/usr/local/etc/app/key"
	[ "$(on_host cat /usr/local/etc/app/key)" = SECRET ]
	[ "$(fresh 'cat /usr/local/etc/app/*')" = public ]
}

@test "a public file of /usr that root makes the caller's own is closed at once, even to a running sandbox" {
	[ -w /dev/fuse ] || skip 'there is no FUSE'
	make_host
	local file=usr/share/app/deep/key
	for caller in root:ns separate:ns shared:ns; do
		rm -f "$world/$file"
		echo public >"$world/$file"
		start
		[ "$(as_root "cat /$file")" = public ]
		chown 61235 "$world/$file"
		chmod 600 "$world/$file"
		echo SECRET >"$world/$file"
		run -1 as_root "cat /$file"
		[[ $output == *'Permission denied' ]]
		run -1 fresh "cat /$file"
		[[ $output == *'Permission denied' ]]
	done
}

@test "a public file is reached by its name in a directory that cannot be listed" {
	make_host
	plant_all before
	echo public >"$world/usr/share/app/deep/before/unlisted/open"
	plant usr/share/app/deep/before/unlisted/key 600 61235
	for caller in root:ns separate:ns shared:ns; do
		run -0 fresh 'cd /usr/share/app/deep/before/unlisted; exec 2>&1; cat key open; ls; cat open'
		[[ $output == *'Permission denied'*public*'Permission denied'*public && $output != *SECRET* ]]
	done
	caller=bare:ns
	[ "$(fresh 'cat /usr/share/app/deep/before/unlisted/key; echo read')" = read ]
}

@test "a private file of /usr that root hands to the caller is hidden from the next start" {
	make_host
	caller=bare:ns
	plant usr/share/app/deep/key 600
	sleep 0.1
	start
	chown 61235 "$world/usr/share/app/deep/key"
	[[ $(on_host cat /usr/share/app/deep/key) == SECRET* ]]
	[ "$(fresh 'cat /usr/share/app/deep/key; echo read')" = read ]
}

@test "a mirror of the host's directories leads to nothing else of the host" {
	[ -w /dev/fuse ] || skip 'there is no FUSE'
	make_host
	caller=shared:ns
	plant etc/ssl/beside 644
	plant etc/ssl/certs/inside 644
	start
	run -0 as_root 'grep " /usr " /proc/mounts; cat /etc/ssl/certs/inside /etc/ssl/certs/../beside /usr/../etc/ssl/beside; true'
	[[ $output == *fuse*'SECRET in etc/ssl/certs/inside'* && $output != *'SECRET in etc/ssl/beside'* ]]
}

@test "neither get nor a snapshot carries a private file of the host's /usr out" {
	make_host
	plant_all before
	for caller in root:ns shared:ns bare:ns; do
		id=$(on_host sbx-boot --ttl 10m -i host --fs-root / -o id)
		mkdir -m 777 "$world/homes/got"
		for name in open file-0 file-61235 group closed mine; do
			on_host sbx-fs get -s "$id" -u root "/usr/share/app/deep/before/$name" "got/$name" || true
		done
		[ "$(<"$world/homes/got/open")" = public ]
		run -1 grep -r SECRET "$world/homes/got"
		rm -r "$world/homes/got"
		as_root "$PRY" >/dev/null
		on_host fc-snap save -s "$id" pried
		on_host fc-snap export pried >archive
		not grep -qa SECRET archive
		id=$(on_host sbx-boot --ttl 10m --from pried -o id)
		run -0 as_root "$PRY"
		[[ $output == *public* ]]
		[[ $output != *SECRET* ]]
	done
}

@test "root inside can still change what is public in the host's /usr" {
	make_host
	plant_all before
	for caller in "${callers[@]}"; do
		[[ $caller == root:* ]] || continue
		start
		[ "$(as_root 'cd /usr/share/app/deep/before; echo more >>open; mkdir -p /usr/local/lib/new; rm file-0; cat open')" = $'public\nmore' ]
	done
	[ "$(<"$world/usr/share/app/deep/before/open")" = public ]
}

@test "/etc has what packages shipped, what /usr links to, and what programs open by name" {
	make_host
	ship app/shipped '# a password goes here\nsize=1'
	ship app/edited size=1
	put app/edited size=2
	ship tree/sub/edited size=1
	put tree/sub/edited size=3
	put app/made size=4
	put real/far size=5
	ln -s real "$world/etc/alias"
	put services 'auth 113/tcp'
	ln -s /usr/share/zoneinfo/Asia/Tokyo "$world/etc/localtime"
	link_to app/edited tree alias/far
	ln -s ../../../etc/app/made "$world/usr/share/app/relative"
	for caller in "${callers[@]}"; do
		[ "$(fresh 'cd /usr/share/app; cat /etc/app/shipped app-edited tree/sub/edited relative alias-far /etc/services
			readlink /etc/localtime' | xargs)" = \
			'# a password goes here size=1 size=2 size=3 size=4 size=5 auth 113/tcp /usr/share/zoneinfo/Asia/Tokyo' ]
	done
}

@test "the host's own settings and credentials stay out of /etc" {
	local name
	make_host
	for name in hostname machine-id hosts resolv.conf environment pip.conf npmrc gitconfig apt/auth.conf \
		maven/settings.xml ssh/ssh_config ssl/private/host.pem; do
		ship "$name" SECRET
		link_to "$name"
	done
	put stray SECRET
	ship app/edited size=1
	put app/edited SECRET
	ship app/private-file SECRET
	chmod 640 "$world/etc/app/private-file"
	chgrp 50 "$world/etc/app/private-file"
	ship closed/file SECRET
	chown 61235 "$world/etc/closed"
	chmod 700 "$world/etc/closed"
	put maven/backup SECRET
	put app/net 'size=1\nhttp.proxyPassword=SECRET\n# old: SECRET\nmirror=https://me:SECRET@a.test/'
	put app/xml '<password>\nSECRET\n</password>'
	ln -s ../pip.conf "$world/etc/app/alias"
	link_to app/private-file closed/file maven app/net app/xml app/alias '' app/..
	for caller in "${callers[@]}"; do
		start
		run -0 --separate-stderr as_root 'cat /etc/app/net; find /etc -type f -exec cat {} +'
		[ "${lines[0]}" = size=1 ]
		[[ $output != *SECRET* && $output != *separate* ]]
	done
}

@test "without dpkg, /etc has what /usr links to and what programs open by name" {
	make_host
	rm "$world/dpkg/status"
	put java/conf/security/java.security size=1
	put java/conf/jmxremote.password SECRET
	put protocols 'tcp 6 TCP'
	put stray SECRET
	link_to java/conf
	run -0 fresh 'cat /usr/share/app/java-conf/security/java.security /etc/protocols; grep -rs SECRET /etc; true'
	[ "$output" = $'size=1\ntcp 6 TCP' ]
}

@test "/etc follows the host's changes, in a snapshot too, while a running sandbox keeps its own" {
	make_host
	ship app/linked size=1
	ship app/dropped size=1
	ship app/removed size=1
	ship app/changed size=1
	link_to app/linked
	start
	as_root 'rm /etc/app/removed; echo size=9 >/etc/app/changed'
	on_host fc-snap save -s "$id" saved

	put app/linked size=2
	[ "$(fresh 'cat /etc/app/linked')" = size=2 ]
	rm "$world/etc/app/dropped"
	ship app/new size=3
	[ "$(fresh 'ls /etc/app' | xargs)" = 'changed linked new removed' ]
	on_host fc-snap export saved >"$world/archive"
	on_host sh -c 'fc-snap import again <../archive'
	[ "$(on_host sbx-run --from again -c 'cd /etc/app; grep . *' | xargs)" = 'changed:size=9 linked:size=2 new:size=3' ]
	[ "$(as_root 'cat /etc/app/linked /etc/app/dropped' | xargs)" = 'size=1 size=1' ]

	on_host sbx-ctl stop -s "$id"
	chmod 600 "$world/etc/app/linked"
	[ "$(fresh 'ls /etc/app' | xargs)" = 'changed new removed' ]
	# An unchanged host gets no new layer.
	fresh true
	before=$(readlink "$world/homes/root/host/current")
	fresh true
	[ "$(readlink "$world/homes/root/host/current")" = "$before" ]
}

@test "in the host image sudo serves root, and refuses user in words" {
	need_root 'a setuid program'
	[ -x /usr/bin/sudo ] || skip 'sudo is not installed'
	boot -i host
	[ "$(inside 'sudo -u user id -un; su -c "id -un" user' -u root)" = $'user\nuser' ]
	run -1 inside 'sudo touch /made'
	[[ $output == *'user is not in the sudoers file'* ]]
	inside 'test ! -e /made'
}
