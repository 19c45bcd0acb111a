#!/usr/bin/env bats
# The programs in examples/ do what they say.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# Examples must work with the jq that the system has.
PATH=${PATH//"$QUICK_JQ:"/}

@test "the C project builds and passes under make -j, and a step reaches nothing of the host's" {
	cp -R "$ROOT/examples/c-project/." .
	unset MAKEFLAGS
	make -j4 check
	[ "$(cat out/divisors.log out/primes.log)" = $'passed\npassed' ]
	make -q check

	echo 'int main(void) { return 0; }' >"$PWD/secret"
	echo "#include \"$PWD/secret\"" >tests/reads.c
	printf '#include <stdio.h>\nint main(void) { return !fopen("%s/planted", "w"); }\n' "$PWD" >tests/writes.c
	run -2 make -j4 -k check
	[[ $output == *"$PWD/secret: No such file"* && $output == *'out/writes.log] Error 1'* ]]
	[[ ! -e out/reads.test && ! -e out/writes.log && ! -e planted && -e out/primes.log ]]
	no_sandboxes
}

@test "best-of-n sets up once, passes over attempts that fail, and keeps the files of the best" {
	mkdir 'a task'
	echo 'echo prepared >>log' >'a task/setup.sh'
	echo 'cat score' >'a task/score.sh'
	cat >'a task/attempt.sh' <<-'END'
		echo "attempt $1" >>log
		case $1 in
		1) echo 9 >score ;;
		2) echo 10.5 >score ;;
		3) echo 99 >score && exit 1 ;;
		4) echo best >score ;;
		5) echo -3 >score ;;
		esac
	END
	run -0 --separate-stderr "$ROOT/examples/best-of-n.sh" 5 'a task' kept
	[ "$output" = '{"attempt":2,"score":10.5}' ]
	[ "$(cat kept/log)" = $'prepared\nattempt 2' ]
	[ ! -e 'a task/log' ]

	echo 'exit 1' >'a task/attempt.sh'
	run -1 "$ROOT/examples/best-of-n.sh" 2 'a task' none
	[[ $output == *'no attempt got a score' && ! -e none ]]
	eventually no_sandboxes
}
