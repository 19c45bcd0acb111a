#!/usr/bin/env bats
# sbx-egress on every provider, with BusyBox for a client.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/images
load ../support/internet

setup() {
	need_internet
	common_setup
	boot
}

fetch() { inside "wget -qO- $*" --timeout $((30 * SLOWNESS)); }

# to_proxy FORMAT sends that to the proxy's port, and prints what comes back.
to_proxy() { inside "printf '$1' | nc 127.0.0.1 15080" --timeout $((30 * SLOWNESS)) | tr -d '\r\0'; }

# hold HOST NAME keeps a connection open, and leaves NAME.ended once it is over.
hold() {
	sbx-exec -s "$id" --detach -c "mkfifo $2.in; exec 3<>$2.in; printf 'CONNECT $1:7 HTTP/1.1\r\n\r\n' >&3
		nc 127.0.0.1 15080 <&3 >$2.out; touch $2.ended"
	eventually inside "grep -q hello $2.out"
}

@test "each route reaches an allowed site, and is logged alike" {
	run ! fetch http://10.77.0.1/
	egress --allow pkg.test
	[ "$(fetch http://pkg.test/)" = 'site 10.77.0.1' ]
	[[ $(to_proxy 'CONNECT pkg.test:7 HTTP/1.1\r\n\r\nping\n') == 'HTTP/1.1 200 '*$'\nhello\nping\nbye' ]]
	[[ $(to_proxy '\5\1\0\5\1\0\3\10pkg.test\0\7ping\n') == $'\5\5\1hello\nping\nbye' ]]
	routes='http connect socks'
	if offers 'any program'; then
		jq -e .egress.transparent egress.json
		[ "$(inside 'echo ping | env -i nc pkg.test 7' | xargs)" = 'hello ping bye' ]
		routes+=' direct'
	fi
	closed() { ! sbx-egress log -s "$id" -o open | grep true; }
	eventually closed
	[ "$(decisions route)" = "$routes" ]
	output=$(sbx-egress log -s "$id")
	is ".id == \"$id\" and .host == \"pkg.test\" and .address == \"10.77.0.1\" and .verdict == \"allow\" and .reason == \"ok\""
	is '.rule == "allow pkg.test" and (.time | fromdate > 0) and .bytes == .sent + .received'
	is 'if .route == "http" then .port == 80 and .bytes > 100 else .port == 7 and .sent == 5 and .received == 15 end'
}

@test "each route is refused alike, and nothing is looked up or reached" {
	egress --allow '*.test' --deny other.test
	[[ $(to_proxy 'GET http://other.test/ HTTP/1.1\r\n\r\n') == 'HTTP/1.1 403 '*'the rule is --deny other.test' ]]
	[[ $(to_proxy 'CONNECT inside.test:80 HTTP/1.1\r\n\r\n') == 'HTTP/1.1 403 '*--allow-private* ]]
	[ "$(to_proxy '\5\1\0\5\1\0\1\12\130\0\1\0\120')" = $'\5\5\2\1' ]
	expected='other.test,80,deny,policy,http inside.test,80,deny,private,connect 10.88.0.1,80,deny,private,socks'
	if offers 'any program'; then
		run -1 fetch -Y off http://secret.example/
		[[ $output == *'403 Forbidden'*'no --allow rule matches'* ]]
		[ -z "$(inside 'nc 10.88.0.1 7 || true' 2>/dev/null)" ]
		run ! inside 'ping -c 1 -W 1 10.77.0.1' -u root
		inside 'tftp -g -r x 10.77.0.1 7 & sleep 0.3; kill $!; nslookup -type=txt leak.pkg.test 10.77.0.1; true'
		expected+=' secret.example,80,deny,policy,direct 10.88.0.1,7,deny,private,direct'
	else
		run ! fetch -Y off http://10.77.0.1/
	fi
	[ "$(decisions)" = "$expected" ]
	[ "$(sort -u "$NET/queries")" = inside.test ]
	[ ! -s "$NET/requests" ]
	canary_is_silent
}

@test "the host's curl gets out with no environment" {
	needs 'any program'
	mapfile -t entries < <(ldd /usr/bin/curl | grep -oE '/[^ :]+' | sed 's/.*/f & copy=& mode=755/')
	shell_layer curl.tar 'f curl copy=/usr/bin/curl mode=755' "${entries[@]}"
	sbx-image import curl curl.tar
	sbx-ctl stop -s "$id"
	boot -i curl
	egress --allow pkg.test
	need_certificate
	[ "$(inside 'exec env -i /curl -s --cacert site.pem https://pkg.test/')" = 'site 10.77.0.1' ]
	run -35 inside 'exec env -i /curl -s --cacert site.pem --connect-to ::pkg.test: https://other.test/'
	[ "$(decisions host,verdict)" = 'pkg.test,allow pkg.test,allow other.test,deny' ]
	not grep other.test "$NET/requests"
}

@test "large transfers arrive whole, both ways and at once" {
	head -c "$(many 30M 3M)" /dev/urandom >"$NET/www/large"
	egress --allow pkg.test
	inside 'wget -q http://pkg.test/large && { printf "CONNECT pkg.test:7 HTTP/1.1\r\n\r\n"; cat large; } |
		nc 127.0.0.1 15080 | tail -n +4 | head -c -4' | cmp - "$NET/www/large"
	count=$(many 40 8)
	[ "$(inside "for i in \$(seq $count); do wget -qO- http://pkg.test/ & done; wait" | grep -c site)" = "$count" ]
}

@test "a new policy closes what it no longer allows, and off closes the rest" {
	egress --allow '*'
	hold pkg.test kept
	hold other.test cut
	egress --allow pkg.test
	eventually inside 'test -e cut.ended'
	inside 'echo still >kept.in'
	eventually inside 'grep -q still kept.out'
	run -1 fetch http://other.test/
	[ "$(decisions host,verdict,open)" = 'pkg.test,allow,true other.test,allow,false other.test,deny,false other.test,deny,false' ]

	[ "$(sbx-egress off -s "$id" -o egress.state)" = off ]
	eventually inside 'test -e kept.ended'
	[ -z "$(inside 'env | grep -i _proxy; true')" ]
	run ! inside 'http_proxy=http://127.0.0.1:15080 wget -qO- http://pkg.test/ || wget -qO- http://10.77.0.1/'
	[ ! -s "$NET/requests" ]
}

@test "a policy survives a pause and carries to a fork, but not into a snapshot" {
	egress --allow pkg.test --allow other.test
	fetch http://pkg.test/
	sbx-ctl pause -s "$id"
	egress --allow pkg.test
	sbx-ctl gc
	sbx-ctl resume -s "$id"
	fetch http://pkg.test/
	run -1 fetch http://other.test/
	[ "$(decisions seq,verdict)" = '1,allow 2,allow 3,deny' ]

	fc-snap save -s "$id" online
	id=$(sbx-fork -s "$id" -o id)
	fetch http://pkg.test/
	run -1 fetch http://other.test/
	[ "$(decisions id,verdict)" = "$id,allow $id,deny" ]

	: >"$NET/requests"
	id=$(fc-snap restore online -o id)
	[ "$(sbx-egress show -s "$id" -o egress.state)" = off ]
	[ -z "$(inside 'env | grep -i _proxy; true')" ]
	run ! inside 'http_proxy=http://127.0.0.1:15080 wget -qO- http://pkg.test/ || wget -qO- http://10.77.0.1/'
	[ ! -s "$NET/requests" ]
}

@test "without its proxy a sandbox has no network, and no proxy outlives its keeper" {
	egress --allow pkg.test
	hold pkg.test held
	kill -KILL "$(jq .egress.pid egress.json)"
	eventually inside 'test -e held.ended'
	has_failed() { [ "$(sbx-ls -o egress.state "$id")" = failed ]; }
	eventually has_failed
	run ! inside 'http_proxy=http://127.0.0.1:15080 wget -qO- http://pkg.test/ || wget -Y off -qO- http://10.77.0.1/'
	[ ! -s "$NET/requests" ]

	egress --allow pkg.test
	fetch http://pkg.test/
	[ "$(decisions seq,port | cut -d ' ' -f 1,2)" = '1,7 2,80' ]
	kill -KILL "$(keeper_pid "$id")"
	eventually not alive "$(jq .egress.pid egress.json)"
}
