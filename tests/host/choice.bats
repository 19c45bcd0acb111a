#!/usr/bin/env bats
# Which provider serves a start.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	unset SBX_PROVIDER
}

need_gvisor() {
	command -v runsc >/dev/null || skip 'runsc is not installed'
	[ "$(sbx-boot -p ns | sbx-ctl stop -o accounts)" = separate ] || skip 'this user has no subordinate ids'
}

# stand_in PROGRAM makes a runsc that claims all that auto asks for, and leaves the work to PROGRAM.
stand_in() {
	local dir
	dir=$(mktemp -d -p "$BATS_TEST_TMPDIR")
	chmod 755 "$dir"
	install -D "$BUILD/tests/new-runsc" "$dir/runsc"
	install -D "$1" "$dir/gvisor-bin/runsc"
	export SBX_RUNSC=$dir/runsc
}

recent_runsc() { stand_in "$(command -v runsc)"; }

# It starts, and fails as one does that cannot work on its host.
broken_runsc() { stand_in "$BUILD/tests/probe"; }

old_runsc() {
	need_gvisor
	! runsc flags 2>&1 | grep -q -e -allow-suid || skip 'the installed runsc is a recent one'
}

@test "auto takes the strongest that works, with its gvisor-bin, and the record says which" {
	need_gvisor
	recent_runsc
	run -0 --separate-stderr sh -c 'sbx-boot | sbx-exec -c "dmesg | head -n 1" | sbx-ctl stop'
	is '.provider == "gvisor" and .isolation == "user-kernel" and .passed_over == null and (.stdout | test("gVisor"))'
	[ -z "$stderr" ]
	broken_runsc
	run -0 --separate-stderr sh -c 'sbx-boot -n 3 -j 2 | sbx-exec -- true | sbx-ctl stop'
	[ "${#lines[@]}" = 3 ]
	is '.provider == "ns" and .isolation == "container" and (.passed_over | startswith("gvisor: "))'
	[[ ${#stderr_lines[@]} == 1 && $stderr == 'sbx-boot: using ns, not gvisor: runsc could not start'* ]]
	no_sandboxes
}

@test "auto passes over a runsc that is too old, and each way of starting says so once" {
	old_runsc
	for command in 'sbx-run -i host -- ls -d /etc' 'sbx-boot -n 2 -p auto | sbx-ctl stop' 'sbx-pool fill warm -n 2' \
		'printf "{}\n{}\n" | sbx-batch -c true'; do
		run -0 --separate-stderr sh -c "$command" </dev/null
		[[ ${#stderr_lines[@]} == 1 && $stderr == *': using ns, not gvisor: this runsc is too old'* ]]
	done
	run -1 --separate-stderr sbx-boot --min-isolation user-kernel
	is '.id == null and (.error.message | test("too old"))'
}

@test "auto says nothing if a provider is named, or no stronger one is installed" {
	old_runsc
	for command in 'sbx-run -p ns' 'sbx-run -p gvisor' 'env SBX_PROVIDER=ns sbx-run'; do
		run -0 sh -c "$command -- true" </dev/null
		[ -z "$output" ]
	done
	need_root 'hiding runsc'
	run -0 unshare --mount sh -c 'mount --bind /dev/null "$(command -v runsc)" && sbx-run -- true' </dev/null
	[ -z "$output" ]
}

@test "neither a named provider nor --min-isolation falls back" {
	for SBX_RUNSC in "$BUILD/tests/probe" /nonexistent; do
		export SBX_RUNSC
		for command in 'sbx-boot -p gvisor' sbx-boot-gvisor 'env SBX_PROVIDER=gvisor sbx-boot' \
			'sbx-boot --min-isolation user-kernel' 'sbx-boot -p docker' 'sbx-boot -p ns --min-isolation user-kernel'; do
			# shellcheck disable=SC2086 # a command line
			run -1 --separate-stderr $command
			is '.id == null and .error.code == "unsupported"'
		done
	done
	eventually no_sandboxes
}

@test "an image that gVisor cannot start does not get a weaker provider" {
	need_gvisor
	recent_runsc
	mkdir -p tree/bin
	cp "$BUILD/tests/probe" tree/bin
	ln -s tmp tree/tmp
	sbx-image import awkward tree
	sbx-run -p ns -i awkward -- probe euid </dev/null
	run -1 --separate-stderr sbx-boot -i awkward
	is '.id == null and .error.code == "invalid" and (.error.message | test("with this image"))'
	eventually no_sandboxes
	sbx-image remove awkward
}

@test "a host that is short of processes does not get a weaker provider" {
	need_gvisor
	recent_runsc
	[ "$EUID" != 0 ] || skip 'root has no limit on processes'
	sbx-boot | sbx-ctl stop
	run -1 --separate-stderr prlimit --nproc=$(($(ps -Lu "$EUID" --no-headers | wc -l) + 12)) sbx-boot
	is '.id == null and .error.code == "limit"'
}

@test "sbx-doctor says why each better provider was passed over" {
	broken_runsc
	run -0 sbx-doctor
	output=$(jq -c 'select(.check == "auto")' <<<"$output")
	[ "$(field '"\(.provider) \(.ok)"' | xargs)" = 'firecracker false qemu false gvisor false ns true' ]
	is '.ok or (.remedy | test("KVM|kvm|kernel|firecracker|runsc|subordinate"))'
	[ "$(sbx-boot | sbx-ctl stop -o provider)" = ns ]
}

@test "sbx-doctor says ok of nothing on a provider where ordinary programs fail" {
	old_runsc
	run -0 sbx-doctor
	output=$(jq -c 'select(.provider == "gvisor")' <<<"$output")
	is '.ok == false'
	is '.check != "start" or (.problem | test("^ls works on the host|sudo"))'
}

@test "a short shell script on PATH is a provider" {
	mkdir bin
	printf '%s\n' '#!/bin/sh' 'exec sbx-boot-ns --label made-by=script "$@"' >bin/sbx-boot-mine
	chmod +x bin/sbx-boot-mine
	run -1 --separate-stderr sbx-boot -p mine
	is '.error.code == "unsupported"'
	PATH=$PWD/bin:$PATH
	run -0 sh -c 'sbx-boot -p mine -n 2 -e A=b | sbx-token derive | sbx-exec -c "echo \$A" | sbx-ctl stop'
	is '.labels["made-by"] == "script" and .stdout == "b\n"'
	[ "$(SBX_PROVIDER=mine sbx-run -- echo ok </dev/null)" = ok ]
	eventually no_sandboxes
}
