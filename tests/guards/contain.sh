#!/bin/sh
# contain.sh DIR COMMAND...
# For root: runs a command that may have lost a guard. It has no way out to a network, sees no other process
# and none of the host's sockets in /run or /tmp, and can write only to cgroups and to DIR, which is its /tmp.
set -eu

[ "$1" = --inside ] ||
	exec unshare --mount --propagation private --net --ipc --uts --pid --mount-proc --kill-child "$0" --inside "$@"
dir=$2
shift 2

busybox ip link set lo up
findmnt -rno TARGET -O rw -t nocgroup,cgroup2,proc,devpts | while read -r target; do
	mount -o remount,bind,ro "$(printf %b "$target")"
done
mount --bind "$dir" /tmp
mount -o remount,bind,rw /tmp
mount -t tmpfs -o mode=755 private /run
mount -t tmpfs private /dev/shm
cd /
# This shell stays as PID 1, to reap keepers.
"$@"
