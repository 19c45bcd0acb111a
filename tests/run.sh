#!/bin/sh
# Installs what the tests need, builds, and runs them all. Arguments pick parts; see suites.sh.
set -eu
cd "$(dirname "$0")/.."
. build-aux/common.sh

# shellcheck disable=SC2086 # the list is meant to be split
need_packages $BUILD_PACKAGES bats jq python3 procps time binutils util-linux mount uidmap \
	qemu-system-x86 cpio xz-utils strace runsc docker.io skopeo umoci attr zstd sudo openssl \
	curl git nodejs python3-pip openssh-client libwrap0 iproute2 dpkg-dev man-db zsh \
	chromium fonts-dejavu-core tigervnc-standalone-server openbox xdotool scrot
command -v npm >/dev/null || need_packages npm
make -j "$(nproc)" test-programs
tests/support/clients.sh build/sdk

# unpack PACKAGE PROGRAM gets a server for the tests without installing it, which would also start it.
unpack() {
	[ ! -e "build/tests/${2##*/}" ] && command -v apt-get >/dev/null || return 0
	(cd build && apt-get download -qq -o APT::Sandbox::User=root "$1" && dpkg-deb -x "$1"_*.deb "$1" &&
		mv "$1$2" tests && rm -r "$1" "$1"_*.deb)
}
unpack docker-registry /usr/bin/docker-registry
unpack openssh-server /usr/sbin/sshd
exec tests/suites.sh build "$@"
