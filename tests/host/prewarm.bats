#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2034,SC2154
load ../support/common

version() { fc-snap list -o version prewarm.ci; }

@test "every change to the script, an input, an option or the base sets up anew" {
	mkdir deps
	echo a >deps/list
	sbx-boot | fc-snap save base | sbx-ctl stop
	options=(--setup true)
	for change in true 'options=(--setup :)' 'echo b >deps/list' 'touch deps/new' 'chmod +x deps/new' \
		'options+=(-e A=1)' 'options+=(-u root)' 'options+=(-e B); export B=1' 'B=2' \
		'sbx-boot | fc-snap save base | sbx-ctl stop'; do
		eval "$change"
		for _ in 1 2; do
			sbx-prewarm ci -n 1 --from base --input deps "${options[@]}"
			version >>versions
		done
	done
	[ "$(uniq -c versions | awk '{ print $1 }' | xargs)" = '2 2 2 2 2 2 2 2 2 2' ]
	sbx-prewarm ci -n 2 --ttl 5m --from base --input deps "${options[@]}"
	[ "$(version)" = "$(tail -n 1 versions)" ]
	nothing_leaks
}

@test "a new image, limit, directory or inherited value sets up anew" {
	own_home
	mkdir -p root/bin
	cp "$(command -v busybox)" root/bin/sh
	for applet in cat chmod rm; do ln -s sh root/bin/$applet; done
	options=()
	for change in true 'sbx-image remove default' 'sbx-image import app root; options+=(-i app)' 'sbx-image import app root' \
		'options+=(--fs-root /work)' 'options+=(--disk 200M)' 'options+=(--inherit-env)' 'export COLOUR=red' COLOUR=blue; do
		eval "$change"
		for run in 1 2; do
			INVOCATION_ID=$run sbx-prewarm ci -n 1 --setup 'echo $COLOUR >made' "${options[@]}"
			version >>versions
		done
	done
	[ "$(uniq -c versions | awk '{ print $1 }' | xargs)" = '2 2 2 2 2 2 2 2 2' ]
	[ "$(sbx-run --pool ci -- cat made </dev/null)" = blue ]
}

@test "a drain releases the pool's own snapshot, which lasts while it is needed" {
	sbx-prewarm ci -n 1 --setup 'echo kept >made'
	sbx-pool fill other -n 1 --from prewarm.ci
	sbx-pool drain ci
	sbx-pool drain other
	[ "$(fc-snap list -o name)" = prewarm.ci ]

	sbx-prewarm ci -n 1 --setup 'echo kept >made'
	id=$(sbx-pool take ci -o id)
	sbx-pool drain ci
	[ -z "$(fc-snap list)" ]
	[ "$(inside 'cat made')" = kept ]
	sbx-ctl stop "$id"
	eventually has_no_entries "$SBX_HOME/snapshots/.store"
}

@test "a script's first line picks its interpreter, and a linked input is read" {
	printf '%s\n' '#!/bin/awk -f' 'BEGIN { getline <"$(link)"; print >"made" }' >setup
	echo content >target
	ln -s target '$(link)'
	sbx-prewarm ci -n 1 --setup setup --input '$(link)'
	[ "$(sbx-run --pool ci -c 'cat made; ls /tmp' </dev/null)" = content ]
}

@test "a workflow takes options in every spelling and order, and text stays text" {
	text="'\$(touch ran)' \"\`touch ran\`\" *"
	echo content >"$text"
	run sbx-prewarm -n1 --label "a=$text" ci -uroot --input "$text" -e "A=$text" --env=B=2 --ttl 9m --wait \
		--setup='cat "$A" >made; id -u >>made'
	[ ! -e ran ]
	[ "$status$output" = 0 ]
	run -0 sbx-run --pool ci -c 'cat made; echo "$A$B"' </dev/null
	[ "$output" = $'content\n0\n'"${text}2" ]
	[ "$(sbx-pool take ci -o labels.a)" = "$text" ]
	run -2 sbx-prewarm ci -n 1 --wait=yes
	run -2 sbx-prewarm ci -n 1 --setup
	run -2 sbx-prewarm ci -n 1 --nonsense
	run -2 sbx-prewarm ci -n 1 other
}

@test "a run leaves a setup that is under way alone, or waits for it" {
	sbx-prewarm ci -n 1 --setup 'touch started; until test -e go; do sleep 0.05; done' 3>&- &
	id=prewarm.ci
	eventually inside 'test -e started' 2>/dev/null
	run -0 sbx-prewarm ci -n 1 --setup 'exit 1'
	[ -z "$output" ]
	first=$!
	sbx-prewarm ci -n 1 --wait --setup 'touch second' 3>&- &
	sleep 0.5
	alive $!
	# The setup's sandbox may end before it has answered.
	inside 'touch go' || true
	wait $first
	wait $!
	[ "$(sbx-run --pool ci -- ls </dev/null)" = second ]
}

@test "--inherit-env passes variables, and withholds secrets in silence" {
	for setup in '' 'echo $PLAIN$MY_TOKEN >made'; do
		PLAIN=seen MY_TOKEN=hidden run -0 sbx-prewarm ci -n 1 --inherit-env ${setup:+--setup "$setup"}
		[ -z "$output" ]
	done
	[ "$(sbx-run --pool ci -- cat made </dev/null)" = seen ]
}

@test "--max-size spares the base, also after a failure" {
	sbx-boot | fc-snap save base | fc-snap save spare | sbx-ctl stop
	run -1 sbx-prewarm ci -n 1 --from base --setup false --max-size 0
	sbx-prewarm ci -n 1 --from base --setup true --max-size 0
	sbx-ctl gc --max-size 0
	[ "$(fc-snap list -o name | xargs)" = 'base prewarm.ci' ]
}

@test "a snapshot that cannot start does not replace one that can" {
	sbx-prewarm ci -n 1 --setup 'touch good'
	run -1 sbx-prewarm ci -n 1 -u root --setup 'mkdir -p /etc/sbx; cp /bin/false /etc/sbx/on-claim'
	[[ $output == *on-claim* ]]
	sbx-pool take ci --no-fallback | sbx-exec -- test -e good | sbx-ctl stop
	nothing_leaks
}

@test "a snapshot that this host can no longer restore is made anew" {
	sbx-prewarm ci -n 1 --setup 'touch made'
	fc-snap export prewarm.ci >archive
	forge archive "meta['needs']['processor'] = 'other'" | fc-snap import prewarm.ci
	run -0 sbx-prewarm ci -n 1 --setup 'touch made'
	[ -z "$output" ]
	sbx-run --pool ci -- test -e made </dev/null
}

@test "mistakes are named, and make no pool" {
	printf '#!/bin/sh\r\ntrue\r\n' >windows
	for case in '2 NAME is missing' '2 -n COUNT:ci' '2 need --setup:ci -n 1 --input x' '2 cannot be given:ci -n 1 --name x' \
		'2 "0":ci -n 0' '1 missing:ci -n 1 --setup true --input missing' '1 no such snapshot:ci -n 1 --from x' \
		'2 "x":ci -n x --setup true' "2 at most 55:$(printf n%.0s {1..56}) -n 1 --setup true" \
		'1 names no file:ci -n 1 --setup ./absent.sh' '1 /proc/x:ci -n 1 --fs-root /proc/x' \
		'1 CRLF:ci -n 1 --setup windows' '1 status 124:ci -n 1 --timeout 200ms --setup yes'; do
		words=()
		[[ $case != *:* ]] || read -ra words <<<"${case#*:}"
		run "-${case:0:1}" sbx-prewarm "${words[@]}"
		case=${case%%:*}
		[[ $output == *"${case:2}"* ]]
		[ -z "$(sbx-pool status)" ]
		no_sandboxes
	done
}

@test "the output of a failed script shows no line of a value, and keeps its status" {
	export A=$'first "$(line)\r\n.*\\second' B=3 C=first
	run -1 sbx-prewarm ci -n 1 --setup-env A --setup-env B --setup-env C --setup-env UNSET \
		--setup 'printf "<%s>\n" "$A" "$B$B"; exit 3'
	[ "$output" = 'sbx-prewarm: ci: --setup did not get UNSET, which is not set, and ended with status 3, after:
<**************
*********>
<**>' ]
	export A=abcdefghij
	run -1 sbx-prewarm ci -n 1 --setup-env A --setup 'yes "$A" | head -n 9000; exit 1'
	[[ ${output#*after:} == *'**********'* && ${output#*after:} != *[a-j]* ]]
}

@test "--setup-env takes no value and no name that is also stored, and only new names set up anew" {
	export A=1 B=1
	for options in '--setup-env A=hidden' '--setup-env A -e A' '--env=A=hidden --setup-env A' '--setup-env PATH' \
		$'--setup-env A -e A=hidden\xff' '--setup-env SBX_SEED' '--setup-env=$(x)'; do
		LC_ALL=C read -ra words <<<"$options"
		run -2 sbx-prewarm ci -n 1 --setup true "${words[@]}"
		[[ $output == *--setup-env* && $output != *hidden* && -z $(fc-snap list) ]]
	done
	run -2 sbx-prewarm ci -n 1 --setup-env A
	sbx-prewarm ci -n 1 --setup true --setup-env A
	first=$(version)
	A=2 sbx-prewarm ci -n 1 --setup true --setup-env A
	[ "$(version)" = "$first" ]
	sbx-prewarm ci -n 1 --setup true --setup-env A --setup-env B
	[ "$(version)" != "$first" ]
}

@test "--setup-env refuses a name that an --env-file would store" {
	export A=1
	for text in 'A=hidden\n' 'A' 'B=1\r\nA\r\n' 'B=1\r \tA=hidden' '\xef\xbb\xbfA=hidden\n'; do
		printf %b "$text" >vars
		run -2 sbx-prewarm ci -n 1 --setup true --setup-env A --env-file vars
		[[ $output == *'--env-file would store A'* && $output != *hidden* && -z $(fc-snap list) ]]
	done
	printf '%s\n' '# A=1' AB=1 BA=1 B=A=1 >vars
	sbx-prewarm ci -n 1 --setup true --setup-env A --env-file vars
}

@test "a variable of --setup-env that gets a value sets up anew" {
	for case in 'unset A:none' 'export A=:' 'export A=1:1'; do
		eval "${case%:*}"
		sbx-prewarm ci -n 1 --setup 'echo "${A-none}" >seen' --setup-env A
		[ "$(sbx-run --pool ci -- cat seen </dev/null)" = "${case#*:}" ]
	done
}

@test "fc-snap save --without finds a value across any boundary of its reads, in a name and in a link" {
	export SECRET=kept-out-of-snapshots
	boot
	for script in 'ln -s "x$S" leak' 'touch "leak$S"' \
		'{ yes | head -c 65526; echo "$S"; } >leak' '{ yes | head -c 262143; echo "$S"; } >leak' \
		'{ yes | head -c 1048557; echo "$S"; } >leak' 'truncate -s 5000000 leak; echo "$S" >>leak; chmod 0 leak'; do
		S=$SECRET inside "$script" -e S
		run -1 fc-snap save -s "$id" --without SECRET kept -o error.code
		[[ $output == *'value of SECRET is in '*workspace*denied && $output != *"$SECRET"* ]]
		[ -z "$(stored_snapshots)" ]
		inside 'rm -f leak*'
	done
	inside 'echo kept-out-of-snapshot >almost'
	fc-snap save -s "$id" --without SECRET kept
	run -2 fc-snap save -s "$id" --without "$SECRET" kept
	boot -e SECRET
	run -1 fc-snap save -s "$id" --without SECRET other
	[[ $output == *settings* && $(fc-snap list -o name) == kept ]]
}

@test "the example crontab, Makefile and service each fill a pool" {
	mkdir src
	echo 'test "$PYPI_TOKEN" = private && echo ready >deps' >setup.sh
	echo 'check: ; test -z "$$PYPI_TOKEN" && cat ../deps' >src/Makefile
	echo private >.pypi-token
	touch requirements.txt
	here() { sed "s,/usr/local/bin,$BUILD/bin,; s,\(/srv\|%h\)/project,$PWD,g; s,~/,$PWD/,"; }
	for command in "$(sed -n 's/^\* \* \* \* \* //p' "$ROOT/examples/crontab" | here)" \
		"PYPI_TOKEN=private $(sed -n 's/^ExecStart=//p' "$ROOT/examples/sbx-prewarm.service" | here)"; do
		sh -c "$command"
		[ "$(sbx-pool take ci --no-fallback | sbx-exec -- cat deps | sbx-ctl stop -o stdout)" = ready ]
		sbx-pool drain ci
	done
	run -0 env -u MAKEFLAGS PYPI_TOKEN=private make -sf "$ROOT/examples/warm-tests.mk"
	[ "${lines[-1]}" = ready ]
	[ "$(sbx-pool status -o hits ci)" = 1 ]
}

@test "on a terminal the script's output shows, without its variables' values" {
	KEY=hidden-value run -0 /usr/bin/python3 "$ROOT/tests/support/terminal.py" wait:'key is' -- \
		sbx-prewarm shown -n 1 --setup-env KEY --setup 'echo "key is $KEY"; echo done >&2'
	[[ $output == *'key is ************'* && $output == *done* && $output != *hidden* ]]
}
