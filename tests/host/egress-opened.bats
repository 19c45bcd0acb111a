#!/usr/bin/env bats
# What the proxy does once it has opened a connection: where a secret goes, and what passes through unharmed.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/secure

setup_file() { start_secure; }
teardown_file() { stop_secure; }

setup() {
	need_secure
	common_setup
	export TOKEN=real-value-4711-of-the-token
	SDK=${SBX_TEST_SDK:-$BUILD/sdk}/python
	local clients=()
	[ ! -d "$SDK" ] || clients=(--mount "$SDK:/sdk:ro" -e PYTHONPATH=/sdk)
	boot -i host "${clients[@]}"
	egress --secret TOKEN@api.test --allow web.test
}

egress() { sbx-egress on -s "$id" "${SECURE_SITES[@]}" "$@" >egress.json; }

# logged FILTER prints what jq makes of each decision, on one line.
logged() { sbx-egress log -s "$id" | jq -r "$1" | paste -sd ' '; }

never_heard() { not grep -q "$TOKEN" "$SECURE/heard"; }

# python CODE runs it inside. There, secure() returns a TLS connection, and ask() the rest of one after some text.
python() {
	sbx-exec -s "$id" --timeout 60 -- python3 - <<END
import os, socket, ssl, time
TOKEN = os.environ.get("TOKEN")
context = ssl.create_default_context(cafile=os.environ.get("NODE_EXTRA_CA_CERTS"))
context.verify_flags |= ssl.VERIFY_X509_STRICT
def secure(host="api.test", port=443, name=""):
    context.check_hostname = name == ""
    return context.wrap_socket(socket.create_connection((host, port)), server_hostname=host if name == "" else name)
def ask(s, text):
    s.sendall(text.replace("\n", "\r\n").encode())
    try: return s.makefile("rb").read()
    except ConnectionResetError: return b"reset"
$1
END
}

@test "the server gets the value in a credential's header, by each route and version, and inside Basic" {
	egress --secret TOKEN@api.test --secret-header X-Mine
	run -0 inside 'for way in --http1.1 --http2 "-x $socks_proxy" "--noproxy api.test"; do
		curl -sS $way -H "Authorization: Bearer $TOKEN" -H "x-api-key: $TOKEN" -H "X-Mine: a=$TOKEN;" https://api.test/
	done; curl -sS -u "git:$TOKEN" https://api.test:8443/'
	[ "$(xargs <<<"$output")" = 'HTTP/1.1 HTTP/2.0 HTTP/2.0 HTTP/2.0 HTTP/1.1' ]
	each="Bearer $TOKEN,$TOKEN,a=$TOKEN;"
	[ "$(heard '.headers | [.authorization, .["x-api-key"], .["x-mine"]] | join(",")')" = \
		"$each $each $each $each Basic $(printf git:%s "$TOKEN" | base64),," ]
	[ "$(logged 'select(.method) | "\(.method) \(.path) \(.status) \(.secrets[0])"')" = "$(yes 'GET / 200 TOKEN' | head -n 5 | xargs)" ]
	sbx-egress log -s "$id" | not grep -e "$TOKEN" -e placeholder
}

@test "a client gets a cheap curve if it has one, and its own otherwise" {
	for each in '-groups P-384:P-256,prime256v1' '-groups P-384,secp384r1' '-groups X25519:P-384,X25519' \
		'-tls1_2 -groups P-384:P-256,prime256v1'; do
		run -0 inside "openssl s_client ${each%,*} -verify_return_error -connect api.test:443"
		[[ $output =~ Temp\ Key:\ (ECDH,\ )?${each#*,} ]]
	done
}

@test "a placeholder that is split between writes is still replaced" {
	python 's = secure()
for letter in "GET / HTTP/1.1\r\nHost: api.test\r\nAuthorization: " + TOKEN:
    s.send(letter.encode()); time.sleep(0.002)
assert ask(s, "\nConnection: close\n\n").startswith(b"HTTP/1.1 200")'
	[ "$(heard .headers.authorization)" = "$TOKEN" ]
}

@test "a placeholder anywhere else stays one, and is logged" {
	egress --secret TOKEN@api.test:443 --allow api.test --allow 'GET web.test'
	inside 'for way in --http1.1 --http2; do
		try() { curl -sS $way "$@" || exit; }
		try -A $TOKEN https://api.test/fields
		try -b "a=$TOKEN" https://api.test/fields
		try "https://api.test/fields?key=$TOKEN"
		try -d "$TOKEN" https://api.test/echo
		try -X TRACE -H "Authorization: $TOKEN" https://api.test/fields
		try -H "Authorization: $TOKEN" https://web.test/fields
		try -u "me:$TOKEN" http://api.test/fields
		try -d "$TOKEN" http://api.test/echo
	done' >answers
	[ "$(heard .method | wc -w)" = 16 ]
	never_heard
	not grep -F -e "$TOKEN" -e '****' answers
	[ "$(logged 'select(.reason == "placeholder") | .placeholder')" = "$(yes TOKEN | head -n 16 | xargs)" ]
	sbx-egress log -s "$id" | not grep -e key= -e sbx_secret

	inside 'curl -sS --cacert /dev/null -k -H "Authorization: $TOKEN" https://api.test:8443/'
	never_heard
}

@test "a redirect takes no secret to another host" {
	egress --secret TOKEN@api.test --allow 'GET web.test'
	inside 'curl -sS --location-trusted -H "Authorization: $TOKEN" "https://api.test/to?url=https://web.test/"'
	[[ $(heard '.name + " " + .headers.authorization') == "api.test $TOKEN web.test sbx_secret_"* ]]
}

@test "the server, the TLS name and the request's host must agree" {
	egress --secret TOKEN@api.test --allow 'GET web.test' --allow 10.77.0.3
	python 'key = "Authorization: " + TOKEN + "\nConnection: close\n\n"
for host, start in [("api.test", "GET / HTTP/1.1\nHost: web.test\n"), ("web.test", "GET / HTTP/1.1\nHost: api.test\n"),
        ("api.test", "GET https://web.test/ HTTP/1.1\nHost: api.test\n"), ("api.test", "GET / HTTP/1.1\nHost: api.test:1\n")]:
    assert ask(secure(host), start + key).startswith(b"HTTP/1.1 403"), start
assert ask(secure(), "GET / HTTP/1.1\nHost: api.test\nHost: web.test\n" + key)[9:12] in (b"400", b"403")
for host, name in ("api.test", "web.test"), ("web.test", "api.test"), ("10.77.0.3", "web.test"):
    try: secure(host, name=name)
    except ssl.SSLError as error: assert "ACCESS_DENIED" in str(error), error
    else: assert False, name'
	[[ $(inside 'curl -s --http2 -H "Host: web.test" -H "Authorization: $TOKEN" https://api.test/') == *'names another host'* ]]
	[ ! -s "$SECURE/heard" ]

	python 'assert ask(secure(name=None), "GET / HTTP/1.0\nHost: api.test\nAuthorization: " + TOKEN + "\n\n")[9:12] == b"200"'
	inside 'curl -sSk --connect-to ::10.77.0.3: -H "Authorization: $TOKEN" https://api.test/'
	[ "$(heard .method)" = 'GET GET' ]
	never_heard
}

@test "a server whose certificate fails gets nothing, and the client is told why" {
	egress --secret=TOKEN@{expired,stranger,misnamed}.test
	for way in --http1.1 --http2; do
		run -0 inside "curl -s $way"' -w "%{http_code}\n" -H "Authorization: $TOKEN" "https://{expired,stranger,misnamed}.test/"'
		[[ $output == *'has expired'?502*'local issuer certificate'?502*'hostname mismatch'?502 ]]
	done
	sbx-egress on -s "$id" --allow-private 10.77.0.3 --resolve api.test=10.77.0.3 --secret TOKEN@api.test >/dev/null
	[[ $(inside 'curl -s -H "Authorization: $TOKEN" https://api.test/') == *'certificate is refused'* ]]
	[ ! -s "$SECURE/heard" ]
	[ "$(logged 'select(.method) | .verdict + " " + .reason')" = "$(yes 'deny certificate' | head -n 7 | xargs)" ]
}

@test "sbx-run names the path that was denied" {
	run -22 --separate-stderr sbx-run -i host "${SECURE_SITES[@]}" --allow 'GET api.test/' -- curl -sf 'https://api.test/fields?a=b'
	[ "$stderr" = 'sbx-run: the policy denied api.test:443/fields (policy)' ]
}

@test "only hosts with a secret or a rule on requests have their TLS opened" {
	issuer() { inside "curl -skvo /dev/null https://$1/ 2>&1" | sed -n 's/.*issuer: //p'; }
	[ "$(issuer web.test)" = CN=root ]
	[ "$(issuer api.test)" = "O=sbx; CN=Sandbox $id" ]
}

@test "a policy sets a header outright, and only under TLS" {
	egress --secret TOKEN@api.test --header 'api.test Authorization: Bearer ${TOKEN}' --header 'api.test X-Team: blue'
	inside 'curl -sS --http1.1 -H "authorization: mine" https://api.test/ && curl -sS -H "X-Team: red" https://api.test/ http://api.test/'
	[ "$(heard '.headers | "\(.authorization),\(.["x-team"])"')" = "Bearer $TOKEN,blue Bearer $TOKEN,blue null,red" ]
}

@test "an answer that repeats the value does not give it away" {
	inside 'for way in --http1.1 --http2; do
		curl -sSi $way --compressed -H "Authorization: $TOKEN" "https://api.test/fields?piece={1,7,999}"
		curl -sSi $way -u "me:$TOKEN" https://api.test/fields
	done' >answers
	[ "$(grep -o '"authorization":"[^"]*"' answers | tr -s '*' | sort | uniq -c | xargs)" = '12 authorization:* 4 authorization:Basic *' ]
}

@test "bodies of any size pass both ways at once, with their trailers" {
	inside 'head -c 10M /dev/urandom >sent; for way in --http1.1 --http2; do
		curl -sS $way -H "Authorization: $TOKEN" -T sent https://api.test/echo | cmp sent - || exit
		curl -sS $way -T - https://api.test/echo <sent | cmp sent - || exit
	done
	curl -sS -Z --no-progress-meter "https://api.test/zeros?mib=1&[1-40]" | wc -c' >count
	[ "$(cat count)" = $((40 << 20)) ]
	python 's = secure()
s.sendall(b"POST /echo HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n4;x=y\r\nping\r\n")
got = b""
while b"ping" not in got.replace(b"\r\n", b""): got += s.recv(999)
assert ask(s, "0\nX-Last: word\n\n").endswith(b"0\r\nx-last: word\r\n\r\n")'
}

@test "answers without a body leave the connection usable, and one that is cut short shows as that" {
	python 's = secure(port=8443)
got = ask(s, "".join(f"{line} HTTP/1.1\nHost: api.test\n\n" for line in ["HEAD /status?is=200", "GET /status?is=304", "GET /status?is=204"])
    + "POST / HTTP/1.1\nHost: api.test\nExpect: 100-continue\nContent-Length: 1\nConnection: close\n\nx")
assert [part[:3] for part in got.split(b"HTTP/1.1 ")[1:]] == [b"200", b"304", b"204", b"100", b"200"], got'
	[ "$(heard .port | xargs -n 1 | uniq | wc -l)" = 1 ]
	for way in --http1.1 --http2; do
		run ! inside "curl -s $way https://api.test/cut"
		[ "$output" = 'half ' ]
	done
}

@test "each event of a stream arrives before the next is sent" {
	for way in --http1.1 --http2; do
		run -0 inside "curl -sSN $way"' -H "Authorization: $TOKEN" https://api.test/events >events &
			until grep -q word events; do sleep 0.02; done 2>/dev/null; curl -sS https://api.test/release; wait; xargs <events; rm events'
		[ "$output" = 'data: one word data: two' ]
	done
}

@test "a WebSocket gets the secret, and then talks both ways" {
	[ -d "$SDK/websockets" ] || skip 'the clients of tests/support/clients.sh are not installed'
	python 'from websockets.sync.client import connect
with connect("wss://api.test/chat", additional_headers={"Authorization": TOKEN}, close_timeout=1) as chat:
    for word in "one", "two":
        chat.send(word)
        assert chat.recv() == word'
	[ "$(heard .headers.authorization)" = "$TOKEN" ]
	[ "$(logged 'select(.method) | .status')" = 101 ]
}

@test "gRPC streams both ways, with TLS and without, and hears of a refusal" {
	[ -d "$SDK/grpc" ] || skip 'the clients of tests/support/clients.sh are not installed'
	cat >server.py <<'END'
import concurrent.futures, grpc, sys
def talk(words, call):
    print(dict(call.invocation_metadata())["authorization"], flush=True)
    yield from (word.upper() for word in words)
    call.abort(grpc.StatusCode.ABORTED, "over")
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.T", {"Talk": grpc.stream_stream_rpc_method_handler(talk)})])
pair = [open(f"{sys.argv[1]}/sites.{kind}", "rb").read() for kind in ("key", "crt")]
server.add_secure_port("10.77.0.3:50051", grpc.ssl_server_credentials([pair]))
server.add_insecure_port("10.77.0.3:50052")
server.start()
print("ready", flush=True)
server.wait_for_termination(60)
END
	PYTHONPATH=$SDK /usr/bin/python3 server.py "$SECURE" >calls 3>&- &
	server=$!
	eventually test -s calls
	egress --secret TOKEN@api.test --allow api.test --deny 'api.test:50051/t.T/Drop'
	run python 'import grpc, queue
def talk(channel, method):
    words = queue.Queue()
    call = channel.stream_stream(method)(iter(words.get, None), metadata=[("authorization", TOKEN)], timeout=30)
    try:
        for word in b"one", b"x" * 3000000:
            words.put(word)
            assert next(call) == word.upper()
        words.put(None)
        next(call)
    except grpc.RpcError as error: print(error.code().name, error.details())
    words.put(None)
channel = grpc.secure_channel("api.test:50051", grpc.ssl_channel_credentials())
talk(channel, "/t.T/Drop")
talk(channel, "/t.T/Talk")
talk(grpc.insecure_channel("api.test:50052"), "/t.T/Talk")'
	kill "$server"
	[[ $output == 'PERMISSION_DENIED '*'--deny api.test:50051/t.T/Drop'$'\nABORTED over\nABORTED over' ]]
	[[ $(xargs <calls) == "ready $TOKEN sbx_secret_"* ]]
}

@test "HTTP/2 without TLS passes, and cannot name a site that is denied" {
	egress --allow web.test
	try() { inside "curl -sS --noproxy '*' --http2-prior-knowledge $* http://web.test:8080/"; }
	[ "$(try)" = HTTP/2.0 ]
	[[ $(try -H Host:api.test) == *'no --allow rule matches' ]]
	[ "$(heard '.headers[":authority"]')" = web.test:8080 ]
}

@test "another protocol passes inside TLS, unless the host has rules on requests" {
	python 's = secure(port=7)
assert s.recv(99) == b"hello\n"
s.sendall(TOKEN.encode())
assert s.recv(99) == TOKEN.encode()'
	egress --allow 'GET api.test'
	python 'try: assert ask(secure(port=7), "PING\n") in (b"reset", b"")
except (ConnectionError, ssl.SSLEOFError): pass
assert ask(socket.create_connection(("api.test", 80)), "\1POST / HTTP/1.1\nHost: api.test\n\n") == b"reset"'
	[[ $(logged .detail) == *'this is not HTTP'* ]]
	[ ! -s "$SECURE/heard" ]
}

@test "a request that servers could read in two ways never reaches one" {
	egress --allow 'GET,POST api.test/echo'
	python 'for rest in ["Content-Length: 3\nTransfer-Encoding: chunked\n\n0\n\n", "Content-Length: 0\nContent-Length: 9\n\n",
        "Transfer-Encoding: gzip, chunked\n\n0\n\n", "Transfer-Encoding : chunked\n\n0\n\n", "Content-Length: +0\n\n",
        "A: b\rContent-Length: 9\n\n", "X-HTTP-Method-Override: DELETE\n\n", "X_Original_URL: /other\n\n"]:
    assert ask(secure(), "POST /echo HTTP/1.1\nHost: api.test\n" + rest).startswith(b"HTTP/1.1 400"), rest
assert ask(secure(), "GET /echo HTTP/1.1\nHost: api.test\nA: " + "b" * 66000 + "\n\n").startswith(b"HTTP/1.1 431")'
	[ ! -s "$SECURE/heard" ]
	python 'got = ask(secure(), "GET /echo HTTP/1.1\nHost: api.test\nUpgrade: h2c\nConnection: upgrade, host\n\nGET /other HTTP/1.1\nHost: api.test\n\n")
assert [part[:3] for part in got.split(b"HTTP/1.1 ")[1:]] == [b"200", b"403"], got'
	[ "$(heard '.url + " " + .headers.connection + " \(.headers.upgrade)"')" = '/echo keep-alive null' ]
}

@test "a proxy's client can go from a host with rules on requests to another, and back" {
	egress --allow 'GET api.test/' --allow web.test
	run -0 inside 'curl -s -w "%{http_code} %{num_connects} " -o /dev/null -o /dev/null -o /dev/null -o /dev/null \
		http://api.test/ http://web.test/fields http://api.test/ http://api.test/fields'
	[ "$output" = '200 1 200 0 200 0 403 0 ' ]
	[ "$(heard '.headers.host + .url')" = 'api.test/ web.test/fields api.test/' ]
}

@test "a new policy ends what it does not allow, and a new value counts from the next request" {
	cat >client.py <<'END'
import http.client, os, ssl, sys
def start(host, path):
    link = http.client.HTTPSConnection(host, context=ssl._create_unverified_context())
    link.request("GET", path, headers={"Authorization": os.environ["TOKEN"]})
    return link, link.getresponse()
(kept, first), (_, stream), (_, unopened) = start("api.test", "/"), start("api.test", "/events"), start("web.test", "/events")
first.read()
print("ready", flush=True)
sys.stdin.readline()
for answer in stream, unopened:
    try: answer.read()
    except (OSError, http.client.IncompleteRead): print("cut")
kept.request("GET", "/", headers={"Authorization": os.environ["TOKEN"]})
print(kept.getresponse().status)
END
	sbx-fs put -s "$id" client.py client.py
	coproc CLIENT { sbx-exec -s "$id" --timeout 60 -- python3 client.py 3>&-; }
	exec {from}<&"${CLIENT[0]}"
	read -r -u "$from"
	TOKEN=second-value egress --secret TOKEN@api.test --allow 'GET api.test/' --allow 'GET web.test/'
	echo >&"${CLIENT[1]}"
	[ "$(xargs <&"$from")" = 'cut cut 200' ]
	[ "$(tail -n 1 "$SECURE/heard" | jq -r .headers.authorization)" = second-value ]
}

@test "plain HTTP passes a Squid that gives tunnels only to port 443" {
	[ -x "$BUILD/tests/squid" ] || skip 'Squid is not unpacked: run tests/run.sh all'
	hosts=$(mktemp)
	echo '10.77.0.3 web.test api.test' >"$hosts" && chmod 644 "$hosts"
	printf '%s\n' 'http_port 10.77.0.2:3128' 'acl https port 443' 'http_access deny CONNECT !https' 'http_access allow all' \
		"hosts_file $hosts" 'dns_nameservers 127.0.0.1' 'pid_filename none' 'cache deny all' 'cache_log /dev/null' \
		'access_log none' 'pinger_enable off' 'icon_directory /tmp' 'mime_table /dev/null' 'netdb_filename none' \
		'visible_hostname squid' 'unlinkd_program /bin/true' 'logfile_daemon /bin/true' 'shutdown_lifetime 0 seconds' \
		'cache_effective_user nobody' >squid.conf
	timeout 60 squid -N -f squid.conf 3>&- &
	eventually bash -c ': </dev/tcp/10.77.0.2/3128' 2>/dev/null
	through() { sbx-egress on -s "$id" --upstream http://10.77.0.2:3128 --allow-private 10.77.0.3 "$@" >/dev/null; }

	through --allow web.test --resolver upstream
	run -0 inside 'for way in "" "-x $socks_proxy" "--noproxy web.test"; do
		curl -sS $way -d body http://web.test/echo http://web.test/echo; done; curl -sSk https://web.test/'
	[ "$output" = bodybodybodybodybodybodyHTTP/2.0 ]
	[ "$(heard '.headers | .host // .[":authority"]' | xargs -n 1 | uniq)" = web.test ]
	[[ $(inside 'curl -s -H "Host: api.test" --noproxy web.test http://web.test/') == *'no --allow rule matches' ]]
	run -56 inside 'curl -s -p http://web.test:8080/'

	# What only "*" allows is asked for by the address that was checked.
	through --allow '*' --resolve elsewhere.test=10.77.0.3
	[ "$(inside 'curl -sS http://elsewhere.test/')" = HTTP/1.1 ]
	kill $!
}

@test "streams that a client leaves unread do not hold up its others" {
	sbx-exec -s "$id" --timeout 30 -- node - <<'END'
const session = require("http2").connect("https://api.test");
session.on("connect", () => session.setLocalWindowSize(1 << 30));
const get = (mib) => session.request({ ":path": `/zeros?mib=${mib}`, authorization: process.env.TOKEN });
const read = async (stream) => { let size = 0; for await (const part of stream) size += part.length; return size >> 20; };
(async () => {
	const waiting = Array.from({ length: 12 }, () => get(6));
	await new Promise((done) => setTimeout(done, 1000));
	require("assert").equal(await read(get(20)), 20);
	for (const stream of waiting.reverse()) require("assert").equal(await read(stream), 6);
	session.close();
})();
END
}

@test "a client cannot make an echo slip past the mask, by overlapping credentials or by a pause" {
	inside 'basic() { printf "Basic %s" $(printf %s "$1" | base64 -w 0); }
		curl -sS -H "Authorization: $(basic ab$TOKEN)" -H "X-Api-Key: $(basic ab${TOKEN}c$TOKEN)" https://api.test/fields' >answer
	[ "$(jq -r '.["x-api-key"]' answer | tr -s '*')" = 'Basic *' ]
	for way in --http1.1 --http2; do
		[ "$(inside "curl -sS $way"' -H "Authorization: $TOKEN" https://api.test/halting' | tr -s '*')" = '*' ]
	done
	# Whatever the windows are, they end within one of the copies.
	sbx-exec -s "$id" --timeout 30 -- node - >answer <<'END'
const session = require("http2").connect("https://api.test");
const stream = session.request({ ":path": "/copies", authorization: process.env.TOKEN });
setTimeout(() => stream.on("end", () => session.close()).pipe(process.stdout), 1500);
END
	[ "$(tr -s '*' <answer)" = '*' ]
}

@test "a client that reads slowly gets all of the last answer" {
	python 's = secure()
s.sendall(b"GET /zeros?mib=1 HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n")
time.sleep(3)
s.sendall(b"\r\n")
assert ask(s, "").endswith(b"\0\r\n0\r\n\r\n")'
}

@test "a connection in HTTP/2 whose server has failed is not used again" {
	egress --secret TOKEN@expired.test
	run -0 sbx-exec -s "$id" --timeout 30 -- node - <<'END'
const session = require("http2").connect("https://expired.test");
session.on("goaway", () => console.log("away"));
session.request().on("response", (head) => console.log(String(head[":status"]))).resume();
END
	[ "$(sort <<<"$output" | xargs)" = '502 away' ]
}

@test "an upstream proxy that repeats a request does not give its login away" {
	egress --allow web.test --upstream http://me:long-password@10.77.0.3:80
	inside 'curl -sSi http://web.test/fields' >answer
	[ "$(heard '.headers["proxy-authorization"]')" = "Basic $(printf me:long-password | base64)" ]
	[ "$(grep -o '"proxy-authorization":"[^"=]*' answer | tr -s '*' | xargs -d '\n')" = \
		'"proxy-authorization":"Basic * "proxy-authorization":"Basic *' ]
}

# In IDLE, link() opens a connection that asks once and never connects anew, and crowd() a hundred.
IDLE='import http.client
def get(link, path, method="GET", body=None, credential=TOKEN):
    link.request(method, path, body, {"Authorization": credential})
    answer = link.getresponse()
    return answer.status, answer.read().decode()
def link(path, host="api.test", proxied=False, **how):
    new = http.client.HTTPSConnection(*(("127.0.0.1", 15080) if proxied else (host, 8443)), context=context)
    if proxied: new.set_tunnel(host, 8443)
    get(new, path, **how)
    new.auto_open = False
    return new
def crowd(): return [link("/") for _ in range(100)]'

# servers_of PATH counts the connections by which the sites were asked for it.
servers_of() { jq "select(.url == \"$1\") | .port" "$SECURE/heard" | sort -u | wc -l; }

@test "among many connections, an idle one gets a new server unseen, once, and not if it has logged in" {
	python "$IDLE"'
few = link("/?few")
others = crowd()
assert get(few, "/?few")[0] == 200
links = [link("/?direct"), link("/echo?proxied", proxied=True), link("/ntlm"), link("/?kerberos", credential="Negotiate YII=")]
for _ in range(2):
    others += crowd()
    assert get(links[0], "/?direct") == (200, "HTTP/1.1\n")
    assert get(links[1], "/echo?proxied", "POST", "x" * 50000) == (200, "x" * 50000)
    assert get(links[2], "/ntlm")[0] == 401 and get(links[3], "/?kerberos")[0] == 200'
	[ "$(for path in '/?few' '/?direct' '/echo?proxied' /ntlm '/?kerberos'; do servers_of "$path"; done | xargs)" = '1 2 2 1 1' ]
	[ "$(heard 'select(.url == "/?direct") | .headers.authorization')" = "$TOKEN $TOKEN $TOKEN" ]
}

@test "the new server of an idle connection is checked like the first, and a failure is told in HTTP" {
	export SECOND=$TOKEN
	sbx-egress on -s "$id" "${SECURE_SITES[@]}" --secret TOKEN@api.test --secret SECOND@web.test
	python "$IDLE"'
others = crowd()
links = [link("/"), link("/", "web.test")]
others += crowd()
open("/tmp/parked", "w")
while not os.path.exists("/tmp/changed"): time.sleep(0.05)
for each in links: print(*get(each, "/again"), end="")' >told 3>&- &
	client=$!
	eventually inside 'test -e /tmp/parked'
	# The sites have lost their root, and one name its server.
	sbx-egress on -s "$id" --allow-private 10.77.0.0/24 --resolve api.test=10.77.0.3 --resolve web.test=10.77.0.2 \
		--secret TOKEN@api.test --secret SECOND@web.test
	inside 'touch /tmp/changed'
	wait "$client"
	[[ $(<told) == "502 "*"certificate is refused"*$'\n502 '*web.test*'Connection refused' ]]
	[ "$(servers_of /again)" = 0 ]
}
