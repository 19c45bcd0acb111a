#!/bin/sh
# suites.sh BUILD [PART[:SUITE]...] runs test suites against a finished build, and ends with a count.
#
#   short        unit, and the conformance and host suites of self; this is the default
#   all          every part, and every round of the property tests
#   unit         the C tests
#   self         the conformance, host, gateway and browser suites, as the caller
#   auto         the everyday programs on what "auto" takes; the next two run them that way as well
#   separate     those that depend on the account, as an ordinary user with subordinate ids (needs root)
#   shared       the same as one without (needs root)
#   no-fuse      those of mounts, on a host where they must be copies (needs root)
#   cgroup1      the limits in an emulated guest with only cgroup v1, as a user with a delegated group
#   cgroup2      the same with only cgroup v2, and as root too (both need root)
#   gvisor       the conformance suite and its own on gVisor
#   gvisor-new   the same on the newest runsc that Debian has
#   docker       the same on a private Docker engine (needs root)
#   package      installing from a clone, the tarball and the .deb (needs root)
#   cluster      sbx-batch on a private Slurm cluster (needs root)
#   qemu         the conformance and VM suites on QEMU
#   firecracker  the same on Firecracker: directly where KVM is usable, else in an emulated guest
#   e2b          the slow tests of E2B's clients, as the caller; "all" leaves them to "make check-e2b"
#   browsers     only says that the browser on providers other than ns is left to "make check-browser"
#   sample       a few of those in that guest, which "all" takes in their place
#
# SUITE picks one file, as in qemu:conformance/exec, and SBX_TEST_EXCEPT lists patterns of jobs to leave out.
# The suite everyday/debian is conformance/everyday in an image of Debian, which root makes on first use.
# SBX_TEST_JOBS suites run at once, and each one's TAP goes to BUILD/results.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
build=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- short
case " $* " in *" all "*) export SBX_TEST_ALL_ROUNDS=1 ;; esac

# The web platform's URL tests are not part of this tree.
export SBX_TEST_WPT="${SBX_TEST_WPT:-$root/../shared/data/wpt-url}"

# Other users and the guests work from a copy, as the tree may be where they cannot read it.
stage=$(mktemp -d)
trap 'remove_tree "$stage"' EXIT
trap 'exit 130' INT TERM HUP
mkdir "$stage/build"
cp -R "$root/README.md" "$root/man" "$root/examples" "$root/tests" "$root/build-aux" "$stage"
cp -R "$build/bin" "$build/tests" "$stage/build"
mkdir -p "$stage/build/share/sbx"
ln -s ../../../examples/images "$stage/build/share/sbx"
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

# pytest_suites FOLDER prints a job for each.
pytest_suites() {
	for file in "$root/tests/$1"/test_*.py; do
		[ ! -e "$file" ] || echo "self:$1/$(basename "${file##*/test_}" .py)"
	done
}

# The slowest come first, so that none is left to run alone at the end.
jobs_of() {
	case $1 in
	short) suites self 'conformance/*' 'host/*' && echo unit && return ;;
	all)
		for each in $(kvm_usable && echo firecracker || echo sample) cgroup2 cgroup1 package cluster qemu docker gvisor \
			gvisor-new self auto separate shared no-fuse unit browsers; do jobs_of "$each"; done
		return
		;;
	self | auto | separate | shared | gvisor | gvisor-new | docker | qemu | firecracker) echo "$1:everyday/debian" ;;
	esac
	case $1 in
	e2b) pytest_suites e2b && return ;;
	self) pytest_suites serve && printf 'self:browser/%s\n' verbs hostile network desktop anywhere ;;
	qemu) printf 'qemu:serve/%s\n' javascript sandbox ;;
	separate | shared | gvisor | gvisor-new | docker | firecracker) echo "$1:serve/sandbox" ;;
	esac
	case $1 in
	self) suites "$1" 'conformance/*' 'host/*' ;;
	separate) suites "$1" 'conformance/*' host/browser host/build host/choice host/df host/egress-clients 'host/images*' host/layers host/mounts host/ns host/state host/store host/token host/volumes ;;
	shared) suites "$1" 'conformance/*' host/browser host/build host/df host/docs host/images host/layers host/mounts host/ns host/pull host/store host/volumes ;;
	auto) suites "$1" conformance/everyday ;;
	no-fuse) suites "$1" conformance/mounts conformance/work ;;
	gvisor | gvisor-new | docker) suites "$1" 'conformance/*' "${1%-new}/*" ;;
	package | cluster) suites "$1" "$1/*" ;;
	qemu) suites "$1" 'conformance/*' 'vm/*' 'vm/qemu/*' ;;
	firecracker) suites "$1" 'conformance/*' 'vm/*' 'vm/firecracker/*' ;;
	*) echo "$1" ;;
	esac
}

wanted() (
	set -f
	while read -r job; do
		for pattern in ${SBX_TEST_EXCEPT-}; do
			# shellcheck disable=SC2254 # a pattern
			case $job in $pattern) continue 2 ;; esac
		done
		echo "$job"
	done
)

rm -rf "$build/results"
mkdir "$build/results"
for part; do jobs_of "$part"; done | wanted |
	xargs -n 1 -P "${SBX_TEST_JOBS:-$(($(nproc) + 1))}" "$root/tests/support/job.sh" "$root" "$build" "$stage"
awk -f "$root/tests/support/count.awk" "$build"/results/*.tap
