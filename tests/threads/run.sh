#!/bin/sh
# run.sh BUILD DIR runs tests on gVisor with the programs in DIR/own, which were built with ThreadSanitizer, in
# place of those in BUILD. Any report is a failure.
set -eu
tests=$(cd "$(dirname "$0")/.." && pwd) dir=$(cd "$2" && pwd)

rm -rf "${dir:?}/bin" "$dir/tests"
cp -R "$1/bin" "$1/tests" "$dir"
cp "$dir/own/bin/sbx-boot" "$dir/own/bin/sbx-exec" "$dir/bin"

# A keeper has no stderr, so reports go to files.
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
chmod 1777 "$reports"
export TSAN_OPTIONS="log_path=$reports/tsan"
status=0
"$dir/own/tests/property/mux" || status=1
"$tests/suites.sh" "$dir" gvisor:gvisor/provider gvisor:conformance/port || status=1

# The agent needs the sanitizer's library, which only the host image has, and many times its usual memory.
if command -v "${SBX_RUNSC:-runsc}" >/dev/null; then
	cp "$dir/own/bin/sbx-agent" "$dir/bin"
	SBX_TEST_BUILD=$dir SBX_PROVIDER=gvisor SBX_TEST_BOOT_IMAGE=host SBX_TEST_PATIENCE=60 \
		bats --tap --timing --filter-tags threads "$tests/conformance/exec.bats" </dev/null || status=1
fi
! find "$reports" -type f -exec cat {} + | grep . || status=1
exit "$status"
