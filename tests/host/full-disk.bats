#!/usr/bin/env bats
# What happens while the disk of SBX_HOME is full.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154,SC2317 # code for the shell inside, and for on_small_home
load ../support/common
load ../support/small-home

@test "a request that finds the disk full changes nothing" {
	scenario() {
		ask() { jq -c '{v: 1} + .' <<<"$2" | raw keeper "$1" | jq -e '.error == null // (.error.message | halt_error)'; }
		state() { sbx-ls -o id,name,state,expires,labels,egress && sbx-egress show -s "$id" && sbx-token derive "$id"; }
		id=$(sbx-boot --disk 0 --ttl 1h --label a=1 --allow old.test -o id)
		paused=$(sbx-boot --disk 0 --ttl 1h | sbx-ctl pause -o id)
		sbx-pool fill ci -n 1 --disk 0
		member=$(sbx-ls --state pooled -o id)
		state >before
		fill_home
		fails_with 'No space' sbx-ctl ttl 1ms -s "$id"
		fails_with 'No space' ask "$paused" '{"op":"resume","ms":1}'
		fails_with 'No space.*not changed' sbx-token seed rotate
		fails_with 'No space' ask "$id" "{\"op\":\"rekey\",\"token_hash\":\"$(printf %0128d 0)\"}"
		fails_with 'No space' sbx-egress on -s "$id" --allow new.test
		fails_with 'No space' ask "$id" '{"op":"configure","ms":1,"labels":{"b":"2"},"env":["NEW=1"],"off":true}'
		fails_with 'No space' sbx-pool take ci --no-fallback --name taken --ttl 1ms --allow new.test
		empty_home
		state | diff before -
		[ "$(inside 'echo "${NEW-unset}"')" = unset ]
		[ "$(sbx-pool take ci --no-fallback -o id,name)" = "$member," ]
		[ "$(sbx-ctl resume -s "$paused" | jq '.expires | fromdate > now + 1800')" = true ]
		sbx-ctl ttl 2h -s "$id" | jq -e '.expires | fromdate > now + 5400'
		[ "$(sbx-ls -o labels "$id")" = '{"a":"1"}' ]
	}
	on_small_home 64M scenario
}

@test "a rotation with room for only some records changes no token, and one with just enough changes all" {
	scenario() {
		sbx-boot --disk 0 -n 3 | sbx-token derive >old
		head -c 8K /dev/zero >home/some
		head -c 16K /dev/zero >home/rest
		fill_home
		rm home/some
		fails_with 'No space.*not changed' sbx-token seed rotate
		sbx-exec -- true <old
		sbx-ls | sbx-exec -- true
		fill_home
		rm home/rest
		[ "$(sbx-token seed rotate -o rekeyed)" = 3 ]
		[ "$(sbx-exec -o error.code -- true <old | uniq)" = unauthenticated ]
		sbx-ls | sbx-exec -- true
	}
	on_small_home 64M scenario
}

@test "a full disk does not keep a sandbox's network on" {
	scenario() {
		id=$(sbx-boot --disk 0 --allow old.test -o id)
		proxy=$(sbx-ls -o egress.pid "$id")
		# The policy's own room is not to be had either.
		ln "home/sandboxes/$id/egress.json" home/held
		fill_home
		sbx-egress off -s "$id"
		not kill -0 "$proxy"
		[ -z "$(inside 'echo "${http_proxy-}"')" ]
	}
	on_small_home 64M scenario
}

@test "a pool can be drained on a full disk" {
	scenario() {
		sbx-pool fill ci -n 2 --disk 0
		fill_home
		sbx-pool drain ci
		[ -z "$(sbx-ls --state pooled)$(sbx-ls)$(sbx-pool status)" ]
	}
	on_small_home 64M scenario
}
