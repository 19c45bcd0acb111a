#!/bin/sh
# debian-image.sh prints the path of a tar file: Debian 12 with the programs of tests/everyday, and an account
# "user" that may use sudo. It is made once, in a cache. That needs root or subordinate ids.
set -eu
# shellcheck source=build-aux/common.sh
. "$(dirname "$0")/../../build-aux/common.sh"

image=$(test_cache)/debian-$(cksum <"$0" | cut -d ' ' -f 1).tar
exec 9<"${image%/*}"
flock 9

if [ ! -e "$image" ]; then
	work=$(mktemp -d "${image%/*}/new.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	apt_settings >"$work/apt.conf"
	# shellcheck disable=SC2016 # for the hooks
	mmdebstrap --quiet --variant=essential --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--include=passwd,sudo,git,make,autoconf,gcc,libc6-dev,python3-venv,python3-pytest,nodejs,default-jdk-headless \
		--customize-hook='chroot "$1" useradd -m -u 1000 user' \
		--customize-hook='echo "user ALL=(ALL) NOPASSWD: ALL" >"$1/etc/sudoers.d/user"' \
		--customize-hook='rm -f "$1"/usr/lib/jvm/*/jmods/*' \
		--format=tar bookworm - "deb $(apt_mirror Debian) bookworm main" >"$work/image.tar"
	chmod 644 "$work/image.tar"
	rm -f "${image%-*}"-*.tar
	mv "$work/image.tar" "$image"
fi
echo "$image"
