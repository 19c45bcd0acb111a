#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

setup() {
	common_setup
	boot
	token=$(sbx-token derive -o token "$id")
}

with_token() { printf '{"id":"%s","token":%s}\n' "$id" "$1"; }

@test "a wrong token is refused, never replaced" {
	sibling=$(boot && sbx-token derive -o token "$id")
	for wrong in "\"$sibling\"" "\"${token^^}\"" "\"${token}0\"" '""' 7 "\"$(sbx-token hash -o token_hash "$id")\""; do
		for tool in 'sbx-exec -- touch ran' 'sbx-fs mkdir ran' 'sbx-ctl pause' 'sbx-ctl stop'; do
			# shellcheck disable=SC2086 # a command line
			run -1 --separate-stderr $tool < <(with_token "$wrong")
			is '.error.code == "unauthenticated"'
			[[ $stderr != *"$sibling"* ]]
		done
	done
	SBX_TOKEN=$sibling run -125 inside 'touch ran'
	SBX_TOKEN=$token inside 'test ! -e ran'
	with_token "\"$token\"" | SBX_TOKEN=$sibling sbx-exec -- true
}

@test "the keeper connects nobody without a token" {
	run -0 raw keeper "$id" <<<"{\"v\":1,\"op\":\"connect\",\"id\":\"$id\"}"
	is '.error.code == "unauthenticated"'
	run -0 raw keeper "$id" <<<'{"v":2,"op":"stop"}'
	is '.error.code == "unsupported"'
	head -c 1M /dev/urandom | raw keeper "$id" >/dev/null
	inside true
}

@test "no token is stored, and nothing of one enters the sandbox" {
	hash=$(sbx-token hash -o token_hash "$id")
	seed=$(cat "$SBX_HOME/secrets/seed")
	not grep -rqsD skip "$token" "$SBX_HOME/sandboxes" "$SBX_HOME/secrets"
	SBX_TOKEN=$token inside 'env; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /etc/*; true' -u root --inherit-env >seen 2>&1
	not grep -qa -e "$token" -e "$hash" -e "$seed" seen
}

@test "the agent survives any bytes" {
	inside 'exec sleep 300' --detach
	raw noise "$id" 1 500
	# A slow guest refuses connections until it has worked off those.
	eventually inside true
	run -0 raw agent "$id" < <(head -c 16M /dev/zero)
	is '.error.code == "limit" and (.error.message | test("longer than"))'
	run -0 raw agent "$id" <<<'{"v":1,"op":"exec","argv":7}'
	is '.error.code == "invalid"'
	runs 'sleep 300'
}

@test "only the keeper may claim" {
	run -0 raw agent "$id" <<<'{"v":1,"op":"claim","hostname":"taken","entropy":"00","fs_root":"/"}'
	is '.error.code == "denied"'
	run -0 raw agent "$id" <<<'K{"v":1,"op":"claim","hostname":"taken","entropy":"00","fs_root":"/"}'
	is '.error.code == "invalid"'
	[ "$(inside 'hostname; pwd' | xargs)" = "$id /workspace" ]
}

@test "seed rotate re-keys running and paused sandboxes" {
	paused=$(sbx-boot | sbx-token derive | sbx-ctl pause)
	run -0 sbx-token seed rotate
	is '.rekeyed == 2'
	sbx-ctl resume -s "$(field .id "$paused")"
	run -1 --separate-stderr sbx-exec -- touch ran < <(with_token "\"$token\"" && echo "$paused")
	is '.error.code == "unauthenticated"'
	sbx-ls | sbx-exec -- test ! -e ran
}

@test "--share hands one sandbox to another user, and nothing else" {
	need_root 'a second uid'
	sibling=$(sbx-boot -o id)
	shared=$(sbx-token derive --share "$id")
	other() { setpriv --reuid 61235 --regid 61235 --clear-groups env HOME=/nonexistent "$@"; }
	cd /

	run -0 other sh -c 'sbx-fs mkdir given | sbx-exec -- ls' <<<"$shared"
	is '.stdout == "given\n"'
	SBX_TOKEN=$token SBX_ENDPOINT=$(field .endpoint "$shared") other sbx-exec -s "$id" -- true </dev/null
	for verb in stop pause 'ttl 0'; do
		# shellcheck disable=SC2086 # ttl has an argument
		run -1 --separate-stderr other sbx-ctl $verb <<<"$shared"
		is '.error.code == "denied"'
	done
	for change in ".id = \"$sibling\"" '.token = "0" * 64' 'del(.token)'; do
		run -1 other sbx-exec -- touch ran < <(jq -c "$change" <<<"$shared")
	done
	sbx-ls | sbx-exec -- test ! -e ran
	[ "$(sbx-ls "$id" | jq -c "del(.command)")" = "$record" ]
	sbx-ctl stop <<<"$shared"
	[ ! -e "$(field .endpoint "$shared")" ]
}
