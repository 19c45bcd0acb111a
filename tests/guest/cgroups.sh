#!/bin/sh
# In the guest: cgroups.sh v1|v2 ACCOUNTS[,ACCOUNTS...] SUITE...
# Runs suites on a host with only that version of cgroups. Each of ACCOUNTS is root, or separate or
# shared for an ordinary user who has been given a group, as systemd gives one.
set -eu
version=$1 accounts=$2
shift 2
export SBX_TEST_DELEGATED=yes SBX_TEST_PATIENCE=120 SBX_TEST_UID=61234 SBX_TEST_SDK=/sbx/sdk
top=/sys/fs/cgroup

if [ "$version" = v1 ]; then
	mount -t tmpfs cgroup "$top"
	for controller in memory pids cpu freezer; do
		mkdir "$top/$controller"
		mount -t cgroup -o "$controller" cgroup "$top/$controller"
		mkdir "$top/$controller/user"
		chown -R "$SBX_TEST_UID" "$top/$controller/user"
		echo $$ >"$top/$controller/user/cgroup.procs"
	done
else
	mount -t cgroup2 -o nsdelegate cgroup "$top"
	echo '+memory +pids +cpu' >"$top/cgroup.subtree_control"
	mkdir -p "$top/user/shell"
	chown -R "$SBX_TEST_UID" "$top/user"
	echo $$ >"$top/user/shell/cgroup.procs"
fi

status=0
for who in $(echo "$accounts" | tr , ' '); do
	echo "# cgroup $version on Linux $(uname -r): $who"
	runner="tests/support/as-user.sh $who"
	[ "$who" != root ] || runner=''
	$runner bats --tap --print-output-on-failure --no-tempdir-cleanup "$@" || status=1
done
if find "$top" -name 'sbx-*' | grep .; then
	echo 'not ok - cgroups were left behind'
	status=1
fi
exit "$status"
