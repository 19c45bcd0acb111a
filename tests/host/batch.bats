#!/usr/bin/env bats
# sbx-batch on one host.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # scripts for the shell inside, and variables shared with bats

load ../support/common

# batch JOB... -- OPTION... runs these jobs.
batch() {
	local jobs=()
	while [ $# -gt 0 ] && [ "$1" != -- ]; do jobs+=("$1") && shift; done
	printf '%s\n' "${jobs[@]}" | sbx-batch "${@:2}"
}

alive_count() { [ "$(sbx-ls -o id | wc -l)" = "$1" ]; }

lines_in() { [ -e "$2" ] && [ "$(wc -l <"$2")" = "$1" ]; }

# A job that waits until "release" lets it go.
WAITS='touch waiting; until [ -e go ]; do sleep 0.05; done'

waiting() {
	id=$(sbx-ls --label "n=$1" -o id) && [ -n "$id" ] && inside 'test -e waiting'
}

release() {
	eventually waiting "$1"
	sbx-fs mkdir -s "$id" go 2>/dev/null || true
}

@test "every input gets one result, in order, and other fields pass through" {
	run -1 --separate-stderr batch '{"id":7,"name":"a b","command":"sleep 0.3; echo first","own":{"x":[1]}}' \
		'{"argv":' '{"name":"absent","image":"nope","argv":["true"]}' '{"name":"idle"}' \
		'{"name":"earlier","argv":["true"],"error":{"code":"limit","message":"m"}}' \
		'{"argv":["sh","-c","echo e >&2; exit 3"]}' '{"argv":["nope"]}' -- -j 4
	[ "$(field '[.name, .exit_code, .error.code] | @csv')" = '"a b",0,
,,"invalid"
"absent",,"not_found"
"idle",,"invalid"
"earlier",,"limit"
,3,
,127,"not_found"' ]
	[ "$(field '[.id, .own.x[0], .stdout, .sandbox.provider] | @json' "${lines[0]}")" = \
		"[7,1,\"first\\n\",\"$SBX_PROVIDER\"]" ]
	[[ $stderr == *'line 2: '* && $stderr == *'sbx-batch: absent: not_found: '* ]]
	no_sandboxes

	run -0 batch '{"name":"=x","argv":["printf","a,b"]}' -- -o name,exit_code,stdout
	[ "$output" = "'=x,0,\"a,b\"" ]
	run -1 sbx-batch /dev/null
	run -0 sbx-batch --if-any /dev/null
	run -1 sbx-batch missing.jsonl
	[[ $output == *'not_found: open missing.jsonl'* ]]
}

@test "fields reach the sandbox, and beat the defaults" {
	local show='echo "$(id -un) $PWD $A $B $(cat)"'
	run -0 --separate-stderr batch '{}' \
		'{"user":"root","cwd":"/etc","env":{"A":"own"},"stdin":"in","labels":{"n":2},"limits":{"pids":50}}' \
		'{"argv":["cat"],"stdin_b64":"/wA=","env":["A=1"],"pids":null}' \
		'{"script":"echo $1 $A $B","argv":["sh","word"],"env":["B=own"],"fs_root":"/srv","label":"t=own"}' \
		-- -c "$show" -w /tmp -e A=a -e B=b --pids 60 --label t=all
	[ "$(field '.stdout // .stdout_b64' | grep .)" = $'user /tmp a b \nroot /etc own b in\n/wA=\nword a own' ]
	[ "$(field '.sandbox | [.limits.pids, .labels.t, .labels.n] | @csv')" = \
		$'60,"all",\n50,"all","2"\n60,"all",\n60,"own",' ]

	run -1 batch '{"command":"sleep 60"}' '{"command":"sleep 0.4","timeout":60}' -- --timeout 0.2 -j 2 -o reason
	[ "$output" = $'timeout\nexit' ]
}

@test "large output is whole and in order, binary as base64" {
	jobs=('{"command":"sleep 0.3; seq 900000; printf \"a\\0b\\0\" >&2"}' '{"command":"head -c 5000000 /dev/zero"}')
	seq 900000 >numbers
	batch "${jobs[@]}" -- -j 2 >results
	head -n 1 results | jq -j .stdout | cmp - <(head -c 2M numbers && tail -c 2M numbers)
	head -n 1 results | jq -e '.truncated and .stderr == "a\u0000b\u0000"'
	tail -n 1 results | jq -r 'select(has("stdout") | not).stdout_b64' | base64 -d | cmp - <(head -c 4M /dev/zero)
}

@test "the output of jobs that are still running waits on disk" {
	yes "{\"command\":\"head -c 4000000 /dev/zero | tee /dev/stderr; $WAITS\"}" | head -n 6 >input
	sbx-batch -j 6 -o exit_code input >codes 3>&- &
	eventually alive_count 6
	for id in $(sbx-ls -o id); do eventually inside 'test -e waiting'; done
	on_disk() { [ "$(find -L "/proc/$1/fd" -maxdepth 1 -type f -links 0 -size 4000000c | wc -l)" = 12 ]; }
	eventually on_disk $!
	for id in $(sbx-ls -o id); do sbx-fs mkdir -s "$id" go 2>/dev/null || true; done
	wait $!
	[ "$(xargs <codes)" = '0 0 0 0 0 0' ]
}

@test "a job starts from a snapshot or a pool" {
	sbx-boot | sbx-exec -c 'echo kept >file' | fc-snap save saved | sbx-ctl stop >/dev/null
	sbx-pool fill warm -n 1 --from saved >/dev/null
	run -0 batch '{"from":"saved"}' '{"pool":"warm"}' -- -i nope -c 'cat file' -o stdout
	[ "$output" = $'kept\nkept' ]
	echo put >extra
	run -0 batch '{"snapshot":"saved","files":["extra"]}' -- -i nope -c 'cat file extra' -o stdout
	[ "$output" = $'kept\nput' ]
	run -0 sbx-ls --state pooled
	[ -z "$output" ]

	# A pool's member cannot take a limit, and must not run without it.
	run -1 --separate-stderr batch '{"pool":"warm"}' -- --pids 9 -c true
	is '.error.code == "invalid" and (.error.message | test("--pids")) and .exit_code == null'
}

@test "files go in and come out, also after a failure, and a field is one path component" {
	mkdir 'a:b' c
	echo one >'a:b/in' && echo two >c/in && echo shared >common
	run -1 --separate-stderr batch '{"id":"a:b"}' '{"id":"c","command":"cat x >y; exit 4","get":["x:copy"]}' \
		'{"id":".."}' '{}' -- --put '{id}/in:x' --put common --get 'y:out/{id}' -c 'cat x common >y'
	[ "$(field '.exit_code // .error.code')" = $'0\n4\ninvalid\ninvalid' ]
	[ "$(cat 'out/a:b' out/c copy)" = $'one\nshared\ntwo\ntwo' ]

	run -1 --separate-stderr batch '{"put":"absent","command":"touch y","get":"y"}'
	is '.error.code == "not_found" and .exit_code == null'
	[ ! -e y ]
}

@test "a job has a network only if it is allowed one" {
	run -1 --separate-stderr batch '{}' '{"allow":"*.example"}' '{"allow":"a b"}' -- --deny no.example -j 2 \
		--resolve no.example=127.0.0.1 -c 'wget -q http://no.example/ 2>&1 | grep -c 403; true'
	[ "$(field '.stdout // .error.code' | grep .)" = $'0\n1\ninvalid' ]
}

@test "a job's text is never code or an option" {
	echo data >--help
	export HOST_SECRET=hidden
	run -1 --separate-stderr batch '{"argv":["echo","$(touch ran)","--stop",";"],"label":"--ttl=`touch ran`"}' \
		'{"put":"--help:-u","command":"cat ./-u"}' '{"image":"--help"}' '{"pool":"--help"}' '{"from":"--version"}' \
		'{"env":["HOST_SECRET"]}' '{"argv":["--help"]}' -- -c 'echo $HOST_SECRET'
	[ "$(field '.error.code // .stdout' | grep .)" = \
		$'$(touch ran) --stop ;\ndata\ninvalid\ninvalid\ninvalid\ninvalid\nnot_found' ]
	[[ ! -e ran && $output != *hidden* ]]
}

@test "a mistyped or ill-typed limit keeps its job from running" {
	local fields=('"memroy":"64M"' '"Memory":"64M"' '"mem":"64M"' '"memory_mb":64' '"max_memory":"64M"' '"cpu":1'
		'"timout":1' '"timeout_ms":9' '"time_limit":1' '"pdis":9' '"limit":{"pids":9}' '"isolation":"vm"' '"dney":"*"'
		'"memory":64' '"memory":"64X"' '"memory":["64M"]' '"timeout":true' '"timeout":""' '"timeout":-1' '"pids":1.5'
		'"limits":"64M"' '"limits":{"ram":"64M"}' '"pids":9,"limits":{"pids":8}' '"user":0' '"allow":[1]' '"tty":1'
		'"image":"a\u0000"' '"stdin":5' '"env":"A=1"' '"argv":"true"' '"labels":{"a":[]}' '"pool":"a","from":"b"')
	printf '{%s}\n' "${fields[@]}" >jobs.jsonl
	run -1 --separate-stderr sbx-batch -j 2 -c 'touch ran' --get ran jobs.jsonl
	[ "${#lines[@]}" = "${#fields[@]}" ]
	is '.error.code == "invalid" and .exit_code == null'
	[[ ! -e ran && $stderr == *'"memroy" would have no effect: write "memory"'* ]]

	batch '{"risk":1,"ids":[1],"time":2,"memo":"","max_tokens":9,"timestamp":1,"argv":["true"]}'
}

@test "a wrong default is a usage error, and nothing runs" {
	for option in --memory=1X --timeout=soon --allow='a b' --user= --name=x --policy=absent; do
		run -2 --separate-stderr batch '{"command":"touch ran","get":"ran"}' -- "$option"
		[[ -z $output && $stderr == "sbx-batch: "*"${option%%=*}"* && ! -e ran ]]
	done
}

@test "what could not work on Slurm is refused before anything is submitted" {
	for options in --tasks=2 '--slurm --tasks=0' '--slurm --node-home=here' '--slurm --sbatch=--array=1' '--slurm --sbatch=-p'; do
		# shellcheck disable=SC2086 # words
		run -2 batch '{"argv":["true"]}' -- $options
	done
	SBX_SEED=$(printf 'c0de%.0s' {1..16}) run -2 batch '{"argv":["true"]}' -- --slurm
	[[ $output == *SBX_SEED_FILE* ]]
	run -1 --separate-stderr env PATH=/nonexistent "$BUILD/bin/sbx-batch" --slurm <<<'{"argv":["true"]}'
	is '.error.code == "unsupported" and (.error.message | test("slurm-client"))'
	not compgen -G '.sbx-batch-*'
}

@test "at most N sandboxes are alive, and results stream while the input is open" {
	mkfifo in
	sbx-batch -j 2 -c "$WAITS" -o labels.n in >out 3>&- &
	exec 8>in
	printf '{"labels":{"n":%s}}\n' 1 2 3 >&8
	eventually waiting 1
	eventually waiting 2
	alive_count 2
	release 1
	eventually waiting 3
	alive_count 2
	eventually lines_in 1 out
	release 3 && release 2
	exec 8>&-
	wait $!
	[ "$(cat out)" = $'1\n2\n3' ]
}

@test "a rerun skips finished jobs however the input has changed, and equal lines each run once" {
	local same='{"name":"same","argv":["hostname"]}'
	run -1 batch "$same" "$same" '{"name":"fails","command":"exit 3"}' '{"name":"edit","argv":["true"]}' \
		-- -j 2 --results done.jsonl -o name,sandbox.id
	local first=("${lines[@]}")
	[ "${first[0]}" != "${first[1]}" ]

	run -1 batch '{"name":"edit","argv":["true",""]}' '{ "command": "exit 3", "name": "f\u0061ils" }' \
		"$same" "$same" "$same" -- --results done.jsonl -o name,sandbox.id
	[ "${lines[*]:1:3}" = "${first[2]} ${first[0]} ${first[1]}" ]
	[[ ${first[*]} != *"${lines[0]}"* && ${first[*]} != *"${lines[4]}"* ]]
	lines_in 6 done.jsonl

	run -0 batch "$same" -- --results done.jsonl -o name,sandbox.id --timeout 60
	[ "$output" != "${first[0]}" ]
}

@test "keys stay as they are stored" {
	run -0 batch '{"argv":["true"],"own":{"b":[1.5,null],"a":true}}' -- --timeout 60 -o job_key
	[ "$output" = 90729ba5651950e675c04d589fbfb41b-1 ]
}

@test "what sbx failed at runs again, and what the command failed at does not" {
	touch blocked
	local jobs=('{"name":"put","put":"late"}' '{"name":"get","get":"made:blocked/made"}'
		'{"name":"unmade","get":"unmade"}' '{"name":"unknown","argv":["nope"]}')
	run -1 batch "${jobs[@]}" -- -c 'touch made' --results done.jsonl
	[ "$(jq -r .name done.jsonl)" = $'unmade\nunknown' ]
	rm blocked && touch late
	run -1 --separate-stderr batch "${jobs[@]}" -- -c 'touch made' --results done.jsonl -o error.code,exit_code
	[ "$output" = $',0\n,0\nnot_found,0\nnot_found,127' ]
	lines_in 4 done.jsonl

	for end in stop TERM KILL; do
		batch '{"labels":{"n":1}}' -- -c "$WAITS" --results ended.jsonl >out 3>&- &
		eventually waiting 1
		if [ $end = stop ]; then sbx-ctl stop -s "$id"; else kill -s $end "$(keeper_pid "$id")"; fi
		not wait $!
		[[ $(jq -r .error.code out) == disconnected && ! -s ended.jsonl ]]
	done
}

@test "an interrupt or kill -9 leaves no sandbox, and the job is not finished" {
	printf '%s\n' '{"argv":["true"]}' '{"labels":{"n":1}}' >jobs.jsonl
	for signal in INT KILL; do
		setsid env --default-signal=INT sbx-batch -c "$WAITS" --results done.jsonl jobs.jsonl >out 3>&- &
		eventually waiting 1
		if [ $signal = INT ]; then kill -s INT -- -$!; else kill -s KILL $!; fi
		not wait $!
		eventually no_sandboxes
		lines_in 1 done.jsonl
	done

	sbx-batch -c "$WAITS" --results done.jsonl jobs.jsonl >out 3>&- &
	eventually waiting 1
	run -1 sbx-batch -c "$WAITS" --results done.jsonl jobs.jsonl
	[ "$output" = 'sbx-batch: denied: another run is using done.jsonl' ]
	release 1
	wait $!
	lines_in 2 done.jsonl
	lines_in 2 out
}

@test "a torn last line is dropped, and a file of something else is left alone" {
	printf '{"argv":["echo","%s"]}\n' a b >jobs.jsonl
	sbx-batch --results done.jsonl jobs.jsonl >before
	truncate -s -1 done.jsonl
	sbx-batch --results done.jsonl jobs.jsonl | cmp - before
	truncate -s -30 done.jsonl
	run -0 --separate-stderr sbx-batch --results done.jsonl jobs.jsonl
	[[ ${lines[0]} == "$(head -n 1 before)" && ${lines[1]} != "$(tail -n 1 before)" && $stderr == *'cut short'* ]]
	[ "$(jq -j .stdout done.jsonl)" = $'a\nb' ]

	printf 'my notes' >notes
	cp jobs.jsonl other.jsonl
	for file in notes other.jsonl jobs.jsonl; do
		cp $file kept
		run -1 --separate-stderr sbx-batch --results $file jobs.jsonl
		[[ -z $output && $stderr == *"invalid: "*"$file"* ]]
		cmp $file kept
	done
}

@test "a results file that cannot grow loses no result, and stays whole" {
	printf '{"argv":["echo","%s"]}\n' a b c >jobs.jsonl
	sbx-batch --disk 0 --results done.jsonl <(head -n 1 jobs.jsonl) >/dev/null
	printf '%100000s\n' '' >>done.jsonl
	cp done.jsonl kept
	run -1 --separate-stderr prlimit --fsize=$(($(stat -c %s kept) + 50)): \
		sbx-batch --disk 0 --results done.jsonl -o exit_code jobs.jsonl
	[[ $output == $'0\n0\n0' && $stderr == *'write done.jsonl: File too large'* ]]
	cmp done.jsonl kept
}

@test "no token is used, printed or stored" {
	local token
	token=$(printf 'c0de%.0s' {1..16})
	SBX_TOKEN=$token run -0 batch "{\"argv\":[\"env\"],\"token\":\"$token\"}" -- --results done.jsonl
	[[ $output != *"$token"* ]]
	not grep -q "$token" done.jsonl
}

@test "progress shows on a terminal, and only there" {
	printf '%s\n' '{"argv":["false"]}' '{"argv":["true"]}' '{"argv":["sleep","60"]}' >jobs.jsonl
	run /usr/bin/python3 "$ROOT/tests/support/terminal.py" 'wait:sbx-batch: 2 done, 1 failed, 1 running' 'type:\x03' \
		-- sbx-batch -o exit_code jobs.jsonl
	[[ $output == *'2 done, 1 failed, 1 running'* && $output != *'never saw'* ]]
	# The helper's status for a death by SIGINT
	[ "$status" = 254 ]
	eventually no_sandboxes
	run -0 --separate-stderr batch '{"argv":["sleep","0.7"]}'
	[ -z "$stderr" ]
}

@test "memory does not grow with the size of the input" {
	not grep -q __asan_init "$BUILD/bin/sbx-batch" || skip 'the sanitizer keeps freed memory'
	yes "{\"stdin\":\"$(printf '%10000s' '')\"}" | head -n 5000 |
		/usr/bin/time -f %M -o peak sbx-batch -j 4 -o error.code 2>/dev/null | uniq -c >counts
	[[ $(<counts) == *'5000 invalid' ]]
	(($(tail -n 1 peak) < 20000))
}
