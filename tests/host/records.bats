#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# "sbx-token derive" stands for every tool, as it needs no sandbox.
ids() { sbx-token derive -o id; }

@test "input is read as people save it" {
	for text in 'a\nb' '\xef\xbb\xbfa\r\n\r\n b \r\n' '{"id":"a"}{"id":"b"}' '{\n "id": "a"\n}\n\n{\n "id": "b"\n}' \
		'[\n {"id": "a"},\n "b"\n]\n' '"a"\n"b"\n'; do
		[ "$(printf '%b' "$text" | ids | xargs)" = 'a b' ]
	done
	for encoding in UTF-16LE UTF-16BE; do
		[ "$(printf '\xef\xbb\xbf{"id":"a","x":"😀"}\r\n' | iconv -f UTF-8 -t $encoding | sbx-token derive -o x)" = 😀 ]
	done
}

@test "a spec is read as people save it, and text that is no object is refused" {
	for encoding in UTF-8 UTF-16LE UTF-16BE; do
		printf '\xef\xbb\xbf{\r\n "labels": {"x": "😀"}\r\n}\r\n' | iconv -f UTF-8 -t $encoding >spec
		[ "$(sbx-boot --print-spec --spec spec | jq -r .labels.x)" = 😀 ]
	done
	for text in '# a comment\n{}' '"text"' '["text"]'; do
		run -2 --separate-stderr sbx-boot --print-spec --spec <(printf '%b' "$text")
		[[ -z $output && $stderr == *'line 1: a record must be a JSON object'* ]]
	done
}

@test "half a character of UTF-16 spoils only its own line" {
	for text in '\x00\xd8' '\x00\xdc' '\x00\xd8x\x00'; do
		run -1 --separate-stderr sbx-token derive < <(printf '\xff\xfea\0\n\0%b\n\0b\0' "$text")
		[ "$(field '.id // "-"' | xargs)" = 'a - b' ]
		[[ $stderr == *'line 2: invalid UTF-8'* ]]
	done
}

@test "other fields pass through exactly" {
	line='{"id":"a","n":[-9223372036854775808,1.10,1e400,null],"s":"\u0000/é\n","o":{"":{}}'
	[[ $(sbx-token derive <<<"$line}") == "$line"',"token":'* ]]
}

@test "bad input is an error naming the line, and the rest goes on" {
	deep=$(printf '[%.0s' {1..32})
	while IFS='|' read -r text why; do
		run -1 --separate-stderr sbx-token derive < <(printf 'a\n%b\nb\n' "$text")
		[ "$(field '.id // "-"' | xargs)" = 'a - b' ]
		[[ $(field '.error.message // empty') == "line 2: "*"$why"* ]]
		[[ $stderr == *"line 2: "*"$why"* ]]
	done <<-END
		{"id":"x","id":"y"}|duplicate key "id"
		{"id":"x","o":[{"k":1,"\\\\u006b":2}]}|duplicate key "k"
		{"id":"x","a\\\\u0000b":1}|NUL in a key
		{"id":"x","s":"\\xff"}|invalid UTF-8
		{"id":"x","s":"\\\\ud800"}|invalid UTF-8
		{"id":"x","n":9223372036854775808}|integer overflow
		{"id":"x","n":$deep}|nesting
		{"id":"x",}|expected a key
		{"id":"x","n":NaN}|expected a value
		{"id":"x"|expected
		\\xffx|invalid UTF-8
	END
}

@test "a record over 64 MiB is refused, and one just under is not" {
	big() { printf '{"id":"x","s":"' && head -c "$1" /dev/zero | tr '\0' y && printf '"}\nb\n'; }
	run -1 --separate-stderr sbx-token derive -o id,error.code < <(big 65M)
	[ "$output" = $',limit\nb,' ]
	[ "$(big 63M | sbx-token derive | ids | xargs)" = 'x b' ]
}

@test "a record with too many objects is refused, and one at the limit is not" {
	objects() { printf '{"id":"x","a":[' && yes '{},' | head -n $(($1 - 3)) | tr -d '\n' && printf '{}]}\nb\n'; }
	run -1 --separate-stderr sbx-token derive -o id,error.code < <(objects 131073)
	[ "$output" = $',limit\nb,' ]
	[[ $stderr == *'more than 131072 objects and arrays'* ]]
	[ "$(objects 131072 | sbx-token derive -o id | xargs)" = 'x b' ]
}

@test "a result too large to read back becomes an error that keeps the id" {
	{ printf '{"id":"x","s":"' && head -c $(((64 << 20) - 40)) /dev/zero | tr '\0' y && echo '"}'; } >big
	run -1 --separate-stderr sbx-token derive <big
	is '.id == "x" and .error.code == "limit"'
}

@test "an id is never a path" {
	run -1 --separate-stderr sbx-ctl stop <<<$'../secrets\n{"id":7}\n{}'
	is '.error.code == "invalid"'
}

@test "failed records pass untouched" {
	input=$'{"id":"a","exit_code":2}\n{"error":{"code":"limit","message":"x"}}\n{"id":"c","error":{"code":"denied"}}'
	run -1 --separate-stderr sbx-token derive <<<"$input"
	[ "$output" = "$input" ]
	[ -z "$stderr" ]
	run -1 sbx-token derive --always <<<"$input"
	[ "$(field 'has("token")' | xargs)" = 'true false true' ]
}

@test "no record is a failure, unless --if-any" {
	run -1 sbx-ctl stop </dev/null
	run -0 sbx-ctl stop --if-any </dev/null
	[ -z "$output" ]
}

@test "the first record moves on before the next arrives" {
	mkfifo in
	for jobs in 1 4; do
		sbx-token derive -j $jobs <in 3>&- | ids >out 3>&- &
		exec 7>in
		echo '{"id":"a"}' >&7
		eventually grep -qx a out
		exec 7>&-
		wait $!
	done
}

@test "-j keeps the order of many records" {
	seq 20000 | sbx-token derive -j8 -o id | cmp - <(seq 20000)
}

@test "-o prints plain bytes, or CSV without formulas" {
	line='{"id":"a","t":"x\n","b_b64":"/wA=","l":{"a.b":"v"},"f":"=1+1","g":" @x","q":"a,\"b\"","n":-5,"m":"-1+2"}'
	cmp <(sbx-token derive -o t <<<"$line") <(echo x)
	cmp <(sbx-token derive -o b <<<"$line") <(printf '\xff\0\n')
	[ "$(sbx-token derive -o id,l.a.b,none,f,g,q,n,m <<<"$line")" = $'a,v,,\'=1+1,\' @x,"a,""b""",-5,\'-1+2' ]
}

@test "a usage error passes piped records on as failed" {
	run -2 --separate-stderr bash -c 'echo a | sbx-exec --timeou 5 -- true'
	is '.id == "a" and .error.code == "invalid"'
	[[ $stderr == *'unknown option --timeou'* ]]
	run -2 --separate-stderr bash -c 'echo a | sbx-exec --timeout 5x ls -s dir'
	is '.id == "a"'
	run -2 --separate-stderr bash -c 'echo data | sbx-exec --timout 5 -s a -- true'
	[ -z "$output" ]
}

@test "bad values are usage errors that name the option" {
	for words in '--memory 64' '--memory lots' '--ttl -1' '--cpus 0.001' '-n 0' '--name a/b' '--label x' \
		'--name aaaaaaaaaaaaaaaaaaaa' '--min-isolation strong' '--fs-root relative' '-e =x' '-e SBX_SEED' '--pids'; do
		# shellcheck disable=SC2086 # a command line
		run -2 sbx-boot $words
		[[ $output == "sbx-boot: ${words%% *}"* ]]
	done
	no_sandboxes
}

@test "a full stdout is an error" {
	run -1 bash -c 'sbx-token derive a >/dev/full'
	[[ $output == *'No space left'* ]]
}

@test "sbx-ctl fail gives its error to each record that has none, and leaves the sandbox for stop" {
	run -1 sbx-ctl fail -o id,error.code,error.message denied 'said "no"' <<-'END'
		a
		{"id":"b","error":{"code":"limit","message":"earlier"}}
	END
	[ "$output" = $'a,denied,"said ""no"""\nb,limit,earlier' ]
	run -2 sbx-ctl fail mistyped message </dev/null
	run -2 sbx-ctl fail denied </dev/null
	run -1 --separate-stderr sh -c 'sbx-boot | sbx-desktop click 1 | sbx-ctl stop -o state,error.message'
	[ "$output" = 'stopped,sbx-desktop: click does not take 1 arguments' ]
	no_sandboxes
}

@test "the limit on a record bounds memory, whatever the record is made of" {
	strings() { printf '{"id":"x","a":[' && yes "\"$1\"," | head -n 2000000 | tr -d '\n' && printf '0]}\nb\n'; }
	keys() { printf '{' && seq -f '"%.0f":0,' "$1" | tr -d '\n' && printf '"id":"x"}\nb\n'; }
	derive() { /usr/bin/time -f %M -o peak sbx-token derive -o id,error.code; }
	took_under() { grep -q __asan_init "$BUILD/bin/sbx-token" || (($(tail -n 1 peak) < $1 << 10)); }
	for input in 'strings 0123456789012345678901234' 'keys 999999'; do
		read -ra words <<<"$input"
		run -1 --separate-stderr derive < <("${words[@]}")
		[[ $output == $',limit\nb,' && $stderr == *'more than 288 MiB of memory'* ]]
		took_under 80
	done
	for input in 'strings ab' 'keys 800000'; do
		read -ra words <<<"$input"
		[ "$("${words[@]}" | derive | xargs)" = 'x, b,' ]
		took_under 288
	done
	run -1 --separate-stderr /usr/bin/time -f %M -o peak sbx-batch -o error.code < <(strings ab)
	[ "$output" = $'invalid\ninvalid' ]
	took_under 288
}
