#!/usr/bin/env bats
# A program that does not run gets a message with the cause and the remedy, also when a shell runs it.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	boot
}

# program NAME puts stdin in the sandbox as an executable file.
program() {
	cat >"$1"
	chmod 755 "$1"
	sbx-fs put -s "$id" "$1" "$1"
}

elf() {
	[ "$(uname -m)" = x86_64 ] || skip 'these programs are made for x86-64'
	/usr/bin/python3 "$ROOT/tests/support/elf.py" "$2" | program "$1"
}

# says PATTERN COMMAND... expects it to fail with such a message on stderr alone.
says() {
	local status=0
	sbx-exec -s "$id" -n "${@:2}" >out 2>err || status=$?
	cat err
	# shellcheck disable=SC2053 # a pattern
	[[ $status != 0 && ! -s out && $(cat err) == *$1* ]]
}

@test "a 32-bit program is named as one" {
	! is_vm || skip 'a virtual machine runs what its kernel does'
	elf old x86
	says './old is a 32-bit program*64-bit build' -- ./old
	run -1 --separate-stderr sbx-exec -o stderr -- ./old <<<"$id"
	[[ $output == *'32-bit program'* ]]
	# There a shell is told that the file is no program, and takes it for a script.
	[ "$SBX_PROVIDER" != gvisor ] || return 0
	says './old is a 32-bit program*64-bit build' -c 'cd . && ./old && echo ran'
	program wrapper <<<$'#!/bin/sh\n./old || exit'
	says 'status 159*32-bit program' -- ./wrapper
	run -159 sbx-exec -s "$id" --attach "$(inside ./old --detach -o pid)"
	[[ $output == *'32-bit program'* ]]
	run -159 inside ./old -t
	[[ $output == *'32-bit program'*$'\r' ]]
}

@test "a missing loader or interpreter is named, and so is another processor" {
	elf alpine /lib/ld-musl-x86_64.so.1
	program script <<<'#!/opt/none/python3 -u'
	program nested <<<'#!/workspace/alpine'
	for how in -- -c; do
		says 'needs the dynamic loader /lib/ld-musl-x86_64.so.1*image with musl' "$how" ./alpine
		says './script needs the interpreter /opt/none/python3, which' "$how" ./script
		says '/workspace/alpine needs the dynamic loader' "$how" ./nested
	done
	says 'needs the interpreter' -e PATH=/bin:/workspace -w /tmp -- script
	elf foreign riscv
	says 'is built for RISC-V*x86-64' -- ./foreign
}

@test "a script as Windows saves it is explained, also through env" {
	printf '#!/bin/sh\r\necho ran\r\n' | program crlf
	printf '#!/usr/bin/env sh\r\necho ran\r\n' | program env-crlf
	printf '\xef\xbb\xbf#!/bin/sh\necho ran\n' | program marked
	says 'Windows line ends*dos2unix' -- ./crlf
	says 'Windows line ends*dos2unix' -c ./crlf
	says 'Windows line ends*dos2unix' -- ./env-crlf
	says 'byte order mark' -- ./marked
}

@test "other files that cannot be run say why" {
	inside 'echo echo ran >plain; cp plain bare; chmod +x bare; ln -s /opt/gone/tool link'
	says 'mode 644*chmod' -- ./plain
	says 'has no #! line' -- ./bare
	says 'is a link to /opt/gone/tool' -- ./link
	says 'is a directory' -- /tmp
	says 'a command line needs -c' -- 'echo ran'
	says "only its image's files*-i" -- no-such-program
}

@test "a tool that the host has outside its /usr is pointed out" {
	mkdir tools
	printf '#!/bin/sh\necho ran\n' >tools/own-tool
	chmod +x tools/own-tool
	hint="the host's *own-tool is $(realpath tools)/own-tool*--put"
	PATH=$PWD/tools:$PATH says "$hint" -- own-tool
	PATH=$PWD/tools:$PATH says "$hint" -c 'cd /tmp && own-tool --version'
	says "the host's $PWD/tools/own-tool is *--put" -- "$PWD/tools/own-tool"
}

@test "so is one below /usr that is not on a sandbox's PATH" {
	[ -x /usr/lib/git-core/git-daemon ] || skip "git's helpers are not in /usr/lib/git-core"
	PATH=$PATH:/usr/lib/git-core says "is /usr/lib/git-core/git-daemon*not on a sandbox's PATH" -- git-daemon
}

@test "damaged programs and scripts neither upset the agent nor put control characters in its line" {
	/usr/bin/python3 "$ROOT/tests/support/elf.py" /lib/none | /usr/bin/python3 -c 'import os, random, sys
elf, chance = sys.stdin.buffer.read(), random.Random(1)
os.mkdir("damaged")
for n in range(24):
    data = bytearray(elf if n % 2 else b"#!/" + b"x" * 300)
    for _ in range(6):
        data[chance.randrange(4, len(data))] = chance.choice([0, 13, 27, 255, chance.randrange(256)])
    with open(f"damaged/{n}", "wb") as file:
        file.write(data[: chance.randrange(len(data) * 2)])
    os.chmod(f"damaged/{n}", 0o755)'
	sbx-fs put -s "$id" damaged damaged
	inside 'mkfifo damaged/24; chmod 755 damaged/24; echo "#!damaged/25" >damaged/25; chmod 755 damaged/25'
	for n in {0..25}; do
		run -127 inside "exit 127; damaged/$n"
		[[ $output != *[[:cntrl:]]* ]]
		echo "$output" >>said
	done
	grep -q 'needs the interpreter' said
	grep -q 'needs the dynamic loader' said
}

@test "a status that is the command's own choice gets no word" {
	for status in 1 126 127; do
		run "-$status" inside "ls >/dev/null; exit $status"
		[ -z "$output" ]
	done
}
