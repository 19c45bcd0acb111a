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
	eventually no_sandboxes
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

# submit NAME SCRIPT
submit() {
	mkdir -p "handins/$1"
	echo "$2" >"handins/$1/main.sh"
}

# Reads $output as a spreadsheet would, and prints its first three columns.
grades() {
	python3 -c 'import csv, sys; [print(*row[:3], sep="|") for row in csv.reader(sys.stdin)]' <<<"$output"
}

@test "the grader gives each submission a verdict for each case, hides the answers, and keeps names text" {
	mkdir cases
	echo '2 3' >cases/small.in
	echo 5 >cases/small.out
	echo '20 22' >cases/large.in
	echo 42 >cases/large.out
	submit right 'read a b; echo $((a + b))'
	submit '=1+1,"$(touch planted)":{case}' 'echo 5'
	submit crash 'echo 5; exit 3'
	submit cheat 'cat answer ../cases/small.out link 2>/dev/null; true'
	ln -s "$PWD/cases/small.out" handins/cheat/link
	ln -s ../cases handins/link
	LC_ALL=C run -0 "$ROOT/examples/grader.sh" handins cases 'sh main.sh'
	diff - <(grades) <<-'END'
		submission|case|verdict
		'=1+1,"$(touch planted)":{case}|large|wrong
		'=1+1,"$(touch planted)":{case}|small|pass
		cheat|large|wrong
		cheat|small|wrong
		crash|large|crash
		crash|small|crash
		right|large|pass
		right|small|pass
	END
	[ ! -e planted ]

	run -1 "$ROOT/examples/grader.sh" handins cases 'sh main.sh' -i absent
	[[ ${lines[-1]} == '"right","small","error",,,"'*absent* ]]
	run -1 "$ROOT/examples/grader.sh" handins handins 'sh main.sh'
	[[ $output == *'no NAME.in in handins' ]]
	no_sandboxes
}

@test "the grader prints no grades if its batch is cut short" {
	mkdir cases
	echo finished | tee cases/one.in >cases/one.out
	submit first cat
	submit second 'touch waiting; sleep 600'
	"$ROOT/examples/grader.sh" handins cases 'sh main.sh' -j 1 --timeout 60 >grades.csv 3>&- &
	at_second() { sbx-ls | sbx-exec -- test -e work/waiting; }
	eventually at_second
	kill -s KILL "$(pgrep -P $! -x sbx-batch)"
	not wait $!
	[ ! -s grades.csv ]
	eventually no_sandboxes
}

@test "the grader stops a submission at its limits" {
	boot_limited --memory 32M
	mkdir cases
	echo finished | tee cases/one.in >cases/one.out
	submit greedy '{ head -c 100000000 /dev/zero && exec sleep 600; } | tail -c 100000000 >/dev/null && cat'
	run -0 "$ROOT/examples/grader.sh" handins cases 'sh main.sh' --memory 32M
	[ "$(grades | tail -n 1)" = 'greedy|one|oom' ]
	rm -r handins
	submit slow 'sleep 600; cat'
	run -0 "$ROOT/examples/grader.sh" handins cases 'sh main.sh' --timeout 200ms
	[ "$(grades | tail -n 1)" = 'slow|one|timeout' ]
}
