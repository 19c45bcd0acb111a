#!/usr/bin/env bats
# Programs get out, whatever they know of proxies and whatever the image says of DNS.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/images
load ../support/internet

PROGRAMS=(/usr/bin/{curl,git,getent,node,python3})
JAVA=$(realpath -m /usr/bin/java)

setup() {
	need_internet
	common_setup
	servers=()
	for program in "${PROGRAMS[@]}" "$JAVA" /usr/bin/javac; do [ -x "$program" ] || skip "${program##*/} is not installed"; done
	if offers 'host image'; then boot -i host; else need_clients && boot -i clients; fi
}

teardown() {
	((${#servers[@]} == 0)) || kill "${servers[@]}"
	common_teardown
}

# An image with the host's programs.
need_clients() {
	[ ! -L "$SBX_HOME/images/clients" ] || return 0
	local jre=${JAVA%/bin/java} library
	library=$(/usr/bin/python3 -IS -c 'import os; print(os.path.dirname(os.__file__))')
	shell_layer clients.tar 'd tmp mode=1777' 'f etc/passwd "text=root:x:0:0::/:/bin/sh\n"'
	{
		printf '%s\n' "${PROGRAMS[@]}" "$JAVA" "$jre"/lib/{lib{java,jimage,jli,net,extnet,nio,zip}.so,jvm.cfg,modules,server/libjvm.so} "$jre/conf"
		find "$library" -maxdepth 1 \( -name '*.py' -o -name __pycache__ \)
		printf '%s\n' "$library"/{collections,email,encodings,html,http,importlib,re,urllib}
		ldd "${PROGRAMS[@]}" | grep '^\s' | grep -oE '/[^ :]+'
		echo "$library"/lib-dynload/_json*
	} | sort -u | cut -c 2- | tar -rhf clients.tar -C / -T -
	sbx-image import clients clients.tar >/dev/null
	rm clients.tar
}

# serve ADDRESS PORT COMMAND... runs it on the host for the rest of the test.
serve() {
	"${@:3}" >/dev/null 2>&1 3>&- &
	servers+=($!)
	eventually bash -c ": </dev/tcp/$1/$2" 2>/dev/null
}

python() { sbx-exec -s "$id" --timeout $((60 * SLOWNESS)) -- /usr/bin/python3 -IS - "$@"; }

@test "Node's fetch, Java, git:// and curl without an environment get out by name and by address, and nowhere else" {
	git init -q repo
	git -C repo -c user.name=test -c user.email=test@example.org commit -qm first --allow-empty
	serve 10.77.0.1 9418 "$(git --exec-path)/git-daemon" --listen=10.77.0.1 --export-all --base-path="$PWD"
	cat >Get.java <<-'END'
		public class Get {
			public static void main(String[] urls) throws Exception {
				for (String url : urls)
					try (var in = java.net.URI.create(url).toURL().openStream()) { in.transferTo(System.out); }
			}
		}
	END
	javac -J-XX:TieredStopAtLevel=1 Get.java
	sbx-fs put -s "$id" Get.class .
	egress --allow pkg.test --allow 10.77.0.2 --allow 10.77.0.1:9418
	jq -e .egress.transparent egress.json
	for client in 'env -i /usr/bin/curl -s' "$JAVA -Xint -XX:+UseSerialGC -XX:-UsePerfData -cp . Get" \
		'/usr/bin/node --no-warnings --input-type=module -e "for (const url of process.argv.slice(1)) console.log(await (await fetch(url)).text())"'; do
		run --separate-stderr inside "$client http://pkg.test/ http://10.77.0.2/ http://10.88.0.1/"
		[[ $(xargs <<<"$output") == 'site 10.77.0.1 site 10.77.0.2'* ]]
	done
	[ "$(inside 'for host in pkg.test 10.77.0.1; do /usr/bin/git ls-remote git://$host/repo HEAD; done' | cut -f 1 | uniq -c | xargs)" = \
		"2 $(git -C repo rev-parse HEAD)" ]
	each='pkg.test,80,allow,ok,direct 10.77.0.2,80,allow,ok,direct 10.88.0.1,80,deny,private,direct'
	[ "$(decisions)" = "$each $each $each pkg.test,9418,allow,ok,direct 10.77.0.1,9418,allow,ok,direct" ]

	# Other UDP fails at once, and the sandbox has gained no address that a connection could get lost at.
	python <<-'END'
		import socket
		s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
		s.settimeout(30)
		try: s.connect(("10.77.0.1", 7)); s.send(b"x"); s.recv(1); assert False
		except (PermissionError, ConnectionRefusedError): pass
		try: socket.socket().bind(("10.77.0.1", 0)); assert False
		except OSError: pass
	END
	if ! is_vm; then
		caps=$(inside 'awk "/^CapBnd/ { print \$2 }" /proc/self/status' -u root)
		(((0x$caps >> 12 & 1) == 0))
	fi
	canary_is_silent
}

@test "RTSP, SIP, ICAP and Redis pass, and cannot name a denied site to a careless web server" {
	serve 10.77.0.1 554 /usr/bin/python3 -IS -c 'import socketserver
class Rtsp(socketserver.StreamRequestHandler):
    def handle(self):
        if b"RTSP/1.0" in self.rfile.readline():
            while self.rfile.readline().strip(): pass
            self.wfile.write(b"RTSP/1.0 200 OK\r\nCSeq: 1\r\nPublic: PLAY\r\n\r\n")
socketserver.TCPServer(("10.77.0.1", 554), Rtsp).serve_forever()'
	egress --allow pkg.test
	[[ $(inside 'env -i /usr/bin/curl -si rtsp://pkg.test/film') == *'Public: PLAY'* ]]
	python <<-'END'
		import socket
		def exchange(port, data):
		    s = socket.create_connection(("pkg.test", port))
		    try: s.sendall(data); s.shutdown(socket.SHUT_WR); return s.makefile("rb").read()
		    except OSError: return b""
		for data in (b"DESCRIBE rtsp://pkg.test/a RTSP/1.0\r\nCSeq: 1\r\n\r\nSETUP rtsp://10.77.0.1/a/1 RTSP/1.0\r\n\r\n$\0\0\1x",
		        b"OPTIONS * SIP/2.0\r\nTo: <sip:bob@other.test>\r\nContent-Length: 0\r\n\r\n",
		        b"OPTIONS icap://pkg.test/scan ICAP/1.0\r\nHost: pkg.test\r\n\r\n",
		        b"GET key\r\nSET page http://other.test/\r\nGET host:1\r\n"):
		    assert exchange(7, data) == b"hello\n" + data + b"bye\n", data
		assert b"site" in exchange(80, b"GET /\r\nHost: pkg.test\r\n\r\n")
		for data in b"GET /\r\nHost: other.test\r\n\r\n", b"GET http://other.test/\r\n\r\n":
		    assert exchange(80, data) == b"", data
		assert b"other" not in exchange(7, b"GET key\r\n\r\nGET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
	END
	not grep other.test "$NET/requests"
	[ "$(sbx-egress log -s "$id" | jq -r 'select(.verdict == "deny").host' | xargs)" = 'other.test other.test other.test' ]
}

@test "the sandbox's own addresses stay its own, even for a client that asks the proxy for them" {
	egress --allow '*'
	python "$id" <<-'END'
		import http.server, os, socket, subprocess, sys, threading, urllib.request
		class Own(http.server.BaseHTTPRequestHandler):
		    def do_GET(self):
		        self.send_response(200); self.end_headers()
		        self.wfile.write(self.connection.getsockname()[0].encode())
		    def log_message(self, *_): pass
		for family, address in (socket.AF_INET, "0.0.0.0"), (socket.AF_INET6, "::"):
		    server = http.server.ThreadingHTTPServer((address, 0), Own, False)
		    server.socket = socket.create_server((address, 80), family=family)
		    threading.Thread(target=server.serve_forever, daemon=True).start()
		def get(host): return urllib.request.urlopen(f"http://{host}/").read().decode()
		assert get("[::1]:80") == "::1"
		os.environ["no_proxy"] = os.environ["NO_PROXY"] = ""
		name = sys.argv[1]
		for host, reached in {"127.0.0.2": "127.0.0.2", "0x7f.3": "127.0.0.3", "[::ffff:127.0.0.4]": "127.0.0.4", "[0::01]": "::1",
		        "127.0.1.1": "127.0.1.1", "192.0.0.8": "192.0.0.8", "0.0.0.0": "127.0.0.1", "a.LocalHost.": "127.0.0.1",
		        name: "127.0.0.1", name.upper() + ".": "127.0.0.1"}.items():
		    assert get(host) == reached, host
		for route in ["-p", "127.0.0.2"], ["-x", os.environ["socks_proxy"], "127.0.0.2"], ["--noproxy", "*", name + "."]:
		    assert subprocess.check_output(["/usr/bin/curl", "-s", *route]).startswith(b"127.0."), route
	END
	[ -z "$(decisions)" ]
	[[ $(inside '/usr/bin/curl -s --noproxy "" http://localhost/') == *'nothing in the sandbox listens there'*host.sbx.internal ]]
	[ ! -s "$NET/queries" ]
	canary_is_silent
}

@test "host.sbx.internal is the host on every route, for a rule with that name and no other" {
	echo served >index.html
	serve 127.0.0.1 8000 /usr/bin/python3 -IS -m http.server -b 127.0.0.1 8000
	serve ::1 8006 /usr/bin/python3 -IS -m http.server -b ::1 8006
	each_route() {
		inside 'set -f; for route in "" -p "-x $socks_proxy" "--noproxy *"; do /usr/bin/curl -sf $route '"$1"'; done; true' | xargs
	}
	run -0 --separate-stderr egress --allow '*' --allow '*.sbx.internal' --allow localhost:8000
	[[ $stderr == *'--allow localhost:8000 opens nothing'*'allow host.sbx.internal:8000 '* ]]
	[ -z "$(each_route http://host.sbx.internal:8000/)" ]

	# The upstream proxy is a canary too.
	run -0 --separate-stderr egress --allow '*' --allow host.sbx.internal:8000 --allow host.sbx.internal:8006 --upstream http://10.88.0.1:80
	[ -z "$stderr" ]
	[ "$(each_route http://Host.sbx.internal.:8000/)" = 'served served served served' ]
	[ "$(inside '/usr/bin/curl -s host.sbx.internal:8006')" = served ]
	run -22 inside '/usr/bin/curl -sf host.sbx.internal'
	egress --allow host.sbx.internal --deny '*.internal'
	run -22 inside '/usr/bin/curl -sf host.sbx.internal'
	[ "$(decisions address,reason | tr ' ' '\n' | uniq -c | xargs)" = '4 ,policy 4 127.0.0.1,ok 1 ::1,ok 2 ,policy' ]
	[ ! -s "$NET/queries" ]
	canary_is_silent

	egress --allow localhost:8000 --allow-private 127.0.0.1
	[ "$(inside '/usr/bin/curl -s --noproxy "" localhost:8000')" = served ]
}

@test "glibc, musl, Go and c-ares find a name whatever the resolver's files say" {
	[[ -x ${SBX_TEST_SDK-}/lookup-go && -x $SBX_TEST_SDK/lookup-musl ]] || skip 'the clients are not built: run "tests/run.sh all"'
	sbx-fs put -s "$id" "$SBX_TEST_SDK"/lookup-{go,musl} .
	ares='/usr/bin/node -e "dns.resolve4(\"pkg.test\", (_, found) => console.log(found[0]))"'
	# The address follows from the name, so a guess from a search list would get another.
	finds_after() {
		sbx-egress off -s "$id" >/dev/null
		inside "cd /etc; rm -f resolv.conf nsswitch.conf || : >resolv.conf; $1" -u root
		egress --allow pkg.test
		found=$(inside "/usr/bin/getent ahostsv4 pkg.test | head -n 1 | cut -d ' ' -f 1; ./lookup-musl pkg.test; ./lookup-go pkg.test; ${2-}" | uniq -c | xargs)
		expected=${expected-${found#* }}
		[ "$found" = "$((2 + $#)) $expected" ]
	}
	finds_after 'echo nameserver 127.0.0.53 >resolv.conf; printf "hosts: files mdns4_minimal [NOTFOUND=return] dns\n" >nsswitch.conf'
	[ "$(inside 'cat /etc/resolv.conf /etc/nsswitch.conf' | wc -l)" = 2 ]
	[ "$(inside "/usr/bin/curl -s --noproxy '*' -H Host:pkg.test $expected")" = 'site 10.77.0.1' ]
	finds_after 'printf "nameserver fe80::1%%eth0\nnameserver fd00:88::1\nsearch a.test b.test\noptions ndots:5 use-vc" >resolv.conf
		printf "passwd: files\nhosts: files\n" >nsswitch.conf' "$ares"
	inside 'grep -qx "passwd: files" /etc/nsswitch.conf && grep -qx "# sbx: set aside: search a.test b.test" /etc/resolv.conf'
	finds_after 'ln -s /run/nowhere resolv.conf; echo "hosts: files [NOTFOUND=return] dns" >nsswitch.conf'
	for files in : ': >resolv.conf' 'echo nameserver 10.88.0.1 >resolv.conf' \
		'printf "nameserver 10.88.0.1\r\ndomain a.test\r\noptions ndots:2\r\n" >other; ln -s other resolv.conf || cat other >resolv.conf'; do
		finds_after "$files"
	done
	[ "$(sort -u "$NET/queries")" = pkg.test ]
	canary_is_silent
}

@test "the resolver's files are as they were after off and in a clone, with a command's own changes" {
	state='cd /etc; for file in resolv.conf nsswitch.conf; do readlink $file; cat $file; echo "|$?"; done 2>/dev/null'
	for files in 'printf "search a.test\nnameserver ::1" >resolv.conf; printf "passwd: files\nhosts: files\n" >nsswitch.conf' \
		'echo domain a.test >other; ln -s other resolv.conf || cat other >resolv.conf' 'ln -s /run/nowhere resolv.conf || :' :; do
		sbx-egress off -s "$id"
		inside "cd /etc; rm -f resolv.conf nsswitch.conf || : >resolv.conf; $files" -u root
		before=$(inside "$state")
		egress --allow pkg.test
		inside 'grep -qx "nameserver 127.0.0.1" /etc/resolv.conf'
		sbx-egress off -s "$id"
		[ "$(inside "$state")" = "$before" ]
	done

	inside 'printf "passwd: files\nhosts: files\n" >/etc/nsswitch.conf' -u root
	egress --allow pkg.test
	inside 'sed -i "s/^passwd: files/& more/" /etc/nsswitch.conf' -u root
	fc-snap save -s "$id" saved
	sbx-ctl pause "$id"
	fc-snap save -s "$id" paused
	sbx-ctl resume "$id"
	inside 'grep -qx "hosts: files dns" /etc/nsswitch.conf'
	sbx-ctl pause "$id"
	sbx-egress off -s "$id"
	sbx-ctl resume "$id"
	for id in "$id" "$(fc-snap restore saved -o id)" "$(fc-snap restore paused -o id)"; do
		[ "$(inside 'cat /etc/nsswitch.conf')" = $'passwd: files more\nhosts: files' ]
	done
}

@test "a program that checks a name's address finds it public, and that address leads nowhere but to the name" {
	egress --allow '*' --deny other.test
	python <<-'END'
		import http.client, ipaddress, socket
		def get(address, name, tunnel):
		    c = http.client.HTTPConnection("127.0.0.1:15080" if tunnel else address)
		    if tunnel: c.set_tunnel(address, 80)
		    try: c.request("GET", "/", headers={"Host": name}); return c.getresponse().status
		    except OSError as error: return int(str(error).split()[3])
		for name, status in ("pkg.test", 200), ("other.test", 403):
		    address = socket.gethostbyname(name)
		    checked = ipaddress.ip_address(address)
		    assert checked.is_global and not (checked.is_private or checked.is_reserved or checked.is_multicast)
		    assert [get(address, name, tunnel) for tunnel in (False, True)] == [status] * 2
		assert [get("28.18.0.0", "pkg.test", tunnel) for tunnel in (False, True)] == [403] * 2
	END
	[ "$(decisions host,reason | tr ' ' '\n' | uniq -c | xargs)" = '2 pkg.test,ok 2 other.test,policy 2 28.18.0.0,private' ]
	[ "$(sort -u "$NET/queries")" = pkg.test ]
}
