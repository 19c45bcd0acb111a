#!/bin/sh
# Installs what the tests need, builds, and runs them. With no argument that is the short run, on namespaces.
# "all" is the whole matrix, and other arguments pick parts of it; see suites.sh.
set -eu
cd "$(dirname "$0")/.."
. build-aux/common.sh

# shellcheck disable=SC2086 # the list is meant to be split
need_packages $BUILD_PACKAGES bats jq python3 procps time binutils util-linux mount uidmap xz-utils zstd strace attr \
	openssl curl git
make -j "$(nproc)" test-programs
[ "${*:-short}" != short ] || exec tests/suites.sh build

need_packages git-crypt git-lfs qemu-system-x86 cpio runsc docker.io skopeo umoci sudo mmdebstrap debian-archive-keyring \
	nodejs python3-pip python3-venv python3-pytest openssh-client libwrap0 iproute2 iputils-ping libcap2-bin \
	bubblewrap libecap3 libltdl7 libtdb1 dpkg-dev man-db zsh chromium fonts-dejavu-core tigervnc-standalone-server openbox xdotool scrot
command -v npm >/dev/null || need_packages npm
command -v javac >/dev/null || need_packages default-jdk-headless
command -v go >/dev/null || need_packages golang-go
tests/support/clients.sh build/sdk

unpack docker-registry /usr/bin/docker-registry
unpack openssh-server /usr/sbin/sshd
unpack squid /usr/sbin/squid
exec tests/suites.sh build "$@"
