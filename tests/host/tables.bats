#!/usr/bin/env bats
# What the tools show on a terminal.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# shown COMMAND... prints what a terminal gets, with its own carriage returns taken out.
shown() {
	local status=0
	/usr/bin/python3 "$ROOT/tests/support/terminal.py" -- "$@" >raw || status=$?
	sed 's/\r$//' raw
	return "$status"
}

# ESC, BEL, CR, DEL, the one-character CSI, and a right-to-left override.
HOSTILE=$'a\e]0;owned\a\r\x7f\xc2\x9b2J\xe2\x80\xaez'
ESCAPED='a\x1b]0;owned\x07\x0d\x7f\xc2\x9b2J\xe2\x80\xaez'

harmless() {
	printf %s "$output" | LC_ALL=C not grep '[^ -~]'
}

@test "listings are tables on a terminal, and records anywhere else" {
	boot --name first-of-two --label team=web --label n=1
	inside 'head -c 3072 /dev/zero >data'
	fc-snap save -s "$id" --note 'a note' saved
	sbx-pool fill warm -n 1
	other=$(sbx-boot -o id --ttl 0)

	run -0 shown sbx-ls "$id" "$other"
	[ "${#lines[@]}" = 3 ]
	[ "${lines[0]}" = 'ID                    NAME          STATE    PROVIDER  IMAGE    AGE  COMMAND  EXPIRES               LABELS' ]
	[[ ${lines[1]} == "$id  first-of-two  running  ns        default  "???"  head     $(field .expires "$record")  team=web,n=1" ]]
	[[ ${lines[2]} == "$other  -             running  ns        default  "???"  -        -                     -" ]]
	run -0 shown sbx-ls --stats
	[[ ${lines[0]} == *'PROCESSES  MEMORY  CPU_MS'* ]]
	run -0 shown fc-snap list
	[[ ${lines[0]} =~ ^NAME\ +KIND.*NOTE$ && ${lines[1]} =~ ^saved\ +files\ +ns\ +default\ +[0-9.]+[KM]\ .*'a note'$ ]]
	run -0 shown sbx-image list
	[[ ${lines[0]} =~ ^NAME\ +KIND && ${lines[1]} =~ ^default\ +builtin ]]
	run -0 shown sbx-pool status
	[[ ${lines[0]} =~ ^NAME.*SIZE\ +READY && ${lines[1]} =~ ^warm\ +ns\ +default\ +1\ +1\  ]]
	run -0 shown sbx-fs ls -s "$id"
	[[ ${lines[1]} =~ ^file\ .*\ 3\.0K\ .*\ data$ ]]

	run -0 shown sbx-ls -o name "$id"
	[ "$output" = first-of-two ]
	for listing in sbx-ls 'fc-snap list' 'sbx-image list' 'sbx-pool status' "sbx-fs ls -s $id"; do
		run -0 shown sh -c "$listing | cat"
		is 'type == "object"'
	done
	run -1 shown sbx-ls missing
	[[ $output == *'no such sandbox'*'missing  not_found' ]]
}

@test "control characters from a guest reach no terminal through a table, a record or an error" {
	boot --label "note=$HOSTILE"
	inside 'touch "$NAME" "$(printf "b\377\nc")"; ln -s "/$NAME" "link$NAME"' -e "NAME=$HOSTILE"
	sbx-exec -s "$id" --detach -- sh -c 'sleep 100' "$HOSTILE"

	for listing in "sbx-fs ls -s $id" "sbx-exec -s $id --list" sbx-ls; do
		# shellcheck disable=SC2086 # a command line
		run -0 shown $listing
		harmless
		[[ $output == *"$ESCAPED"* ]]
	done
	run -0 shown sbx-fs ls -s "$id"
	[[ ${#lines[@]} == 4 && $output == *'b\xff\x0ac'* ]]

	run -0 shown sbx-exec -s "$id" --no-stdin --json -- printf %s "$HOSTILE"
	harmless
	[ "$(field .stdout)" = "$HOSTILE" ]

	run -0 shown sh -c 'sbx-fs get -s "$1" . copy >/dev/null' - "$id"
	harmless
	[[ $output == *"skipped"*"link$ESCAPED"* ]]
	run -127 shown sbx-exec -s "$id" --no-stdin -- "$HOSTILE"
	harmless
	[[ $output == *"$ESCAPED"* ]]
}

@test "a long listing comes in pages, and a long cell is cut" {
	boot
	inside 'seq 1000 2500 | xargs touch; ln -s "$(printf "%03000d" 0)" link'
	# The terminal must be read while the listing is written.
	run -0 script -qec "sbx-fs ls -s $id" /dev/null </dev/null
	[ "${#lines[@]}" = 1504 ]
	[ "$(grep -c '^TYPE' <<<"$output")" = 2 ]
	grep -qE ' 0{1000,1024}\.\.\.' <<<"$output"
}
