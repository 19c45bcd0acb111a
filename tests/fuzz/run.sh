#!/bin/sh
# run.sh BUILD short [TARGET...]          a fixed number of inputs from the seeds, as TAP
# run.sh BUILD long SECONDS [TARGET...]   that long for each, going on from its corpus
# run.sh BUILD replay TARGET FILE...      those inputs alone
#
# A target's corpus, log and findings are in BUILD/fuzz/TARGET, or in $SBX_FUZZ_DIR/TARGET.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "$1" && pwd)
fuzzer=$build/fuzz/fuzzer mode=$2
store=$(realpath -m "${SBX_FUZZ_DIR:-$build/fuzz}")
shift 2
# A short quarantine and short traces of allocations make each input several times as cheap.
export ASAN_OPTIONS=quarantine_size_mb=16:malloc_context_size=8 UBSAN_OPTIONS=print_stacktrace=1

# fuzz ARGUMENT... runs $target.
fuzz() (
	mkdir -p "$store/$target"
	cd "$store/$target"
	exec "$fuzzer" "--target=$target" -timeout=60 -close_fd_mask=3 "-artifact_prefix=$PWD/" "$@"
)

if [ "$mode" = replay ]; then
	target=$1
	shift
	for file; do fuzz "$(realpath "$file")"; done
	exit
fi

if [ "$mode" = long ]; then
	seconds=$1
	shift
fi
# shellcheck disable=SC2046 # names
[ $# -gt 0 ] || set -- $("$fuzzer" | sort)
python3 -B "$here/seeds.py" "$store" "$@"

echo "1..$#"
number=0 status=0
for target; do
	number=$((number + 1)) work=$store/$target
	corpus=$work/corpus limit=-max_total_time=${seconds-}
	if [ "$mode" = short ]; then
		corpus=$work/short limit="-seed=${SBX_TEST_SEED:-1} -runs=$(cat "$work/runs")"
		rm -rf "$corpus"
	fi
	mkdir -p "$corpus"
	# shellcheck disable=SC2086 # options
	if fuzz $limit -max_len=8192 -len_control=0 -reload=0 -print_funcs=0 "-dict=$work/words" "$corpus" \
		"$work/seeds" 2>"$work/log"; then
		echo "ok $number fuzz $target: $(awk '$2 == "DONE" { print substr($1, 2), "inputs,", $4, "edges" }' "$work/log")"
	else
		echo "not ok $number fuzz $target"
		sed -n '/ERROR\|runtime error/,$s/^/# /p' "$work/log" | cut -c 1-1000
		sed -n "s|.*Test unit written to |# To replay it: $0 $build replay $target |p" "$work/log"
		status=1
	fi
done
exit "$status"
