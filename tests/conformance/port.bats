#!/usr/bin/env bats
# sbx-port. On the host, everything stays on loopback.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common

setup() {
	common_setup
	boot
}

# serve PORT SCRIPT runs the script for each connection.
serve() {
	printf '#!/bin/sh\n%s\n' "$2" | sbx-fs write -s "$id" --mode 755 "serve.$1"
	sbx-exec -s "$id" --detach -- nc -ll -p "$1" -e "./serve.$1"
	eventually sbx-port -s "$id" "$1" </dev/null >/dev/null
}

# talk PORT sends stdin, closes that half, and prints the answer.
talk() {
	/usr/bin/python3 -IS -c 'import socket, sys
s = socket.create_connection(("127.0.0.1", sys.argv[1]))
s.sendall(sys.stdin.buffer.read())
s.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(s.makefile("rb").read())' "$1"
}

# bats test_tags=sample
@test "stdio reaches a port, each half ends by itself, and a closed port is named" {
	run -1 sbx-port -s "$id" 8080 </dev/null
	[[ $output == *'not_found: nothing listens on port 8080'* ]]
	serve 8080 'cat; echo end'
	head -c "$(many 20M 2M)" /dev/urandom >in
	sbx-port -s "$id" 8080 <in >out
	cmp out <(cat in && echo end)
	SBX_TOKEN=$(printf %064d 0) run -1 sbx-port -s "$id" 8080 <<<secret
	[[ $output == *unauthenticated* && $output != *secret* ]]
}

@test "a listener is on loopback, carries connections at once, and ends with the sandbox" {
	serve 8080 'wc -c'
	sbx-port 8080 --listen 0 <<<"$id" >listening 3>&- &
	listener=$!
	eventually test -s listening
	output=$(cat listening) is ".id == \"$id\" and .port == 8080 and .listen == \"127.0.0.1:\(.host_port)\""
	port=$(jq .host_port listening)
	exec 8<>"/dev/tcp/127.0.0.1/$port"
	[ "$(head -c 300000 /dev/zero | talk "$port")" = 300000 ]
	exec 8>&-
	run -1 --separate-stderr sbx-port -s "$id" 8080 --listen "127.0.0.1:$port"
	is '.error.code == "exists"'
	sbx-ctl stop -s "$id"
	wait $listener
}
