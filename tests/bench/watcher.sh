#!/bin/bash
# watcher.sh BUILD, for root, measures how far hogs get past a limit that the watcher holds, and what the watcher
# costs meanwhile. The sandboxes are an ordinary user's, inside a cgroup that bounds them and keeps their peak.
set -euo pipefail
build=$(cd "$1" && pwd)
: "${RUNS:=5}" "${LIMITS:=64 256}" "${WAYS:=private pairs}"
: "${IDLE=64 256 2048}" "${MANNERS:=alone gradual together apart threads}" "${SHARING:=sessions cgroup}"

own_group() { echo "/sys/fs/cgroup/$1$(sed -n "s/^[0-9]*:\(.*,\)\?$1\(,.*\)\?://p" /proc/self/cgroup)"; }

[ -e "$(own_group memory)/memory.max_usage_in_bytes" ] || { echo 'The watcher is measured only on cgroup v1.' && exit; }
memory=$(own_group memory)/sbx-bench-$$ cpu=$(own_group cpu)/sbx-bench-$$
work=$(mktemp -d)
export SBX_HOME=$work/home SBX_PROVIDER=ns PATH=$work/bin:$PATH

as_user() { setpriv --reuid 61236 --regid 61236 --clear-groups env USER=bench "$@"; }

clean_up() {
	as_user sbx-ctl stop --all >/dev/null || true
	for _ in {1..100}; do [ -z "$(cat "$memory/tasks")" ] || sleep 0.1; done
	rmdir "$memory" "$cpu"
	rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
mkdir "$memory" "$cpu"
echo 2G >"$memory/memory.limit_in_bytes"
cp -R "$build/bin" "$build/tests/hog" "$work"
chown -R 61236 "$work"
cd "$work"

# boot sessions|cgroup MIB prints an id. The first leaves it to the host to share time among sessions.
boot() (
	echo "$BASHPID" >"$memory/cgroup.procs"
	[ "$1" = sessions ] || echo "$BASHPID" >"$cpu/cgroup.procs"
	as_user sbx-boot --memory "$2M" | as_user sbx-fs put hog hog -o id
)

# peak SHARING MIB WAY MANNER prints by how many hundredths of the limit the cgroup grew.
peak() {
	local id before hogs="4 200 $4" status=0

	[ "$4" != alone ] || hogs=800
	id=$(boot "$1" "$2")
	echo 0 >"$memory/memory.max_usage_in_bytes"
	before=$(<"$memory/memory.usage_in_bytes")
	as_user sbx-exec -s "$id" -n --timeout 60s -c "exec ./hog $3 $hogs" 2>/dev/null || status=$?
	[ $status = 137 ] || echo "a hog's status was $status" >&2
	echo $((($(<"$memory/memory.max_usage_in_bytes") - before) * 100 / ($2 << 20)))
	as_user sbx-ctl stop -s "$id" >/dev/null
}

cpu_ns() { awk '{ sum += $1 } END { printf "%.0f", sum }' /proc/"$1"/task/*/schedstat; }

# idle MIB COMMAND
idle() {
	local id watcher before after

	id=$(boot sessions "$1")
	as_user sbx-exec -s "$id" --detach -c "$2" >/dev/null
	sleep 2
	watcher=$(xargs ps -o pid=,comm= <"$memory/cgroup.procs" | awk '$2 == "sbx-watcher" { print $1 }')
	before=$(cpu_ns "$watcher")
	sleep 5
	after=$(cpu_ns "$watcher")
	printf '%-36s %5.2f%% of a processor\n' "idle, $1M, $2" "$(((after - before) / 5))e-7"
	as_user sbx-ctl stop -s "$id" >/dev/null
}

if [ -n "$IDLE" ]; then
	idle 64 true
	for mib in $IDLE; do idle "$mib" 'sleep 60'; done
fi
for sharing in $SHARING; do
	for mib in $LIMITS; do
		for way in $WAYS; do
			for manner in $MANNERS; do
				for _ in $(seq "$RUNS"); do peak "$sharing" "$mib" "$way" "$manner"; done | sort -n |
					awk -v what="$sharing, ${mib}M, $way, $manner" '{ all[NR] = $1 / 100; over += $1 > 150 } END {
						printf "%-36s median %.2fx  highest %5.2fx  %d of %d over 1.5x\n", what,
						    all[int((NR + 1) / 2)], all[NR], over, NR }'
			done
		done
	done
done
