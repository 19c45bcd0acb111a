#!/usr/bin/env bats
# The installed package under a real systemd and AppArmor. run.sh starts this in a machine that has no network.
# shellcheck disable=SC2016,SC2154 # quoted code is for another shell, and bats sets variables
bats_require_minimum_version 1.5.0

STATE=/var/lib/sbx-serve

# These tests change the system that they run on.
setup_file() {
	grep -qw systemd.wants=booted.service /proc/cmdline
}

teardown() {
	[ -n "${BATS_TEST_COMPLETED-}" ] || journalctl --quiet --no-pager --lines 25
}

eventually() {
	for _ in {1..120}; do
		! "$@" || return 0
		sleep 0.5
	done
	return 1
}

# api PATH [CURL_OPTION...]
api() {
	curl -fsS -H "X-API-Key: $(cat $STATE/secrets/api-key)" "${@:2}" "http://127.0.0.1:8123$1"
}

create() {
	api /sandboxes --json '{"templateID": "base", "timeout": 900}' | jq -er .sandboxID
}

as_gateway() {
	runuser -u sbx-serve -- env SBX_HOME=$STATE "$@" </dev/null
}

# The group that holds the commands of a sandbox is below the unit's, and has the operator's limit.
is_limited() {
	[ "$(cat "/sys/fs/cgroup/system.slice/sbx-serve.service/sbx-$1/work/memory.max")" = $((64 << 20)) ]
}

gateway_pid() {
	pgrep -u sbx-serve -f '^/usr/bin/sbx-serve '
}

replaced() {
	[ "$(gateway_pid)" != "$1" ] && api /health
}

@test "the package has enabled and started nothing, and no unit has failed" {
	run ! systemctl is-enabled sbx-serve
	[ "$output" = disabled ]
	run ! systemctl is-active sbx-serve
	[ -z "$(systemctl --failed --no-legend)" ]
	[ -z "$(systemd-analyze verify --man=no sbx-serve.service 2>&1)" ]
}

@test "a bad option fails the start, and the journal names it" {
	echo 'SBX_SERVE_OPTIONS=--no-such' >/etc/default/sbx-serve
	run ! systemctl start sbx-serve
	eventually journalctl --quiet --unit sbx-serve --grep no-such
}

@test "once started it serves, without root, sandboxes with separate accounts and limits that hold" {
	echo 'SBX_SERVE_OPTIONS="--listen 127.0.0.1:8123 --memory 64M"' >/etc/default/sbx-serve
	systemctl start sbx-serve
	id=$(create)
	[ "$(as_gateway sbx-ls -o accounts "$id")" = separate ]
	is_limited "$id"
	run -137 as_gateway sbx-exec -s "$id" -- dd if=/dev/zero of=/dev/null bs=200M count=1
	[ "$(as_gateway sbx-exec -s "$id" -- echo ok)" = ok ]
	systemctl is-active sbx-serve
}

@test "a reload or a crash replaces the gateway, and keeps the sandboxes" {
	id=$(create)
	old=$(gateway_pid)
	systemctl reload sbx-serve
	eventually replaced "$old"
	old=$(gateway_pid)
	kill -KILL "$old"
	eventually replaced "$old"

	[ "$(api "/sandboxes/$id" | jq -r .state)" = running ]
	[ "$(as_gateway sbx-exec -s "$id" -- echo ok)" = ok ]
	is_limited "$(create)"
}

@test "a stop leaves no process, and the next start no trace of the sandboxes" {
	create
	systemctl stop sbx-serve
	[ "$(systemctl show --value --property Result sbx-serve)" = success ]
	run -1 pgrep -a -f 'sbx-(serve|keeper|agent)'
	systemctl start sbx-serve
	[ -z "$(ls -A $STATE/sandboxes)" ]
	is_limited "$(create)"
}

@test "an AppArmor that is too old for the profile is not given it" {
	[ ! -e /etc/apparmor.d/abi/4.0 ] || skip 'this AppArmor is new enough'
	[ ! -L /etc/apparmor.d/sbx ]
	systemctl is-active apparmor
}

# Only Ubuntu's kernels can restrict programs that have no profile. So a profile that lacks just "userns" stands
# in for that, and is left for a program's own where it has one.
restricted() {
	runuser -u ordinary -- aa-exec -p restricted -- env -C / "$@" </dev/null
}

@test "where AppArmor denies user namespaces, the tools work with the profile and not without" {
	[ -e /etc/apparmor.d/abi/4.0 ] || skip 'AppArmor before 4.0 does not know of user namespaces'
	grep -x 'sbx (unconfined)' /sys/kernel/security/apparmor/profiles
	apparmor_parser --add <<-'END'
		abi <abi/4.0>,
		profile restricted flags=(attach_disconnected) {
		  capability, network, unix, signal, ptrace, mount, umount, pivot_root,
		  /{,**} rwlkm,
		  /** pix,
		}
	END
	run ! restricted unshare --user true
	[[ $output == *'Permission denied'* ]]

	[ "$(restricted sbx-run -p ns -- echo ok)" = ok ]
	restricted sh -ec 'mkdir ~/tree; cp /bin/busybox ~/tree; sbx-image import mine ~/tree
		sbx-boot -p ns -i mine | fc-snap save saved | sbx-fork | sbx-exec -- /busybox true | sbx-ctl stop
		sbx-ctl stop --all; fc-snap remove saved; sbx-image remove mine'

	apparmor_parser --remove /etc/apparmor.d/sbx
	run -125 restricted sbx-run -p ns -- echo ok
	[[ $output == *'user namespaces are blocked'* ]]
	apparmor_parser --add /etc/apparmor.d/sbx
}

@test "removing the package stops the gateway, unloads the profile and keeps the state" {
	systemctl is-active sbx-serve
	dpkg --remove sbx
	run -1 pgrep -a -u sbx-serve
	run -1 grep '^sbx ' /sys/kernel/security/apparmor/profiles
	[[ ! -L /etc/apparmor.d/sbx && -e $STATE/secrets/api-key ]]
}
