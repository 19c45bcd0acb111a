#!/bin/bash
# enter.sh ROOT COMMAND...
# For root: runs a command with ROOT as the root of a private mount namespace, since a chroot may not make
# user namespaces. It has the host's network and cgroups, a few harmless devices, and pids of its own, so all
# that it starts ends with it.
set -eu

[ "$1" = --inside ] || exec unshare --mount --propagation private --pid --kill-child "$0" --inside "$@"
root=$2
shift 2

mount --rbind "$root" "$root"
cd "$root"
mount -t proc proc proc
mount --rbind /sys sys
# No package may load an AppArmor profile into the host's kernel.
[ ! -d sys/kernel/security ] || mount -t tmpfs -o ro none sys/kernel/security
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev
if [ -e /dev/loop-control ]; then
	cp -a /dev/loop-control dev
	for number in {0..255}; do mknod -m 600 "dev/loop$number" b 7 "$number"; done
fi
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 pts dev/pts
mount -t tmpfs shm dev/shm
ln -s pts/ptmx /proc/self/fd dev
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

# A minimal root has no umount, and the host's BusyBox is static.
busybox=$(realpath "$(command -v busybox)")
pivot_root . mnt
"/mnt$busybox" umount -l /mnt
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
hash -r

# Only what says how to reach the registries is passed on. As PID 1, the shell reaps orphans.
settings=()
for name in http_proxy https_proxy no_proxy PIP_INDEX_URL npm_config_registry; do
	[ -z "${!name-}" ] || settings+=("$name=${!name}")
done
exec env -i PATH="$PATH" HOME=/root "${settings[@]}" bash -c '"$@"; exit' - "$@"
