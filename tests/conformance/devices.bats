#!/usr/bin/env bats
# Device and inode numbers are those of one file system, whichever layer a file is in.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a file is on its directory's device, so du -x counts it" {
	boot
	inside 'mkdir tree && head -c 1048576 /dev/urandom >tree/file && sync tree/file'
	[ "$(inside 'stat -c %d tree tree/file /bin /bin/busybox | sort -u | wc -l')" = 1 ]
	(($(inside 'du -skx tree | cut -f 1') >= 1024))
}

@test "a directory keeps its inode number when memory runs short" {
	[ "$SBX_PROVIDER" = ns ] || skip 'elsewhere, making this many files is slow'
	boot_limited --memory 32M
	before=$(inside 'mkdir -p old/er && stat -c %i old/er')
	inside 'mkdir many && cd many && seq 40000 | xargs touch'
	[ "$(inside 'stat -c %i old/er')" = "$before" ]
}
