#!/usr/bin/env bats
# For root: each way to install, on an overlay of this system in which there is no source tree. An ordinary user builds.
# shellcheck disable=SC2016,SC2154
load ../support/common

# Unoptimised and uncompressed, which takes a third of the time.
export CFLAGS=-O0 DPKG_DEB_COMPRESSOR_TYPE=none
WORK=$BATS_FILE_TMPDIR

# builder DIR SCRIPT
builder() {
	(cd "$1" && "$ROOT/tests/support/as-user.sh" shared env -u MAKEFLAGS -u WERROR sh -ec "$2")
}

# The tree as it is now, committed or not, becomes a repository. The tarball is made in a clone of that.
setup_file() {
	# shellcheck source=build-aux/common.sh
	. "$ROOT/build-aux/common.sh"
	chmod a+x "$BATS_RUN_TMPDIR" "${WORK%/*}"
	mkdir "$WORK/origin"
	(cd "$ROOT" && source_files --others | tar --null -T - -cf -) | tar -C "$WORK/origin" -xf -
	chown -R "${SBX_TEST_UID:-61234}" "$WORK"
	builder "$WORK/origin" 'git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm tree'
	builder "$WORK" 'git clone -q "file://$PWD/origin" clone && make -s -C clone dist && cp clone/build/*.tar.gz sbx.tar.gz'

	# This git only notes that it was called.
	mkdir "$WORK/no-git"
	printf '#!/bin/sh\necho "$*" >>"$0.ran"\nexit 127\n' | install /dev/stdin "$WORK/no-git/git"
	chmod 777 "$WORK/no-git"
	builder "$WORK" 'mkdir tarball && tar -C tarball --strip-components=1 -xf sbx.tar.gz && cd tarball &&
		PATH=$OLDPWD/no-git:$PATH make -s -j2 all dist'
}

setup() {
	cd "$BATS_TEST_TMPDIR" || return
}

teardown() { :; }

# on_system SOURCE SCRIPT runs SCRIPT as root on a throwaway overlay of this system, which has a copy of SOURCE as
# /root/source, the account "ordinary", and none of the trees.
on_system() {
	unshare --mount --propagation private bash -euc '
		mkdir system && mount -t tmpfs system system && cd system && mkdir upper work root
		mount -t overlay -o "lowerdir=/,upperdir=$PWD/upper,workdir=$PWD/work" system root
		# Sandboxes cannot keep their changes on an overlay.
		for dir in /run /home /root /var/lib/sbx /tmp "$1" "$2"; do
			mkdir -p "root$dir" && mount -t tmpfs -o mode=755 empty "root$dir"
		done
		chmod 1777 root/tmp
		# Container images tell dpkg to leave manuals out.
		rm -f root/etc/dpkg/dpkg.cfg.d/*
		cp -a "$3" root/root/source
		install "$1/tests/package/installed.sh" root/usr/local/sbin
		exec "$1/tests/package/enter.sh" root bash -euxc "useradd --create-home ordinary; cd /root; $4"
	' - "$ROOT" "$WORK" "$@" </dev/null
}

WORKS='installed.sh; runuser -l ordinary -c /usr/local/sbin/installed.sh'

@test "from a git clone, with the default prefix" {
	builder "$WORK/clone" 'make -s -j2'
	on_system "$WORK/clone" "make -s -C source install; rm -r source; $WORKS"
}

@test "from the tarball, which needs no git, with another prefix" {
	[ ! -e "$WORK/no-git/git.ran" ]
	on_system "$WORK/tarball" "make -s -C source install PREFIX='/opt/s b x'; rm -r source
		installed.sh '/opt/s b x/bin'; runuser -l ordinary -c \"/usr/local/sbin/installed.sh '/opt/s b x/bin'\""
}

@test "the tarball has just the source, and the same bytes whoever makes it from whichever copy" {
	diff <(tar -tf "$WORK/sbx.tar.gz" | cut -d / -f 2- | sort) <(builder "$WORK/origin" 'git ls-files' | sort)
	cmp "$WORK/sbx.tar.gz" "$WORK"/tarball/build/*.tar.gz

	cp -R --preserve=links "$WORK/origin" copy
	chmod -R go= copy
	echo secret >copy/untracked
	(cd copy && TZ=Pacific/Apia packaging/dist.sh "$(tar -tf "$WORK/sbx.tar.gz" | sed -n '1s,/.*,,p')" ../out)
	cmp "$WORK/sbx.tar.gz" out/*.tar.gz
}

@test "from the .deb, which enables nothing, and which dpkg verifies and removes" {
	command -v dpkg-shlibdeps >/dev/null || skip 'dpkg-dev is not installed'
	builder "$WORK/tarball" 'make -s deb'
	package=$(echo "$WORK"/tarball/build/*.deb)
	[[ $(dpkg-deb --field "$package" Depends) =~ libarchive.*libbsd.*libmicrohttpd.*libssl.*busybox-static ]]
	[[ $(dpkg-deb --field "$package" Built-Using) =~ glibc\ \(=.*json-c.*libarchive.*libbsd.*libunistring.*nettle ]]
	dpkg-deb --fsys-tarfile "$package" | tar -xO ./usr/share/doc/sbx/copyright | grep 'the sbx authors'
	dpkg-deb --contents "$package" | not grep -v '^[-dl]rw[-x]r.[-x]r.[-x] root/root '

	on_system "$package" "dpkg --install source; rm source; $WORKS"'
		[ "$(man -w sbx-exec)" = /usr/share/man/man1/sbx-exec.1.gz ]
		[ -z "$(dpkg --verify sbx)$(find /etc/systemd -name "sbx*")" ]
		getent passwd sbx-serve
		echo >>/usr/bin/sbx-boot
		dpkg --verify sbx | grep /usr/bin/sbx-boot
		dpkg --remove sbx
		[[ -e /etc/default/sbx-serve && ! -e /usr/bin/sbx-run && ! -e /usr/share/sbx && ! -e /usr/libexec/sbx ]]
		dpkg --purge sbx
		[ ! -e /etc/default/sbx-serve ]'
}
