#!/usr/bin/env bats
# sbx-urlcheck and the policy that it shares with sbx-egress. Outside addresses are only text here.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # jq's variables, and those of common.bash
load ../support/common
load ../support/internet

# reasons EXPECTED OPTION... -- HOST... asserts that each gets this reason.
reasons() {
	local expected=$1 options=() host
	while shift && [ "$1" != -- ]; do options+=("$1"); done
	output=$(for host in "${@:2}"; do echo "http://$host/"; done | sbx-urlcheck --no-dns "${options[@]}") || true
	[ "$(wc -l <<<"$output")" = $(($# - 1)) ] && output=$(jq -c "select(.reason != \"$expected\")" <<<"$output") &&
		echo "not $expected: $output" && [ -z "$output" ]
}

@test "hosts agree with the web platform's tests" {
	[ -e "${SBX_TEST_WPT-}/urltestdata.json" ] || skip 'SBX_TEST_WPT names no directory with urltestdata.json'
	/usr/bin/python3 -IS "$ROOT/tests/support/wpt.py" "$SBX_TEST_WPT" >cases
	sbx-urlcheck --no-dns <cases >verdicts || true
	[ "$(jq -s 'map(select(.kind == "url" and .verdict != null)) | length' verdicts)" = 299 ]
	# Where ICU's tables are older than the standard there may be a refusal, but never another host.
	run -0 jq -c 'select(.host != .expected and (.reason != "invalid" or (.kind == "url" and (.url | test("\u1e9e") | not))))' verdicts
	[ -z "$output" ]
}

@test "every spelling of an address that is not public is private" {
	reasons private -- 127.0.0.1 2130706433 0x7f.1 0177.0.0.01 127.1. '%31%32%37.1' '１２７。０。０。１' 'a.test@127.1' '127.1\@a.test' \
		$'12\t7.1' 0 10.1 100.64.0.1 169.254.169.254 168.63.129.16 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.0.1 \
		198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 localhost LocalHost. a.b.localhost.. \
		'[::]' '[::1]' '[::ffff:10.0.0.1]' '[::a9fe:a9fe]' '[::ffff:0:808:808]' '[64:ff9b::a00:1]' '[64:ff9b:1::808:808]' \
		'[2002:7f00:1::]' '[2001:0:808:808::80ff:fffe]' '[2001:0:a00:1::f7f7:f7f7]' '[100::1]' '[2001:2::1]' '[2001:10::1]' \
		'[2001:db8::1]' '[3fff::1]' '[5f00::1]' '[fd00:ec2::254]' '[fe80::1]' '[fec0::1]' '[ff0e::1]'
	reasons ok -- 8.8.8.8 100.63.255.255 100.128.0.0 172.32.0.0 192.0.0.9 192.31.196.1 198.20.0.0 223.255.255.255 \
		'[::ffff:8.8.8.8]' '[::808:808]' '[64:ff9b::808:808]' '[2002:808:808::1]' '[2001:0:808:404::f7f7:f7f7]' \
		'[2001:1::1]' '[2001:4:112::1]' '[2001:30::1]' '[2606:4700::1]' notlocalhost localhost.test 'a.test\@127.1'
	reasons invalid -- 1.2.3.4.5 256.0.0.1 0x100000000 08.1 a.1 '[::1' '[::1%25lo]' 'a b' a%00b a.test:65536 '?'
	run -1 sbx-urlcheck --no-dns -o reason file:///etc/passwd ftp://8.8.8.8/ javascript:1 a.test/ '' $'http://\xff/' WSS://a.test
	[ "$(xargs <<<"$output")" = 'scheme scheme scheme invalid invalid invalid ok' ]
}

@test "an address of this host's own is private, whatever its range" {
	need_root 'a network namespace'
	run -1 unshare --net sh -ec 'ip() { busybox ip "$@"; }; ip link set lo up
		ip address add 11.0.0.1/32 dev lo; ip address add 2600::1/128 dev lo; ip route add local 11.1.0.0/16 dev lo
		until ip -6 route show table local | grep -q 2600::1; do sleep 0.01; done
		exec sbx-urlcheck --no-dns -o reason "$@"' - http://{11.0.0.1,11.1.2.3,'[2600::1]','[64:ff9b::b00:1]',11.0.0.2,'[2600::2]'}
	[ "$(xargs <<<"$output")" = 'private private private private ok ok' ]
}

@test "rules match whole labels, ports and ranges, and deny beats allow" {
	policy=(--allow '*.a.test' --allow B.test.:443 --allow faß.test --allow 8.8.0.0/16:80 --allow '[2606:4700::1]:80' \
		--allow 10.0.0.0/8 --deny no.a.test --deny 0x8.8.4.4 --allow-private 10.1.0.0/16:80)
	reasons ok "${policy[@]}" -- x.a.test X.y.A.test. b.test:443 xn--fa-hia.test 8.8.8.8 '[::ffff:808:808]' '[2606:4700::1]' 10.1.0.1
	reasons policy "${policy[@]}" -- a.test xa.test .a.test x.a.test.c.test b.test x.b.test:443 fass.test no.a.test NO.a.test.. \
		8.8.8.8:81 8.9.0.1 8.8.4.4 '[64:ff9b::808:404]' '[2606:4700::2]'
	reasons private "${policy[@]}" -- 10.2.0.1 10.1.0.1:81
	reasons private --allow-private ::/0 -- '[::ffff:127.0.0.1]' '[64:ff9b::7f00:1]'
	reasons ok --allow-private 127.0.0.0/8 -- localhost
	reasons policy --resolve a.test=8.8.8.8 --deny 8.0.0.0/8 -- a.test
	reasons private --resolve a.test=8.8.8.8 --resolve a.test=::1 -- A.test.
	for bad in '' 'a.*' '**' '*a.test' '*.' .a.test 'a b' a.test:0 a.test:x http://a.test a.test/x 10/8 10.0.0.0/33 '*.1.2.3.4' 'a,b'; do
		run -2 sbx-urlcheck --no-dns --deny "$bad" http://a.test
	done
	run -2 sbx-urlcheck --allow-private a.test http://a.test
}

@test "policy files are read as people save them, and a bad line is named" {
	printf '\xef\xbb\xbf# sites\r\n\r\nALLOW *.A.Test  # all\r\n\t--deny\tno.a.test\r\nb.test' >policy
	tail -c +4 policy | iconv -t UTF-16 >wide
	tr -d '\n' <policy >old-mac
	for file in policy wide old-mac; do
		reasons ok --policy $file -- x.a.test b.test
		reasons policy --policy $file -- no.a.test c.test
	done
	for bad in 'deny a.*' deny upstream 'permit a.test' 'allow a.test b.test' $'allow \xff'; do
		printf 'allow a.test\n\n%s\n' "$bad" >policy
		run -2 sbx-urlcheck --no-dns --policy policy http://a.test
		[[ $output == *'policy: line 3: '* ]]
	done
	seq -f 'deny a%g.test' 10001 >policy
	run -2 sbx-urlcheck --no-dns --policy policy http://a.test
	[[ $output == *'line 10001: a policy has at most 10000 entries'* ]]
	run -2 sbx-urlcheck --policy . http://a.test
}

@test "lines and records give the same verdicts, in order and as they arrive" {
	printf '%s\n' http://a.test:81/x 'http://[::1]/' 'http://a"b/' http://%22/ 'http://ü.test/' ftp://x nonsense http://no.test >urls
	sbx-urlcheck --no-dns --deny no.test <urls >from-lines || true
	jq -Rc '{url: .}' urls | sbx-urlcheck --no-dns --deny no.test -j 3 | cmp - from-lines
	[ "$(head -n 1 from-lines)" = '{"url":"http://a.test:81/x","verdict":"allow","reason":"ok","host":"a.test","port":81,"addresses":[]}' ]

	run -1 --separate-stderr sbx-urlcheck --no-dns <<<$'http://a.test\n{"n":1}\n{"url":"ftp:x","n":2,"host":"stale"}'
	[ "$(field '[.n, .reason // .error.code, .host] | join(",")' | xargs)" = ',ok,a.test 1,invalid, 2,scheme,' ]
	run -1 sbx-urlcheck --no-dns </dev/null
	coproc sbx-urlcheck --no-dns 3>&-
	echo http://a.test >&"${COPROC[1]}"
	read -r -t 20 output <&"${COPROC[0]}"
	is '.verdict == "allow"'
}

@test "a name is denied if any address is, and one that the rules deny is not looked up" {
	need_internet
	zone 'mixed.test 10.77.0.1 fd00:88::1' 'both.test fd00:77::1 10.77.0.1' "many.test $(echo 10.77.0.{1..25} fd00:77::{1..12}) fd00:88::1"
	run -1 sbx-urlcheck "${SITES[@]}" --deny other.test -j 2 -o reason http://{both,mixed,many,absent,other}.test http://localhost
	[ "$(xargs <<<"$output")" = 'ok private private dns policy private' ]
	[ "$(sort -u "$NET/queries" | xargs)" = 'absent.test both.test many.test mixed.test' ]
	[ "$(sbx-urlcheck "${SITES[@]}" -o addresses http://both.test)" = '["10.77.0.1","fd00:77::1"]' ]
	run -1 sbx-urlcheck --dns 127.0.0.1:9 -o reason http://pkg.test
	[ "$output" = dns ]
}
