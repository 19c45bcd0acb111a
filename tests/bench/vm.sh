#!/bin/bash
# vm.sh BUILD qemu|firecracker measures that provider beside a minimal client of the same VMM. SBX_HOME must
# have a guest kernel. Each line is WORK, sbx's milliseconds, PEER, the peer's, and the target ratio.
set -euo pipefail
build=$1 here=$(dirname "$0")
export SBX_PROVIDER=$2 PATH=$build/bin:$PATH

bare() { /usr/bin/python3 "$here/bare_vm.py" "$SBX_PROVIDER" "$1" "$build/tests/init"; }

# Prints the milliseconds until the command's first line, and waits for its end.
until_output() {
	local began=${EPOCHREALTIME/[.,]/}
	"$@" </dev/null | { read -r _ && echo $(((${EPOCHREALTIME/[.,]/} - began) / 1000)); }
}

median() { sort -n | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'; }

# compare WORK TARGET ROUNDS BARE-WORK COMMAND...
compare() {
	local ours=() theirs=()
	for _ in $(seq "$3"); do
		ours+=("$(until_output "${@:5}")")
		theirs+=("$(bare "$4")")
	done
	echo "$SBX_PROVIDER: $1,$(printf '%s\n' "${ours[@]}" | median),minimal client,$(printf '%s\n' "${theirs[@]}" | median),$2"
}

through_cat() { head -c 256M /dev/zero | sbx-exec -s "$id" -- cat | wc -c; }

sbx-run -- true
compare 'cold start' 1.2 7 start sbx-run -- echo
id=$(sbx-boot --owner $$ -o id)
# 0.7 times the rate
compare '256 MiB' 1.43 3 stream through_cat
sbx-ctl stop -s "$id" >/dev/null
