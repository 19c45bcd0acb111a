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
	"$@" </dev/null | { read -r _ && echo "$((${EPOCHREALTIME/[.,]/} - began))e-3"; }
}

median() { printf '%s\n' "$@" | sort -g | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'; }

# compare WORK TARGET ROUNDS BARE-WORK COMMAND...
compare() {
	local ours=() theirs=()
	for _ in $(seq "$3"); do
		ours+=("$(until_output "${@:5}")")
		theirs+=("$(bare "$4")")
	done
	echo "$SBX_PROVIDER: $1,$(median "${ours[@]}"),minimal client,$(median "${theirs[@]}"),$2"
}

through_cat() { head -c 256M /dev/zero | sbx-exec -s "$id" -- cat | wc -c; }

first_output() { sbx-exec --stop -s "$("$@" -o id)" -- echo; }

# Each guest has run a command before it is saved, and a pool's member has had a moment to settle.
restores() {
	local small=() large=() warm=() running=()
	for size in 256M 512M 2G; do
		sbx-boot --memory $size | sbx-exec -- true | fc-snap save $size | sbx-ctl stop >/dev/null
	done
	compare restore 1.3 5 restore first_output fc-snap restore 512M
	id=$(fc-snap restore --owner $$ -o id 512M | sbx-exec -o id -- echo)
	for _ in $(seq 9); do
		small+=("$(until_output first_output fc-snap restore 256M)")
		large+=("$(until_output first_output fc-snap restore 2G)")
		sbx-pool fill bench -n 1 --from 512M >/dev/null
		sleep 1
		warm+=("$(until_output first_output sbx-pool take bench)")
		running+=("$(until_output sbx-exec -s "$id" -- echo)")
	done
	echo "$SBX_PROVIDER: restore of 2G,$(median "${large[@]}"),of 256M,$(median "${small[@]}"),1.3"
	echo "$SBX_PROVIDER: warm,$(median "${warm[@]}"),sbx-exec,$(median "${running[@]}"),2.5"
	sbx-pool drain bench >/dev/null
	sbx-ctl stop -s "$id" >/dev/null
	fc-snap remove 256M 512M 2G >/dev/null
}

sbx-run -- true
restores
compare 'cold start' 1.2 7 start sbx-run -- echo
id=$(sbx-boot --owner $$ -o id)
# 0.7 times the rate
compare '256 MiB' 1.43 3 stream through_cat
sbx-ctl stop -s "$id" >/dev/null
