#!/bin/bash
# PID 1 of the guest that run.sh boots. As a shell it also reaps orphans.
export PATH=/usr/sbin:/usr/bin HOME=/
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
busybox ip link set lo up

while sleep 15; do echo heartbeat; done >/dev/ttyS0 &

mapfile -t command </command
cd /sbx || exit
"${command[@]}" </dev/null 2>&1 | cat >/dev/ttyS1
echo "guest status ${PIPESTATUS[0]}" >/dev/ttyS0
busybox reboot -f
