#!/bin/sh
# job.sh ROOT BUILD STAGE PART[:SUITE] runs one of the jobs that suites.sh lists, and prints its TAP whole.
set -eu
root=$1 build=$2 stage=$3 job=$4
part=${job%%:*} suite=tests/${job#*:}.bats
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
bats='bats --tap --timing --print-output-on-failure --no-tempdir-cleanup'
# The two Python SDKs differ only on their own side of the wire.
[ "$part" = self ] || export SBX_TEST_SDKS="${SBX_TEST_SDKS:-sync}"
export SBX_TEST_BUILD="$stage/build" SBX_TEST_SHARED="$stage/tmp" BATS_TEST_TIMEOUT=300

skip() {
	printf '1..1\nok 1 %s # skip %s\n' "$job" "$1"
	exit
}

# run_suite TREE [RUNNER...]
run_suite() {
	tree=$1
	shift
	cd /
	if [ "$suite" = tests/everyday/debian.bats ]; then
		need_image || return
		suite=tests/conformance/everyday.bats
	fi
	case $suite in tests/serve/* | tests/e2b/* | tests/browser/*) bats=$tree/tests/support/pytest.sh suite=${suite%.bats} ;; esac
	case $(id -u):$suite in 0:*egress* | 0:*conformance/build* | 0:*urlcheck* | 0:*download* | 0:*/serve/* | 0:*/e2b/* | 0:*/browser/*) set -- "$root/tests/support/network.sh" "$@" ;; esac
	# shellcheck disable=SC2086 # a command line
	"$@" env TMPDIR="$stage/tmp" $bats "$tree/$suite"
}

need_root() {
	[ "$(id -u)" = 0 ] || skip 'this part needs root'
}

need_debian() {
	if [ "$(uname -m)" != x86_64 ] || ! command -v apt-get >/dev/null; then
		skip 'it needs a Debian package for x86-64'
	fi
}

# The first job to get here imports the kernel, and each suite then takes a copy.
need_kernel() {
	need_debian
	SBX_TEST_VMLINUZ=$("$root/tests/support/kernel.sh" cloud) || exit
	export SBX_TEST_VMLINUZ SBX_TEST_KERNELS="$stage/home/kernels"
	# shellcheck disable=SC2016 # for the shell under the lock
	SBX_HOME=$stage/home flock "$stage" sh -c '[ -e "$SBX_TEST_KERNELS/current" ] ||
		"$SBX_TEST_BUILD/bin/sbx-image" kernel "$SBX_TEST_VMLINUZ" >/dev/null'
}

# Other users and the guests take it from the stage.
need_image() {
	need_root
	command -v mmdebstrap >/dev/null || skip 'mmdebstrap is not installed'
	image=$("$root/tests/support/debian-image.sh") || return
	export SBX_TEST_IMAGE="$stage/debian.tar"
	# shellcheck disable=SC2016 # for the shell under the lock
	flock "$stage" sh -c '[ -e "$2" ] || ln "$1" "$2" 2>/dev/null || cp "$1" "$2"' - "$image" "$SBX_TEST_IMAGE"
}

# on_firecracker ARGUMENT... gives those to bats, in an emulated guest if KVM is not usable here.
on_firecracker() {
	SBX_FIRECRACKER=${SBX_FIRECRACKER:-$(command -v firecracker)} ||
		skip 'no firecracker on PATH or in SBX_FIRECRACKER'
	SBX_FIRECRACKER=$(realpath "$SBX_FIRECRACKER")
	export SBX_PROVIDER=firecracker SBX_FIRECRACKER
	need_kernel || return
	echo "# $("$SBX_FIRECRACKER" --version | head -n 1)"
	if kvm_usable; then
		run_suite "$root"
	else
		flock "$stage" cp -n "$SBX_FIRECRACKER" "$stage/firecracker"
		case $suite in tests/serve/* | tests/e2b/* | tests/browser/*) bats=tests/support/pytest.sh && set -- "${suite%.bats}" ;; esac
		if [ "$suite" = tests/everyday/debian.bats ]; then
			need_image || return
			bats="env SBX_TEST_IMAGE=/sbx/debian.tar BATS_TEST_TIMEOUT=3000 $bats" && set -- tests/conformance/everyday.bats
		fi
		# shellcheck disable=SC2086 # a command line
		SBX_TEST_GUEST_CPUS=1 "$root/tests/guest/run.sh" "$stage" tests/guest/firecracker.sh $bats "$@"
	fi
}

sample_firecracker() {
	! kvm_usable || skip 'KVM is usable, so the part "firecracker" runs all tests'
	on_firecracker --filter-tags sample tests/conformance tests/vm tests/vm/firecracker || return
	echo 'ok - the other tests on Firecracker # skip without KVM they are too slow for this run: make check-firecracker'
}

run_job() {
	case $part in
	unit)
		status=0
		for program in "$build"/tests/unit/* "$build"/tests/property/*; do "$program" || status=1; done
		return "$status"
		;;
	self) run_suite "$root" ;;
	auto) SBX_PROVIDER=auto run_suite "$root" ;;
	no-fuse)
		need_root
		run_suite "$root" unshare --mount --propagation private sh -ec '[ ! -e /dev/fuse ] ||
			{ mount --bind /dev/fuse /dev/fuse && mount -o remount,bind,nodev /dev/fuse; }; exec "$@"' -
		;;
	package | cluster)
		need_root
		command -v apt-get >/dev/null || skip "this part needs Debian's packages"
		run_suite "$root"
		;;
	separate | shared)
		need_root
		case $suite in *everyday*) export SBX_PROVIDER=auto ;; esac
		run_suite "$stage" "$stage/tests/support/as-user.sh" "$part"
		;;
	cgroup1 | cgroup2)
		need_root
		need_debian
		accounts=separate
		[ "$part" = cgroup1 ] || accounts=root,separate
		"$root/tests/guest/run.sh" "$stage" tests/guest/cgroups.sh "v${part#cgroup}" "$accounts" \
			tests/conformance/limits.bats tests/guest/delegation.bats
		;;
	qemu)
		command -v qemu-system-x86_64 >/dev/null || skip 'qemu-system-x86_64 is not installed'
		need_kernel && SBX_PROVIDER=qemu SBX_TEST_PATIENCE=60 SBX_TEST_BOOTED=$stage/booted run_suite "$root"
		;;
	gvisor)
		command -v "${SBX_RUNSC:-runsc}" >/dev/null || skip 'runsc is not installed'
		SBX_PROVIDER=gvisor SBX_TEST_PATIENCE=60 run_suite "$root"
		;;
	gvisor-new)
		need_debian
		SBX_RUNSC=$("$root/tests/support/runsc.sh") || return
		# Ordinary users must reach it too.
		flock "$stage" cp -RTn "${SBX_RUNSC%/*}" "$stage/runsc"
		export SBX_RUNSC="$stage/runsc/runsc"
		echo "# $("$SBX_RUNSC" --version | head -n 1)"
		SBX_PROVIDER=gvisor SBX_TEST_PATIENCE=60 run_suite "$root"
		;;
	docker)
		need_root
		command -v dockerd >/dev/null || skip 'dockerd is not installed'
		SBX_PROVIDER=docker SBX_TEST_PATIENCE=60 run_suite "$root" "$root/tests/support/dockerd.sh"
		;;
	firecracker) on_firecracker "$suite" ;;
	sample) sample_firecracker ;;
	browsers) skip 'on gVisor, Docker and QEMU the browser is too slow for this run: make check-browser' ;;
	*) return 2 ;;
	esac
}

tap=$build/results/$(echo "$job" | tr :/ --).tap
began=$(date +%s)
# A job that dies without reporting a failure must still count as one.
if ! (run_job) </dev/null >"$tap" 2>&1 && ! grep -q '^not ok' "$tap"; then
	echo "not ok - $job did not run to its end" >>"$tap"
fi
echo "# $job, $(($(date +%s) - began)) s" | flock "$build/results" cat - "$tap"
