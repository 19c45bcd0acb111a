#!/usr/bin/env bats
# A secret through a sandbox's life on every provider: it works, and its value is nowhere else.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/images
load ../support/internet
load ../support/secrets

setup() {
	use_secret
	[ -x /usr/bin/openssl ] || skip 'openssl is not installed'
}

teardown() {
	[ ! -L "$SBX_HOME/images/kept" ] || sbx-image remove kept >/dev/null
	common_teardown
}

# BusyBox verifies no certificate, so the host's openssl comes along.
put_client() {
	mkdir client
	# shellcheck disable=SC2046 # paths
	cp -L /usr/bin/openssl $(ldd /usr/bin/openssl | grep -oE '/[^ ]+') client
	sbx-fs put -s "$id" client client
}

# uses VALUE: a request from sandbox $id brings the site this value.
uses() {
	inside 'printf "GET / HTTP/1.1\r\nHost: pkg.test\r\nAuthorization: Bearer $FLOWER\r\nConnection: close\r\n\r\n" |
		client/ld-*.so* --library-path client client/openssl s_client -quiet -verify_return_error -verify_hostname pkg.test \
			-proxy 127.0.0.1:15080 -connect pkg.test:443; true' --timeout $((60 * SLOWNESS))
	arrived pkg.test "Bearer $1"
}

identity() { inside 'echo "$FLOWER"; cat "$NODE_EXTRA_CA_CERTS"'; }

@test "a secret works, lasts through a pause and a fork, and is replaced without a new placeholder" {
	boot "${SECRET[@]}" -e FLOWER -e "COPY=a $VALUE"
	put_client
	uses "$VALUE"
	first=$(identity)
	[[ $first =~ ^sbx_secret_[a-z0-9]{32}$'\n-----BEGIN CERT' && $record != *"$VALUE"* ]]
	run -0 --separate-stderr inside 'env; cat /dev/.sbx-trust/*.pem' -u root -e FLOWER -e COPY2="$VALUE" --inherit-env
	[[ $output == *"FLOWER=${first%%$'\n'*}"* && $output != *"$VALUE"* && $output != *'PRIVATE KEY'* ]]
	# The image has no roots of its own.
	[ "$(inside 'grep -c BEGIN "$SSL_CERT_FILE"')" -gt 20 ]
	for pid in $(keeper_pid "$id") $(descendants "$(keeper_pid "$id")"); do
		not grep -aF -e "$VALUE" "/proc/$pid/environ" "/proc/$pid/cmdline"
	done

	sbx-ctl pause "$id"
	[ "$(stat -c %a "$SBX_HOME/sandboxes/$id/secrets.json")" = 600 ]
	[ "$(grep -rlF -D skip --exclude='*.img' --exclude=disk -e "$VALUE" "$SBX_HOME/sandboxes")" = "$SBX_HOME/sandboxes/$id/secrets.json" ]
	FLOWER=second-$VALUE sbx-egress secret -s "$id" FLOWER
	sbx-ctl resume "$id"
	[ ! -e "$SBX_HOME/sandboxes/$id/secrets.json" ]
	uses "second-$VALUE"
	[ "$(identity)" = "$first" ]

	parent=$id
	id=$(env -u FLOWER sbx-fork -s "$parent" -o id)
	FLOWER=third-$VALUE sbx-egress on -s "$parent" "${SECRET[@]}"
	uses "second-$VALUE"
	[ "$(identity)" = "$first" ]
	id=$parent
	uses "third-$VALUE"
	[ "$(identity)" = "$first" ]
	not grep -F -e "$VALUE" <(sbx-ls && sbx-log && sbx-egress show -s "$id" && sbx-egress log -s "$id")
}

@test "a snapshot has no value, and its clone has no placeholder and no CA" {
	boot "${SECRET[@]}"
	put_client
	uses "$VALUE"
	first=$(identity)
	line=$(sed -n 4p <<<"$first")
	inside "grep -qF '$line' /etc/ssl/certs/ca-certificates.crt"
	fc-snap save -s "$id" saved
	inside "grep -qF '$line' /etc/ssl/certs/ca-certificates.crt"
	sbx-ctl stop "$id"
	nowhere_on_disk

	id=$(fc-snap restore saved -o id)
	run -0 inside 'env; ls -A /dev /etc /etc/ssl/certs 2>&1; true'
	[[ $output != *FLOWER* && $output != *sbx-trust* && $output != *ca-certificates* ]]
	sbx-ctl stop "$id"
	id=$(fc-snap restore saved "${SECRET[@]}" -o id)
	uses "$VALUE"
	[[ $(identity) != *"${first%%$'\n'*}"* && $(identity) != *"$line"* ]]
	sbx-egress off -s "$id"
	run -0 inside 'env; ls -A /dev /etc'
	[[ $output != *FLOWER* && $output != *sbx-trust* ]]
}

@test "a running program has the CA and the resolver throughout, and an image or a clone has neither" {
	boot "${SECRET[@]}"
	line=$(identity | sed -n 4p)
	has_both="grep -qF '$line' /etc/ssl/certs/ca-certificates.crt && grep -qx 'nameserver 127.0.0.1' /etc/resolv.conf"
	# A reader may miss a short gap, whereas each change leaves its time.
	stamps="stat -c '%n %i %z' /etc/ssl/certs/ca-certificates.crt /etc/resolv.conf"
	inside "$has_both"
	before=$(inside "$stamps")
	inside "(while [ ! -e done ]; do $has_both || echo gap >>gaps; sleep 0.02; done) </dev/null >/dev/null 2>&1 &"
	sbx-image commit -s "$id" kept
	sbx-egress on -s "$id" "${SECRET[@]}"
	sbx-ctl pause "$id"
	fc-snap save -s "$id" paused
	sbx-ctl resume "$id"
	sbx-ctl stop "$(sbx-fork -s "$id" -o id)"
	inside "$has_both && touch done && test ! -e gaps"
	[ "$(inside "$stamps")" = "$before" ]
	sbx-ctl stop "$id"

	sbx-image export kept >kept.tar
	not grep -aqF -e "$line" -e 'sbx: added' -e sbx-trust kept.tar
	id=$(fc-snap restore paused -o id)
	inside "! grep -rsF -e '$line' -e 'sbx: added' /etc && test ! -e /etc/.sbx-trust"
}

@test "a commit follows a sandbox's own journal of edits only within the image" {
	boot
	mkdir -m 777 outside outside/sbx-trust
	printf '# sbx: added while this sandbox runs\n# sbx: end\nkept\n' | tee expected >outside/roots
	chmod 666 outside/roots
	up=../../../../../../../../../../../..
	inside "ln -s $up$PWD/outside /etc/way && for dir in $PWD/outside /$up$PWD/outside /etc/way; do
		echo +\$dir/sbx-trust; echo \>\$dir/roots; done >/etc/.sbx-trust" -u root
	sbx-image commit -s "$id" kept
	[ -d outside/sbx-trust ]
	cmp expected outside/roots
	sbx-image export kept >kept.tar
	not grep -aqF sbx-trust kept.tar
}
