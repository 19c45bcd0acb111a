#!/usr/bin/env bats
# Specs on the way into sbx-boot, and the names of that program.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

@test "a printed spec starts the same sandbox, and options beat it" {
	sbx-boot --print-spec --pids 33 --label a=1 --label b=2 -e A=1 -e B=2 --fs-root /w >spec
	no_sandboxes
	run -0 --separate-stderr sbx-boot --spec - --pids 44 --label b=3 -e B=3 <spec
	is '.limits.pids == 44 and .labels == {a: "1", b: "3"}'
	[ "$(sbx-exec -c 'echo $A $B $PWD' -o stdout <<<"$output")" = '1 3 /w' ]
}

@test "a spec that is wrong is a usage error, and starts nothing" {
	for case in '{"limits":{"memroy":1}}|no field "limits.memroy"' '{"memory":"1G"}|no field "memory"' \
		'{"limits":{"memory":"1G"}}|whole number' '{"limits":{"memory":5}}|out of range' '{"limits":7}|no object' \
		'{"fs_root":"w"}|not absolute' '{"env":["HOME"]}|NAME=VALUE' '{} {}|exactly one' '|exactly one'; do
		run -2 sbx-boot --spec - <<<"${case%|*}"
		[[ $output == *"${case#*|}"* ]]
	done
	run -2 sbx-run --spec <(echo '{"count":2}') -- true
	[[ $output == *'"count" cannot be given here'* ]]
	eventually no_sandboxes
}

@test "--check names the provider, or the obstacle, and starts nothing" {
	[ "$(sbx-boot --check -p ns -o provider,isolation)" = ns,container ]
	run -1 --separate-stderr sbx-boot --check -p ns --min-isolation vm
	is '.error.code == "unsupported"'
	no_sandboxes
}

@test "a policy is a part of the spec, which --no-policy takes out" {
	sbx-boot --print-spec --allow example.test >spec
	[ "$(sbx-boot --spec spec | sbx-egress show -o egress.state)" = on ]
	[ "$(sbx-boot --spec spec --no-policy | sbx-egress show -o egress.state)" = off ]
	sbx-pool fill plain -n 1
	[ "$(sbx-pool take plain --allow example.test | sbx-egress show -o egress.state)" = on ]
	run -2 sbx-run --pool plain --no-policy -- true
	[[ $output == *'--no-policy cannot be given here'* ]]
	sbx-pool drain plain
	sbx-ctl stop --all
	run -2 sbx-boot --allow 'no good'
	[[ $output == 'sbx-boot: --allow: '* ]]
	eventually no_sandboxes
}

@test "a copy of a provider's program, or a link of any name to it, still takes that provider" {
	ln -s "$BUILD/bin/sbx-boot-qemu" first
	ln -s first second
	[ "$(./second -p ns --print-spec -o provider)" = qemu ]
	cp -L "$BUILD/bin/fc-boot" .
	[ "$(./fc-boot --print-spec -o provider)" = firecracker ]
}

@test "sbx-run gives an outside provider the options of sbx-boot, and adds the policy itself" {
	printf '#!/bin/sh\necho "$*" >given\nexec sbx-boot-ns --pids 32 "$@"\n' >sbx-boot-mine
	chmod +x sbx-boot-mine
	PATH=$PWD:$PATH run -0 sbx-run -p mine --pids 50 --allow example.test -c 'echo "$http_proxy"' </dev/null
	[[ $output == http://* && $(<given) == *--pids=50* && $(<given) != *--allow* && $(<given) != *--spec* ]]
}

@test "only sbx-boot holds the keeper, the providers and the collector" {
	cd "$BUILD/bin"
	holders() { find . -type f -exec nm -A --defined-only {} + 2>/dev/null | grep -w "$1" | cut -d : -f 1; }
	for symbol in sbx_provider_docker sbx_provider_ns sbx_launch sbx_sandbox_collect; do
		[ "$(holders "$symbol")" = ./sbx-boot ]
	done
}

@test "an outside provider's defaults never beat what a spec asks for" {
	printf '#!/bin/sh\necho "$*" >given\nexec sbx-boot-ns --pids 32 --ttl 5m -i default "$@"\n' >sbx-boot-mine
	chmod +x sbx-boot-mine
	PATH=$PWD:$PATH
	sbx-boot --print-spec --pids 200 --ttl 0 -i host --label a=b=c --fs-root '/a b' >spec
	run -0 sbx-boot -p mine --spec spec
	is '.limits.pids == 200 and .expires == null and .image == "host" and .labels.a == "b=c"'
	[[ $(<given) != *--spec* && $(sbx-exec -s "$(field .id)" -n -- pwd) == '/a b' ]]
	run -0 sbx-boot -p mine --pids 100 --env-file <(echo A=hidden)
	is '.limits.pids == 100'
	[[ $(<given) != *hidden* && $(sbx-exec -s "$(field .id)" -n -c 'echo $A') == hidden ]]
	[ "$(sbx-run -p mine --spec spec -c 'test ! -L /usr/bin/env && pwd' </dev/null)" = '/a b' ]
}

@test "sbx-run gives an outside provider its owner and TTL once, with a spec or without" {
	printf '#!/bin/sh\nprintf "%%s\\n" "$@" >given\nexec sbx-boot-ns --ttl 5m "$@"\n' >sbx-boot-mine
	chmod +x sbx-boot-mine
	echo '{"env":["A=hidden"]}' >spec
	for way in --env=A=hidden --spec=spec; do
		PATH=$PWD:$PATH run -0 sbx-run -p mine $way --timeout 0 -c 'echo $A' </dev/null
		[[ $output == hidden && $(grep -c '^--owner=' given) == 1 && $(grep '^--ttl' given) == --ttl=0ms ]]
	done
	not grep hidden given
}
