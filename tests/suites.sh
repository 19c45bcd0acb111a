#!/bin/sh
# suites.sh BUILD [PART...] runs test suites against a finished build, and ends with a count.
#
#   unit      the C tests
#   self      the conformance and host suites, as the caller
#   separate  the same as an ordinary user with subordinate ids (needs root)
#   shared    the same as one without (needs root)
#   cgroup1   the limits in an emulated guest with only cgroup v1, as a user with a delegated group
#   cgroup2   the same with only cgroup v2, and as root too (both need root)
#
# Each part's TAP goes to BUILD/results/PART.tap.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
build=$(cd "$1" && pwd)
shift
[ $# -gt 0 ] || set -- unit self separate shared cgroup1 cgroup2

# Other users and the guest work from a copy, as the tree may be where they cannot read it.
stage=$(mktemp -d)
trap 'remove_tree "$stage"' EXIT
trap 'exit 130' INT TERM HUP
mkdir "$stage/build"
cp -R "$root/README.md" "$root/man" "$root/examples" "$root/tests" "$stage"
cp -R "$build/bin" "$build/tests" "$stage/build"
chmod -R a+rX "$stage"
mkdir -m 1777 "$stage/tmp"

# suites TREE [RUNNER...]
suites() {
	tree=$1
	shift
	(cd / && "$@" env TMPDIR="$stage/tmp" SBX_TEST_BUILD="$stage/build" BATS_TEST_TIMEOUT=300 \
		bats --tap --print-output-on-failure --no-tempdir-cleanup "$tree/tests/conformance" "$tree/tests/host")
}

in_guest() {
	"$root/tests/guest/run.sh" "$stage" tests/guest/cgroups.sh "$@" tests/conformance/limits.bats
}

run_part() {
	if [ "$1" != unit ] && [ "$1" != self ] && [ "$(id -u)" != 0 ]; then
		printf '1..1\nok 1 %s # skip this part needs root\n' "$1"
		return
	fi
	case $1 in
	unit)
		status=0
		for program in "$build"/tests/unit/* "$build"/tests/fuzz/*; do "$program" || status=1; done
		return "$status"
		;;
	self) suites "$root" ;;
	separate | shared) suites "$stage" "$stage/tests/support/as-user.sh" "$1" ;;
	cgroup1) in_guest v1 separate ;;
	cgroup2) in_guest v2 root,separate ;;
	*) return 2 ;;
	esac
}

rm -rf "$build/results"
mkdir "$build/results"
for part; do
	echo "# $part"
	# A part that dies without reporting a failure must still count as one.
	{ run_part "$part" </dev/null || echo "# $part: status $?"; } | tee "$build/results/$part.tap"
	if grep -q "^# $part: status" "$build/results/$part.tap" && ! grep -q '^not ok' "$build/results/$part.tap"; then
		echo "not ok - $part did not run to its end" | tee -a "$build/results/$part.tap"
	fi
done
awk -f "$root/tests/support/count.awk" "$build"/results/*.tap
