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

# It starts, and fails as one does that cannot work on its host.
broken_runsc() { export SBX_RUNSC=$BUILD/tests/probe; }

@test "auto takes the strongest that works, and the record says which" {
	need_gvisor
	run -0 sh -c 'sbx-boot --min-isolation user-kernel | sbx-ctl stop'
	is '.provider == "gvisor" and .isolation == "user-kernel"'
	broken_runsc
	run -0 sh -c 'sbx-boot -n 3 -j 2 | sbx-exec -- true | sbx-ctl stop'
	[ "${#lines[@]}" = 3 ]
	is '.provider == "ns" and .isolation == "container"'
	no_sandboxes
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
	no_sandboxes
}
