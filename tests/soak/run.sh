#!/bin/sh
# run.sh BUILD
# For root: runs the soak in pid, mount and network namespaces, cgroups and a file system of its own. So it can
# signal and fill nothing else, and whatever is in them at the end is a leak. It prints its progress every minute.
# After TERM it finishes the lifecycles under way, checks and counts as usual, and exits with 143 if all is well.
#
#   SOAK_COUNT     how many lifecycles (10000)
#   SOAK_SEED      decides each one's kind, data and faults, though not their timing (1)
#   SOAK_PROVIDER  ns, gvisor, docker, qemu or firecracker (ns)
#   SOAK_ACCOUNT   root, or an ordinary user: separate, with subordinate ids and cgroups, or shared, with neither
#   SOAK_WORKERS   how many lifecycles run at once (4)
#   SOAK_KINDS     only these of the kinds in deck.py, each as often as the others
#   SOAK_PATIENCE  the seconds after which a step counts as hung (120)
set -eu

tests=$(cd "$(dirname "$0")/.." && pwd)
export SOAK_COUNT="${SOAK_COUNT:-10000}" SOAK_SEED="${SOAK_SEED:-1}" SOAK_PROVIDER="${SOAK_PROVIDER:-ns}" \
	SOAK_ACCOUNT="${SOAK_ACCOUNT:-root}" SOAK_WORKERS="${SOAK_WORKERS:-4}" SOAK_PATIENCE="${SOAK_PATIENCE:-120}"

refuse() {
	echo "soak: $1" >&2
	exit 2
}

# A line for each hierarchy in which sbx makes groups: where the soak's own goes.
cgroup_parents() {
	while IFS=: read -r _ controllers own; do
		case ,$controllers, in
		,,) awk '$3 == "cgroup2" { print $2; exit }' /proc/self/mounts ;;
		*,memory,* | *,pids,* | *,cpu,* | *,freezer,*) echo "/sys/fs/cgroup/$controllers${own%/}" ;;
		esac
	done </proc/self/cgroup
}

# shellcheck disable=SC2317 # called by the trap
clean_up() {
	for group in $SOAK_CGROUPS; do
		find "$group" -name freezer.state -exec sh -c 'echo THAWED >"$1"' - {} \;
	done
	if [ -n "${child-}" ]; then
		first=$(pgrep -P "$child") && kill -KILL "$first"
		wait "$child" || true
	fi
	for group in $SOAK_CGROUPS; do find "$group" -depth -type d -delete; done
}

# Bounds the hogs, should their own limits fail.
limit_memory() {
	for file in "$1/memory.max" "$1/memory.limit_in_bytes"; do
		[ ! -e "$file" ] || echo 8G >"$file"
	done
}

# shellcheck disable=SC2317 # called by the trap
ask_to_stop() {
	# timeout(1) sends a second TERM to the whole process group, which would end these commands.
	trap '' TERM
	interrupted=1 stopped=143
	first=$(pgrep -P "$child") && touch "/proc/$first/root/tmp/$SOAK_NAME/scratch/stop" 2>/dev/null || exit 143
}

outside() {
	[ "$(id -u)" = 0 ] || refuse 'it takes root to set up; SOAK_ACCOUNT then picks an ordinary user'
	for number in "$SOAK_COUNT" "$SOAK_WORKERS" "$SOAK_PATIENCE"; do
		case $number in *[!0-9]* | 0*) refuse "$number is not a positive number" ;; esac
	done
	case $SOAK_PROVIDER:$SOAK_ACCOUNT in
	docker:s*) refuse 'the Docker engine serves only root' ;;
	*:root | *:separate | *:shared) ;;
	*) refuse "SOAK_ACCOUNT is root, separate or shared, not $SOAK_ACCOUNT" ;;
	esac
	case $SOAK_PROVIDER in
	ns | gvisor | docker) export SOAK_KERNEL='' ;;
	qemu | firecracker) SOAK_KERNEL=$("$tests/support/kernel.sh" cloud) && export SOAK_KERNEL ;;
	*) refuse "there is no provider $SOAK_PROVIDER" ;;
	esac

	export SOAK_CGROUPS=''
	SOAK_NAME=$(mktemp -u soak.XXXXXXXX) && export SOAK_NAME
	trap clean_up EXIT
	trap 'exit 130' INT TERM HUP
	for parent in $(cgroup_parents); do
		mkdir "$parent/$SOAK_NAME" "$parent/$SOAK_NAME/load"
		SOAK_CGROUPS="$SOAK_CGROUPS $parent/$SOAK_NAME"
		limit_memory "$parent/$SOAK_NAME"
	done
	# In a session of its own, it does not get a TERM that is sent to this script's process group.
	setpriv --pdeathsig KILL setsid unshare --pid --mount --mount-proc --propagation private --kill-child \
		"$tests/support/network.sh" "$tests/soak/run.sh" --inside "$1" </dev/null &
	child=$! interrupted=1 stopped=0
	trap ask_to_stop TERM
	while [ -n "$interrupted" ]; do
		interrupted=''
		wait "$child" && status=$stopped || status=$?
	done
	child=''
	exit "$status"
}

# The tree may lie in the /tmp that is covered here, or where an ordinary user cannot read it.
take_copies() {
	exec 3<"$1/bin" 4<"$tests" 5<"$(dirname "${SOAK_KERNEL:-/}")/.."
	mount -t tmpfs -o mode=1777,size=6G soak /tmp
	mkdir -p "$place/bin" "$place/disk" "$place/scratch"
	cp -R /proc/self/fd/3/. "$place/bin"
	cp -R /proc/self/fd/4/soak /proc/self/fd/4/support "$place"
	if [ -n "$SOAK_KERNEL" ]; then
		cp -R /proc/self/fd/5/. "$place/kernel"
		SOAK_KERNEL=$place/kernel/boot/${SOAK_KERNEL##*/}
	fi
	exec 3<&- 4<&- 5<&-
	chmod -R a+rX "$place"
	cd "$place"
}

inside() {
	[ $$ = 1 ] || refuse 'this is not the first process of a pid namespace'
	place=/tmp/$SOAK_NAME uid=0 size=512M account='' engine=''
	take_copies "$1"
	[ "$SOAK_ACCOUNT" = root ] || uid=${SBX_TEST_UID:-61234} account="support/as-user.sh $SOAK_ACCOUNT"
	[ -z "$SOAK_KERNEL" ] || size=4G
	[ "$SOAK_PROVIDER" != docker ] || engine=support/dockerd.sh

	mke2fs -q -t ext4 -b 4096 -m 0 -N 32768 -E "root_owner=$uid:$uid" disk.ext4 $size >/dev/null
	mount -o loop disk.ext4 disk
	chown "$uid" scratch
	unset SBX_CGROUP SBX_TOKEN SBX_SEED SBX_SEED_FILE SBX_ENDPOINT DOCKER_CONTEXT
	for group in $SOAK_CGROUPS; do
		echo 0 >"$group/load/cgroup.procs"
		[ "$SOAK_ACCOUNT" != shared ] || continue
		chown -R "$uid" "$group"
		[ ! -e "$group/cgroup.controllers" ] || export SBX_CGROUP="$group"
	done

	export PATH="$place/bin:$PATH" TMPDIR=/tmp DOCKER_HOST=unix:///nonexistent/docker.sock
	export SBX_HOME="$place/disk/home" SBX_PROVIDER="$SOAK_PROVIDER"
	# shellcheck disable=SC2086 # command lines
	$engine /usr/bin/python3 -B soak/leaks.py $account /usr/bin/python3 -B soak/load.py
}

if [ "$1" = --inside ]; then inside "$2"; else outside "$1"; fi
