#!/bin/sh
# dockerd.sh COMMAND...
# For root: runs a command with a Docker engine of its own in DOCKER_HOST. The engine has private mount, network
# and pid namespaces, files and cgroups, so it leaves nothing on the host and has no way out.
set -eu

if [ "$1" = --engine ]; then
	for written in /run /etc/docker /opt; do
		[ ! -d $written ] || mount -t tmpfs -o mode=755 private $written
	done
	echo '{}' >"$2/daemon.json"
	exec dockerd --host "unix://$2/sock" --data-root "$2/data" --exec-root /run/engine --pidfile /run/engine.pid \
		--config-file "$2/daemon.json" --cgroup-parent "${2##*/}" --exec-opt native.cgroupdriver=cgroupfs \
		--iptables=false --ip6tables=false --ip-forward=false --ip-masq=false --bridge=none --log-level warn
fi

dir=$(mktemp -d /tmp/sbx-engine.XXXXXX)
# The engine is PID 1 of its namespace, so all that it started ends with it.
unshare --mount --net --pid --mount-proc --propagation private --kill-child "$0" --engine "$dir" \
	</dev/null >"$dir/log" 2>&1 3>&- &
engine=$!

# shellcheck disable=SC2317 # called by the trap
clean_up() {
	find /sys/fs/cgroup -path "*/${dir##*/}/*" -name freezer.state -exec sh -c 'echo THAWED >"$1"' - {} \; 2>/dev/null || true
	first=$(pgrep -P "$engine") && kill -KILL "$first"
	wait "$engine" || true
	find /sys/fs/cgroup -depth -type d -path "*/${dir##*/}*" -delete 2>/dev/null || true
	rm -rf "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

export DOCKER_HOST="unix://$dir/sock" SBX_TEST_DOCKER_HOST="unix://$dir/sock" DOCKER_CONFIG="$dir/client"
unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
tries=0
until [ -S "$dir/sock" ] && docker version >/dev/null 2>&1; do
	if [ $((tries += 1)) = 1200 ] || ! kill -0 "$engine" 2>/dev/null; then
		echo 'dockerd did not start:' >&2
		tail "$dir/log" >&2
		exit 1
	fi
	sleep 0.05
done
"$@"
