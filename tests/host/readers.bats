#!/usr/bin/env bats
# The processes that parse archives, JSON and DevTools. tests/unit/confine.c shows what their filter refuses.
# shellcheck disable=SC2030,SC2031,SC2154 # shared with bats' "run" and common.bash
load ../support/common

teardown() {
	[ -z "${agent-}" ] || kill "$agent"
	common_teardown
}

# has_readers COUNT tells whether so many processes below $tool are confined, and lists them in $readers.
has_readers() {
	local pid filters
	filters=$(awk '$1 == "Seccomp_filters:" { print $2 + 1 }' /proc/self/status)
	readers=()
	for pid in $(descendants "$tool"); do
		[ "$(grep -cE "^(Cap(Prm|Eff):.0+|NoNewPrivs:.1|Seccomp_filters:.$filters)$" "/proc/$pid/status")" = 4 ] ||
			continue
		# Only root can see its descriptors.
		((EUID != 0)) || not grep -vE '^(socket|pipe):|/input$' <(readlink "/proc/$pid"/fd/*) || return
		readers+=("$pid")
	done
	((${#readers[@]} == $1))
}

# needs_reader COUNT INDEX ARCHIVE COMMAND... kills one of its readers before the archive comes. It must fail.
needs_reader() {
	mkfifo input
	"${@:4}" <input >out 2>&1 3>&- &
	tool=$!
	exec 5>input
	eventually has_readers "$1"
	kill -KILL "${readers[$2]}"
	eventually not alive "${readers[$2]}"
	cat "$3" >&5 || true
	exec 5>&-
	not wait "$tool"
	grep -q '"code":"corrupt"' out
	rm input
}

@test "a guest's archive is read by a confined process, which ends with the tool" {
	/usr/bin/python3 "$ROOT/tests/support/rooted-agent.py" "sock.$EUID" 3>&- &
	agent=$!
	eventually test -S "sock.$EUID"
	sbx-fs get tree copy 3>&- \
		<<<'{"id":"aaaaaaaaaaaaaaaaaaaa","token":"'"$(printf "%064d" 0)"'","endpoint":"sock.'$EUID'"}' &
	tool=$!
	eventually has_readers 1
	kill -KILL "$tool"
	eventually not alive "${readers[0]}"
	[ ! -e copy ]
}

@test "no image is imported without the confined decompressor and reader" {
	mkdir -p root/etc
	tar -C root -czf root.tgz .
	needs_reader 2 0 root.tgz sbx-image import unread -
	needs_reader 2 1 root.tgz sbx-image import unread -
	not sbx-image list unread
	sbx-image import read - <root.tgz
}

@test "no snapshot is imported without the confined reader" {
	boot
	fc-snap save -s "$id" whole
	fc-snap export whole >whole.tar
	needs_reader 1 0 whole.tar fc-snap import unread
	not fc-snap list unread
	fc-snap import read <whole.tar
}

@test "a guest's JSON is parsed by a confined program, and not without it" {
	mkfifo input
	env -i "$(command -v sbx-exec)" --decode <input 3>&- > >(cat >/dev/null) &
	tool=$!
	exec 5>input
	eventually is_confined "$tool" '/input$'
	exec 5>&-
	boot
	inside 'touch café'
	sbx-fs ls -s "$id" -o name . | grep -qx café
	mkdir alone
	cp "$(command -v sbx-fs)" alone
	run ! alone/sbx-fs ls -s "$id" .
	[[ $output == *'/sbx-exec: No such file'* && $output != *café* ]]
}

@test "the gateway needs that program too, and lists a long directory through it" {
	mkdir tools
	cp -R "$BUILD"/bin/* tools
	tools/sbx-serve --listen 127.0.0.1:0 -p ns >ready 2>log 3>&- &
	agent=$!
	eventually test -s ready
	url=$(jq -r .url ready)
	box=$(curl -fsS --noproxy '*' -H "X-API-Key: $(<"$(jq -r .api_key_file ready)")" --json '{"templateID":"default"}' "$url/sandboxes")
	id=$(jq -r .sandboxID <<<"$box")
	list() {
		curl -sS --noproxy '*' -H "E2b-Sandbox-Id: $id" -H 'E2b-Sandbox-Port: 49983' --json '{"path":"/tmp/many"}' \
			-H "X-Access-Token: $(jq -r .envdAccessToken <<<"$box")" "$url/filesystem.Filesystem/ListDir"
	}
	inside 'mkdir /tmp/many && cd /tmp/many && seq 3000 | sed s/^/Entry/ | xargs touch'
	[ "$(list | jq '[.entries[].name] | unique | length')" = 3000 ]
	rm tools/sbx-exec
	run -0 list
	[[ $output == *'sbx-exec: No such file'* && $output != *Entry* ]]
}

# false_browser ANSWER boots a sandbox whose DevTools server says that, and notes in "heard" what it is told.
false_browser() {
	boot -i host
	# shellcheck disable=SC2016 # the sandbox's shell expands these
	sbx-exec -s "$id" -c '{ python3 -IS -c "$0" "$1" 2>&1 & } | head -n 1' 'import socket, sys
server, heard = socket.create_server(("127.0.0.1", 6566)), open("heard", "wb", 0)
print(flush=True)
client = server.accept()[0]
client.sendall(sys.argv[1].encode())
while data := client.recv(4096):
    heard.write(data)' "$1" </dev/null
}

has_devtools_reader() {
	reader=$(pgrep -P "$tool" -f '^sbx-devtools-reader') && is_confined "$reader" '^socket:'
}

@test "a browser's HTTP answers are read by a confined program, which ends with the tool" {
	false_browser ''
	sbx-browser -s "$id" --timeout 5m tabs 3>&- &
	tool=$!
	eventually has_devtools_reader
	kill -KILL "$tool"
	eventually not alive "$reader"
}

@test "a browser's session is read by a confined program, and not without it" {
	local version='{"webSocketDebuggerUrl":"ws://127.0.0.1:6566/devtools/browser/AB"}'
	false_browser "HTTP/1.1 200 OK"$'\n'"Content-Length: ${#version}"$'\n\n'"${version}HTTP/1.1 101 OK"$'\n\n'
	sbx-browser -s "$id" --timeout 5m cookies >out 3>&- &
	tool=$!
	# Only the first frame brings a byte that is not ASCII.
	eventually inside "python3 -IS -c 'raise SystemExit(open(0, \"rb\").read().isascii())' <heard"
	eventually has_devtools_reader
	kill -KILL "$reader"
	not wait "$tool"
	output=$(<out)
	is '.error.code == "corrupt" and (.error.message | contains("reader"))'
}
