#!/usr/bin/env bats
# Where a sandbox's cgroup goes on v2. These rearrange the host's cgroups, so only root in the guest runs them.
# shellcheck disable=SC2016,SC2154 # quoted code is for other shells, and variables are shared with common.bash
load ../support/common

TOP=/sys/fs/cgroup

setup() {
	common_setup
	[[ -n ${SBX_TEST_DELEGATED-} && $EUID == 0 && -e $TOP/cgroup.controllers ]] || skip 'this is for root in the guest'
}

# within GROUP COMMAND...
within() {
	mkdir -p "$TOP/$1"
	sh -c 'echo $$ >"$1/cgroup.procs" && shift && exec "$@"' - "$TOP/$1" "${@:2}"
}

group_of() { sed -n 's/^0:://p' "/proc/$1/cgroup"; }

agent_group() { group_of "$(pgrep -P "$(keeper_pid "$id")" -x sbx-agent)"; }

@test "a sandbox stays within the limits of a unit or a job, and a watcher holds its own" {
	mkdir $TOP/system.slice $TOP/system.slice/job.service
	echo +memory >$TOP/system.slice/cgroup.subtree_control
	echo 500M >$TOP/system.slice/job.service/memory.max
	record=$(within system.slice/job.service sbx-boot --memory 32M)
	id=$(field .id "$record")
	output=$record is '.held_by.memory == "watcher" and .pause == "freezer"'
	[ "$(agent_group)" = "/system.slice/job.service/sbx-$id/agent" ]
	[ "$(cat $TOP/system.slice/cgroup.subtree_control)" = memory ]
	put_probe
	run -137 inside './probe allocate 64 linger'
}

@test "room is made in a container's root, once" {
	mkdir $TOP/container
	within container unshare --cgroup --mount sh -ec "umount $TOP; mount -t cgroup2 cgroup $TOP"'
		for i in 1 2; do sbx-run --memory 32M -- cat /sys/fs/cgroup/memory.max </dev/null; done
		cat /proc/self/cgroup; while ls /sys/fs/cgroup | grep -q ^sbx-; do sleep 0.1; done' >said
	[ "$(xargs <said)" = '33554432 33554432 0::/callers' ]
}

@test "a user's systemd gives a scope, unless that would leave a limit" {
	[[ -x /lib/systemd/systemd && -e /usr/lib/systemd/user/dbus.socket ]] || skip 'it needs systemd and dbus-user-session'
	manager=user.slice/user@$SBX_TEST_UID.service
	mkdir -p /run/systemd/system "$TOP/$manager"
	echo '+memory +pids +cpu' >$TOP/user.slice/cgroup.subtree_control
	[ -s /etc/machine-id ] || echo 0123456789abcdef0123456789abcdef >/etc/machine-id
	runtime=$(mktemp -d)
	chown -R "$SBX_TEST_UID" "$TOP/$manager" "$runtime"
	cat >"$runtime/script" <<-'END'
		/lib/systemd/systemd --user >/dev/null 2>&1 &
		trap 'sbx-ctl stop --all >/dev/null; kill $!; wait' EXIT
		until systemctl --user start dbus.service 2>/dev/null && busctl --user status org.freedesktop.systemd1 >/dev/null 2>&1; do
			kill -0 $! && sleep 0.5 || exit
		done
		for limit in infinity 500M; do
			systemd-run -q --user --scope --unit "terminal-$limit" -p MemoryMax=$limit sbx-boot -o id,held_by.memory |
				{ IFS=, read -r id held_by && sbx-exec -s "$id" -n -- true &&
					echo "$held_by $(sed "s/$id/ID/" "/proc/$(pgrep -f "^sbx-keeper $id")/cgroup")"; }
		done
	END
	cd /
	run -0 --separate-stderr within "$manager" "$ROOT/tests/support/as-user.sh" shared \
		env XDG_RUNTIME_DIR="$runtime" SBX_HOME="$runtime/home" timeout 600 sh "$runtime/script" 3>&-
	[ "${lines[0]}" = "cgroup 0::/$manager/app.slice/sandbox-ID.scope/callers" ]
	[ "${lines[1]}" = "watcher 0::/$manager/app.slice/terminal-500M.scope" ]
}
