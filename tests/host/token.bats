#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

SEED=000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f
UUID=01936f8e-72f5-7000-8000-000000000001

setup() {
	common_setup
	own_home
	file=$SBX_HOME/secrets/seed
}

# refused WORDS asserts that deriving fails with these words, and that no seed was made or changed.
refused() {
	local before
	before=$(cat "$file" 2>/dev/null || true)
	run -1 --separate-stderr sbx-token derive a
	is '.token == null'
	[[ $stderr == *"$1"* ]]
	[ "$(cat "$file" 2>/dev/null)" = "$before" ]
}

@test "the tool gives the fixed vectors" {
	SBX_SEED=$SEED run -0 sh -c "sbx-token derive --traffic $UUID | sbx-token hash"
	is '.token == "17bce97f78ce5a29fdef7664edd3a605ca29ad5497b6ab041eef636729c42fea"'
	is '.traffic_token == "54388cf9204cd4fe7f7bcef07a862198d7ff6ca47363e24b829449af3b0efa31"'
	is '.token_hash | startswith("7f672155caa05d2c0777b82b2d406bf5")'
	SBX_TOKEN=4f00f2a93a87c37161ae01c59b6d4f84506668113441277e9f6272dd4bfae1a7 run -0 \
		sbx-token sign --path /home/user/a.txt -u user --expiration 1767229200 -o signature $UUID
	[ "$output" = v1_goiaRqZOu6qJdx7CEqRLAXK45TrXYaddL8gP8e0hX4c ]
	not grep -rq $SEED "$SBX_HOME"
}

@test "32 racing first calls agree on one private seed" {
	umask 0
	seq 32 | xargs -P 32 -I {} sbx-token derive -o token a >tokens
	[ "$(wc -l <tokens)" = 32 ]
	[ "$(sort -u tokens | wc -l)" = 1 ]
	[ "$(stat -c %a "$SBX_HOME" "$SBX_HOME/secrets" "$file" | xargs)" = '700 700 600' ]
	[ "$(ls -A "$SBX_HOME/secrets")" = seed ]
	grep -qx '[0-9a-f]\{64\}' "$file"
}

@test "a damaged seed is an error with a remedy" {
	sbx-token seed init
	for text in '' short "${SEED}0" "${SEED:1}g" "$SEED\\0"; do
		printf '%b' "$text" >"$file"
		refused 'not 64 hex digits: restore it'
	done
	echo $SEED >"$file"
	chmod 640 "$file"
	refused 'chmod 600'
	chmod 600 "$file"
	chmod 750 "$SBX_HOME/secrets"
	refused 'chmod 700'
	chmod 700 "$SBX_HOME/secrets"
	mv "$file" real
	ln -s "$PWD/real" "$file"
	refused symlink
}

@test "a seed that is missing while sandboxes exist is not made anew" {
	boot
	mv "$file" saved
	refused "sbx-token seed rotate"
	run -1 sbx-boot
	SBX_SEED=$SEED refused missing
	SBX_SEED_FILE=saved inside true
	run -0 sbx-token seed rotate
	inside true
	rm "$file"
	sbx-ctl stop --all
	sbx-token derive a
}

@test "a configured seed must be the one in use" {
	boot
	SBX_SEED=$SEED refused "but the seed in use has $(sbx-token seed fingerprint -o fingerprint)"
	SBX_SEED=test-seed refused 'SBX_SEED is not 64 hex digits'
	SBX_SEED_FILE=missing refused 'does not exist'
	SBX_SEED_FILE=$file inside true

	SBX_SEED=$SEED sbx-token seed rotate
	SBX_SEED=$SEED inside true
	refused 'set SBX_SEED'
	SBX_SEED=$SEED run -1 sbx-token seed rotate
}

@test "a seed file that was replaced opens no sandbox" {
	boot
	cp "$file" genuine
	echo $SEED >"$file"
	run -1 --separate-stderr sbx-exec -- touch ran <<<"$id"
	is '.error.code == "unauthenticated"'
	cp genuine "$file"
	inside 'test ! -e ran'
}

@test "a rotation that was cut short is finished by the next" {
	boot
	touch "$SBX_HOME/secrets/rotating"
	refused 'cut short'
	sbx-token seed rotate
	inside true
}

@test "verify tells a right token from a wrong or missing one" {
	sbx-token derive a | sbx-token verify
	for change in '.id = "b"' 'del(.token)' '.token = "0" * 64'; do
		run -1 --separate-stderr sbx-token verify < <(sbx-token derive a | jq -c "$change")
		is '.error.code == "unauthenticated" and .verified == null'
	done
}

@test "a signature holds for its own path, operation, user, time and sandbox" {
	signed=$(sbx-token sign --path /a --operation write -u user --ttl 1h a)
	output=$signed is '.token == null'
	sbx-token verify <<<"$signed"
	for change in '.path = "/b"' '.operation = "read"' '.user = "root"' '.id = "b"' '.signature_expiration += 1' \
		'del(.signature_expiration)'; do
		run -1 --separate-stderr sbx-token verify < <(jq -c "$change" <<<"$signed")
		is '.error.message == "invalid signature"'
	done
	run -1 sbx-token verify --path /b <<<"$signed"
}

@test "a lifetime of 0 is expired" {
	run -1 --separate-stderr sh -c 'sbx-token sign --path /a --ttl 0 a | sbx-token verify'
	is '.error.message == "signature is already expired"'
}

@test "a record cannot vouch for its own signature" {
	run -1 --separate-stderr sh -c 'sbx-token sign --path /a | sbx-token verify' < <(jq -nc '{id: "a", token: ("0" * 64)}')
	is '.error.code == "unauthenticated"'
}

@test "a derived token never goes to an endpoint that a record names" {
	boot
	/usr/bin/python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.bind("trap.0"); s.listen(); s.settimeout(60)
print("ready", flush=True); print(s.accept()[0].recv(999), flush=True)' >heard 3>&- &
	eventually test -s heard
	jq -nc --arg id "$id" '{$id, endpoint: "trap.0"}' >job
	sbx-exec -- true <job
	sbx-token derive <job | sbx-exec -- true
	kill $!
	[ "$(cat heard)" = ready ]
}

@test "a token that is piped in as an id is not repeated on stderr" {
	token=$(sbx-token derive -o token a)
	run -1 --separate-stderr sbx-exec -- true <<<"$token"
	[[ $stderr == *invalid* && $stderr != *"${token:0:16}"* ]]
}
