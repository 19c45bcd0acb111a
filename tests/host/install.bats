#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	[[ -f $ROOT/Makefile && -w $ROOT/build ]] || skip 'this copy of the tree cannot be built'
}

@test "make install works under any prefix, and uninstall takes it all back" {
	settings=(-s -C "$ROOT" DESTDIR="$PWD/a stage" PREFIX=/opt/sbx)
	MAKEFLAGS='' make "${settings[@]}" install
	[ -f 'a stage/opt/sbx/share/man/man7/sbx.7' ]
	[ "$(env -i SBX_HOME="$SBX_HOME" 'a stage/opt/sbx/bin/sbx-run' -- echo ok </dev/null)" = ok ]
	MAKEFLAGS='' make "${settings[@]}" uninstall
	[ -z "$(find 'a stage' -type f)" ]
}

@test "configure names a missing library's Debian package" {
	mkdir -p hidden
	echo '#error missing' >hidden/seccomp.h
	run ! "$ROOT/build/configure" --srcdir="$ROOT" CPPFLAGS="-I$PWD/hidden"
	[[ $output == *'libseccomp: Debian package libseccomp-dev'* ]]
}

@test "the agent is static, and the tools are hardened" {
	readelf -lW "$ROOT/build/bin/sbx-agent" | not grep INTERP
	for tool in sbx-agent sbx-exec sbx-boot-ns; do
		readelf -dW "$ROOT/build/bin/$tool" | grep -q 'Flags: NOW PIE'
		readelf -sW "$ROOT/build/bin/$tool" | grep -q __stack_chk_fail
	done
}
