#!/bin/sh
# The main process of sbx-serve.service. It runs sbx-serve with its arguments, and again after HUP or a crash.
#
# systemd cannot do that itself while sandboxes live: their limits need a unit whose own cgroup holds no
# process, and before version 254 that is where it would start the next one.
set -u
bin='/usr/local/bin'

group=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	mkdir -p "$group/gateway" && echo $$ >"$group/gateway/cgroup.procs" || exit
fi
"$bin/sbx-ctl" gc >/dev/null

ready=$RUNTIME_DIRECTORY/ready
mkfifo "$ready" || exit
gateway='' served=''
trap 'kill $gateway 2>/dev/null' HUP

while :; do
	env -u NOTIFY_SOCKET "$bin/sbx-serve" "$@" >"$ready" &
	gateway=$!
	if head -n 1 "$ready" | grep '"url"'; then
		served=yes
		systemd-notify --ready
	fi
	# A signal cuts a wait short.
	until wait "$gateway"; status=$?; ! kill -0 "$gateway" 2>/dev/null; do :; done
	gateway=''
	[ -n "$served" ] || exit "$status"
	echo "sbx-serve ended with status $status, and starts again" >&2
	sleep 1
done
