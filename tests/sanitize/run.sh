#!/bin/sh
# run.sh BUILD DIR SUITE... runs suites of the ns provider on a copy of BUILD, with sbx-boot and sbx-agent from DIR.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
build=$1 dir=$(cd "$2" && pwd)
shift 2
files=$dir/files
rm -rf "${dir:?}/bin" "$dir/tests" "$files"
cp -R "$build/bin" "$build/tests" "$dir"
cp "$dir/sbx-boot" "$dir/bin"

mkdir "$files"
cp "$dir/sbx-agent" "$files"
ldd "$dir/sbx-agent" | while read -r name _ path _; do
	case $name in
	/*) cp "$name" "$files/loader" ;;
	lib*) cp "$path" "$files/$name" ;;
	esac
done
: >"$files/reports"
chmod -R a+rX "$files"

status=0
SBX_TEST_AGENT_DIR=$files "$root/tests/suites.sh" "$dir" "$@" || status=1
if ! grep -qx started "$files/reports"; then
	echo 'no sanitized agent has reached the file for its reports'
	status=1
elif grep -vx started "$files/reports"; then
	echo "To name a frame: llvm-symbolizer -e $dir/sbx-agent OFFSET"
	status=1
fi
exit "$status"
