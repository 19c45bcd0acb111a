#!/bin/sh
# suites.sh BUILD [PART[:SUITE]...] runs test suites against a finished build, and ends with a count.
#
#   unit         the C tests
#   self         the conformance, host, gateway and browser suites, as the caller
#   separate     those that depend on the account, as an ordinary user with subordinate ids (needs root)
#   shared       the same as one without (needs root)
#   cgroup1      the limits in an emulated guest with only cgroup v1, as a user with a delegated group
#   cgroup2      the same with only cgroup v2, and as root too (both need root)
#   gvisor       the conformance suite and its own on gVisor
#   docker       the same on a private Docker engine (needs root)
#   package      installing from a clone, the tarball and the .deb (needs root)
#   cluster      sbx-batch on a private Slurm cluster (needs root)
#   qemu         the conformance and VM suites on QEMU
#   firecracker  the same on Firecracker: directly where KVM is usable, else in an emulated guest
#   browsers     only says that the browser on providers other than ns is left to "make check-browser"
#   sample       a few of those in that guest, which a run of all parts takes in their place
#
# SUITE picks one file, as in qemu:conformance/exec, and SBX_TEST_EXCEPT lists such jobs to leave out.
# SBX_TEST_JOBS suites run at once, and each one's TAP goes to BUILD/results.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
build=$(cd "$1" && pwd)
shift
# The slowest come first, so that none is left to run alone at the end.
if [ $# = 0 ]; then
	if kvm_usable; then set -- firecracker; else set -- sample; fi
	set -- "$@" cgroup2 cgroup1 package cluster qemu docker gvisor self separate shared unit browsers
fi

# The web platform's URL tests are not part of this tree.
export SBX_TEST_WPT="${SBX_TEST_WPT:-$root/../shared/data/wpt-url}"

# Other users and the guests work from a copy, as the tree may be where they cannot read it.
stage=$(mktemp -d)
trap 'remove_tree "$stage"' EXIT
trap 'exit 130' INT TERM HUP
mkdir "$stage/build"
cp -R "$root/README.md" "$root/man" "$root/examples" "$root/tests" "$root/build-aux" "$stage"
cp -R "$build/bin" "$build/tests" "$stage/build"
chmod -R a+rX "$stage"
mkdir -m 1777 "$stage/tmp"
if [ -d "$root/build/sdk" ]; then
	export SBX_TEST_SDK="$stage/sdk"
	cp -Rl "$root/build/sdk" "$stage" 2>/dev/null || cp -Rn "$root/build/sdk" "$stage"
fi

# suites PART PATTERN... prints a job for each.
suites() {
	part=$1
	shift
	for pattern; do
		for file in "$root"/tests/$pattern.bats; do
			file=${file#"$root/tests/"}
			echo "$part:${file%.bats}"
		done
	done
}

jobs_of() {
	case $1 in
	self) printf 'self:serve/%s\n' control example guards javascript sandbox wire && printf 'self:browser/%s\n' verbs hostile network desktop anywhere ;;
	qemu) printf 'qemu:serve/%s\n' javascript sandbox ;;
	separate | shared | gvisor | docker | firecracker) echo "$1:serve/sandbox" ;;
	esac
	case $1 in
	self) suites "$1" 'conformance/*' 'host/*' ;;
	separate) suites "$1" 'conformance/*' host/browser host/choice host/egress-clients 'host/images*' host/ns host/state host/store host/token ;;
	shared) suites "$1" 'conformance/*' host/browser host/docs host/images host/ns host/pull host/store ;;
	gvisor | docker) suites "$1" 'conformance/*' "$1/*" ;;
	package | cluster) suites "$1" "$1/*" ;;
	qemu) suites "$1" 'conformance/*' 'vm/*' 'vm/qemu/*' ;;
	firecracker) suites "$1" 'conformance/*' 'vm/*' 'vm/firecracker/*' ;;
	*) echo "$1" ;;
	esac
}

rm -rf "$build/results"
mkdir "$build/results"
for part; do jobs_of "$part"; done | awk '!index(" " ENVIRON["SBX_TEST_EXCEPT"] " ", " " $0 " ")' |
	xargs -n 1 -P "${SBX_TEST_JOBS:-$(($(nproc) + 1))}" "$root/tests/support/job.sh" "$root" "$build" "$stage"
awk -f "$root/tests/support/count.awk" "$build"/results/*.tap
