#!/usr/bin/env bats
# --env-file, in each tool that takes -e.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash sets variables

load ../support/common

@test "each tool that takes -e takes --env-file, from a pipe too, and -e wins in either order" {
	variables() { printf 'A=file\r\nB=file\r\nC\r\n'; }
	export C=host
	show='echo $A $B $C'
	[ "$(sbx-run -e B=option --env-file <(variables) -c "$show" </dev/null)" = 'file option host' ]
	boot --env-file <(variables) --env-file <(echo A=later) -e B=option
	[ "$(inside "$show")" = 'later option host' ]
	[ "$(sbx-exec --env-file <(variables) -c "$show" -o stdout <<<"$id")" = 'file file host' ]
	[ "$(sbx-fork -s "$id" --env-file <(echo B=fork) | sbx-exec -c "$show" -o stdout)" = 'later fork host' ]
	sbx-pool fill warm -n 1 --env-file <(variables)
	[ "$(sbx-run --pool warm -c "$show" </dev/null)" = 'file file host' ]
	run -2 sbx-pool take warm --env-file <(variables)
	run -0 sbx-batch --env-file <(variables) -c "$show" -o stdout <<-'END'
		{}
		{"env":{"A":"object"}}
		{"env":["B=array"]}
	END
	[ "$(xargs <<<"$output")" = 'file file host object file host file array host' ]
	run -1 --separate-stderr sbx-batch -c true <<<'{"env_file":"vars"}'
	is '.error.code == "invalid" and .exit_code == null'
}

@test "a batch runs again when its file of variables changes" {
	for value in 1 2; do
		echo "A=$value" >vars
		[ "$(sbx-batch --env-file vars --results results -c 'echo $A' -o stdout <<<'{}')" = "$value" ]
	done
}

@test "sbx-prewarm prepares anew when a variable of its file changes, and only then" {
	prewarm() {
		sbx-prewarm warm -n 1 --env-file vars --setup 'echo $A $B >seen'
		sbx-run --pool warm -- cat seen </dev/null
	}
	printf 'A=1\r\nB\r\n' >vars
	[ "$(B=1 prewarm)" = '1 1' ]
	version=$(fc-snap list -o version)
	[ "$(B=1 prewarm)" = '1 1' ]
	[ "$(fc-snap list -o version)" = "$version" ]
	[ "$(B=2 prewarm)" = '1 2' ]
	printf 'A=2\r\nB\r\n' >vars
	[ "$(B=2 prewarm)" = '2 2' ]
	version=$(fc-snap list -o version)
	B=2 sbx-prewarm warm -n 1 --env-file <(cat vars) --setup 'echo $A $B >seen'
	[ "$(fc-snap list -o version)" = "$version" ]
}

@test "a value from the file is on no command line" {
	printf 'SECRET=%s\n' "$(tr -d - </proc/sys/kernel/random/uuid)" >vars
	echo '{}' >job
	script='test -n "$SECRET" && exec sleep 300'
	sbx-run --env-file vars --name one -c "$script" </dev/null 3>&- &
	first=$!
	sbx-batch --env-file vars --label from=batch -c "$script" job 3>&- &
	second=$!
	both_run() { [ "$(sbx-ls -o id | while read -r id; do runs 'sleep 300' && echo; done | wc -l)" = 2 ]; }
	eventually both_run
	ps -eww -o args= >seen
	kill "$first" "$second"
	wait "$first" "$second" || true
	grep -q 'sbx-run.*--env-file' seen
	not grep -Ff <(cut -d = -f 2 vars) seen
}

@test "a bad file is a usage error that names the line, quotes nothing, and runs nothing" {
	for case in 'export B=hunter2|without "export"' 'B = hunter2|white space' '=hunter2|needs a name' \
		'B=hunter2\xe9|not UTF-8' 'B\0=hunter2|UTF-16' 'SBX_SEED|never enters'; do
		printf '%b\n' A=1 '' "${case%|*}" >vars
		run -2 sbx-run --env-file vars -c 'echo ran' </dev/null
		[[ $output == *"vars, line 3: "*"${case#*|}"* && $output != *hunter2* && ${#lines[@]} = 1 ]]
	done
	for file in missing . /dev/zero; do
		run -2 sbx-boot --env-file "$file"
		[[ $output == *"--env-file: "*"$file"* ]]
	done
	eventually no_sandboxes
}

@test "a provider of another's making is not left to read an emptied pipe" {
	printf '#!/bin/sh\nexec sbx-boot-ns "$@" -p ns\n' >sbx-boot-mine
	chmod +x sbx-boot-mine
	PATH=$PWD:$PATH
	[ "$(sbx-boot -p mine --env-file <(echo A=1) | sbx-exec -c 'echo $A' -o stdout)" = 1 ]
	echo A=1 >vars
	[ "$(sbx-boot -p mine --env-file vars | sbx-exec -c 'echo $A' -o stdout)" = 1 ]
}
