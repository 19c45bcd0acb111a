#!/bin/sh
# Installs what the tests need, builds, and runs them all. Arguments pick parts; see suites.sh.
set -eu
cd "$(dirname "$0")/.."
. build-aux/common.sh

# shellcheck disable=SC2086 # the list is meant to be split
need_packages $BUILD_PACKAGES bats jq python3 procps time binutils util-linux mount uidmap \
	qemu-system-x86 cpio xz-utils strace runsc docker.io docker-registry skopeo umoci attr zstd sudo openssl
make -j "$(nproc)" test-programs
exec tests/suites.sh build "$@"
