#!/bin/sh
# sbx-run: one command in a fresh sandbox. The script owns the sandbox, which so ends with it.
#
# The shell has one array, so each tool's arguments are kept as a list of references to variables
# ("$a1" "$a2"). Only those references go through eval, never the caller's text.

help() {
	cat <<'END'
usage: sbx-run [options] [--put SRC[:DEST]] [--get SRC[:DEST]] -c SCRIPT | -- COMMAND...
Start a sandbox, run a command in it, and stop it. The status is the command's.

      --put SRC[:DEST]  copy in first; DEST defaults to the working directory
      --get SRC[:DEST]  copy out afterwards, even if the command failed
from sbx-boot:  -p -i --min-isolation --name --label --cpus --memory --pids --disk --ttl --fs-root
from sbx-exec:  -c -u -w -e -t -o --inherit-env --timeout --no-stdin --json --stream
END
}

usage() {
	printf 'sbx-run: %s (see sbx-run --help)\n' "$1" >&2
	exit 2
}

# keep LIST WORD...
keep() {
	list=$1
	shift
	# shellcheck disable=SC2034 # used through eval
	for word; do
		count=$((count + 1))
		eval "a$count=\$word $list=\"\$$list \\\"\\\$a$count\\\"\""
	done
}

take() {
	case $1 in
	--put) keep puts "$2" ;;
	--get) keep gets "$2" ;;
	-u | --user) keep run "$1" "$2" && keep files "$1" "$2" ;;
	-c | --command) keep run "$1" "$2" && script=yes ;;
	--timeout) keep run "$1" "$2" && ttl='--ttl 0' ;;
	-w | --workdir | -e | --env | -o | --output) keep run "$1" "$2" ;;
	-p | --provider | -i | --image | --min-isolation | --name | --label | --cpus | --memory | \
		--pids | --disk | --ttl | --fs-root) keep boot "$1" "$2" ;;
	*) return 1 ;;
	esac
}

# copy put|get SRC[:DEST]... goes on after a failure. A host file whose name has a colon is no pair.
# shellcheck disable=SC2317 # called through eval
copy() {
	verb=$1 failed=0
	shift
	for pair; do
		from=$pair to=.
		if [ "$verb" = get ] || [ ! -e "$pair" ]; then
			case $verb:$pair in
			put:*:*) from=${pair%:*} to=${pair##*:} ;;
			get:*:*) from=${pair%%:*} to=${pair#*:} ;;
			esac
		fi
		eval "set -- $files"
		"$bin/sbx-fs" "$verb" -s "$id" "$@" -- "$from" "$to" || failed=1
	done
	return "$failed"
}

finish() {
	"$bin/sbx-ctl" stop -s "$id" >/dev/null || [ "$1" != 0 ] || exit 125
	exit "$1"
}

bin=${0%/*}
if [ ! -x "$bin/sbx-exec" ]; then
	bin=$(readlink -f -- "$0")
	bin=${bin%/*}
fi

count=0 boot='' run='' files='' puts='' gets='' script='' ttl=''
while [ $# -gt 0 ]; do
	case $1 in
	--) shift && break ;;
	--help) help && exit ;;
	--version) echo 'sbx-run @VERSION@' && exit ;;
	-t | --tty | --inherit-env | --no-stdin | --json | --stream) keep run "$1" ;;
	--*=*) take "${1%%=*}" "${1#*=}" || usage "unknown option ${1%%=*}" ;;
	-[!-]?*) take "${1%"${1#??}"}" "${1#??}" || usage "unknown option $1" ;;
	-?*)
		take "$1" "${2-}" || usage "unknown option $1"
		[ $# -gt 1 ] || usage "$1 needs a value"
		shift
		;;
	*) break ;;
	esac
	shift
done
[ $# -gt 0 ] || [ -n "$script" ] || usage 'give a command after --, or a script with -c'

# With --timeout, the default TTL must not cut the command short; a --ttl comes later and wins.
# A token from the environment is some other sandbox's.
unset SBX_TOKEN SBX_ENDPOINT
id=$(eval "exec \"\$bin/sbx-boot\" --owner $$ -o id $ttl $boot" </dev/null) || exit $(($? == 2 ? 2 : 125))
eval "copy put $puts" || finish 125
eval "set -- -s \"\$id\" $run -- \"\$@\""

# With nothing left to do afterwards, sbx-exec takes over this process, and with it the sandbox.
[ -n "$gets" ] || exec "$bin/sbx-exec" --stop "$@"

# Only "wait" can be interrupted to pass a signal on. Ctrl-C reaches sbx-exec by itself.
{ "$bin/sbx-exec" "$@" <&9 9<&- & } 9<&0
child=$!
trap 'again=yes' INT QUIT
for signal in TERM HUP USR1 USR2; do
	# shellcheck disable=SC2064 # both values are meant to be fixed now
	trap "again=yes; kill -s $signal $child 2>/dev/null" "$signal"
done
again=yes status=''
while [ -n "$again" ]; do
	again=''
	wait "$child"
	latest=$?
	# A second wait says 127 if the first had the status already.
	[ "$latest" = 127 ] && [ -n "$status" ] || status=$latest
done
trap - INT QUIT TERM HUP USR1 USR2

eval "copy get $gets" || [ "$status" != 0 ] || status=125
finish "$status"
