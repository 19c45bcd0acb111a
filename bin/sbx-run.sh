#!/bin/sh
# sbx-run: one command in a fresh sandbox. The script owns the sandbox, which so ends with it.
SBX_SELF=sbx-run
. lib/shell/siblings.sh
. lib/shell/options.sh
. lib/shell/policy.sh
. lib/shell/docker.sh

help() {
	cat <<'END'
usage: sbx-run [options] [--put SRC[:DEST]] [--get SRC[:DEST]] [-c SCRIPT | -- COMMAND...]
Start a sandbox, run a command in it, and stop it. The status is the command's.
With no command, the image's ENTRYPOINT and CMD run. Docker's -it works too.

      --put SRC[:DEST]  copy in first; DEST defaults to the working directory
      --get SRC[:DEST]  copy out afterwards, even if the command failed
      --with-git        let --get copy .git too
      --force           let --get replace files that changed on the host meanwhile
      --pool NAME       take the sandbox from this pool
  -m, --memory SIZE     as in Docker, and as for sbx-boot
      --rm              change nothing: the sandbox always goes
from sbx-boot:  -p -i --from --min-isolation --name --label --cpus --pids --disk --ttl --fs-root
from sbx-exec:  -c -u -w -e -t -o --entrypoint --env-file --inherit-env --timeout --no-stdin
                --json --stream
from sbx-egress, for a network:  --allow --deny --allow-private --policy --dns --resolve --upstream
END
}

flag() {
	case $1 in
	-t | --tty | -it | -ti) keep SBX_RUN -t && SBX_TERMINAL=yes ;;
	--entrypoint | --inherit-env | --no-stdin | --json | --stream) keep SBX_RUN "$1" ;;
	--with-git | --force) keep SBX_GETTING "$1" ;;
	*) docker_flag "$@" ;;
	esac
}

take() {
	! docker_option "$1" "$2" || return 0
	case $1 in
	--pool) SBX_START='sbx-pool take' SBX_SOURCE=stored && keep SBX_POOL -- "$2" ;;
	--from) keep SBX_BOOT "$1" "$2" && SBX_SOURCE=stored ;;
	-i | --image) keep SBX_BOOT "$1" "$2" && SBX_IMAGE=$2 ;;
	--put) keep SBX_PUTS "$2" ;;
	--get) keep SBX_GETS "$2" ;;
	-u | --user) keep SBX_RUN "$1" "$2" && keep SBX_FILES "$1" "$2" ;;
	-c | --command) keep SBX_RUN "$1" "$2" && SBX_SCRIPT=yes ;;
	--timeout) keep SBX_RUN "$1" "$2" && SBX_TTL='--ttl 0' ;;
	-w | --workdir | -e | --env | --env-file | -o | --output) keep SBX_RUN "$1" "$2" ;;
	-p | --provider | --min-isolation | --name | --label | --cpus | --memory | --pids | --disk | --ttl | --fs-root)
		keep SBX_BOOT "$1" "$2"
		;;
	*) take_policy "$1" "$2" ;;
	esac
}

# copy put|get SRC[:DEST]... goes on after a failure. A host file whose name has a colon is no pair.
# shellcheck disable=SC2317 # called through eval
copy() {
	SBX_VERB=$1 SBX_FAILED=0
	shift
	for SBX_PAIR; do
		SBX_FROM=$SBX_PAIR SBX_TO=.
		if [ "$SBX_VERB" = get ] || [ ! -e "$SBX_PAIR" ]; then
			case $SBX_VERB:$SBX_PAIR in
			put:*:*) SBX_FROM=${SBX_PAIR%:*} SBX_TO=${SBX_PAIR##*:} ;;
			get:*:*) SBX_FROM=${SBX_PAIR%%:*} SBX_TO=${SBX_PAIR#*:} ;;
			esac
		fi
		eval "set -- $SBX_FILES"
		[ "$SBX_VERB" = put ] || eval "set -- $SBX_FILES $SBX_GETTING"
		"$SBX_BIN/sbx-fs" "$SBX_VERB" -s "$SBX_ID" "$@" -- "$SBX_FROM" "$SBX_TO" || SBX_FAILED=$?
	done
	return "$SBX_FAILED"
}

finish() {
	"$SBX_BIN/sbx-ctl" stop -s "$SBX_ID" >/dev/null || [ "$1" != 0 ] || exit 125
	exit "$1"
}

SBX_BOOT='' SBX_RUN='' SBX_FILES='' SBX_PUTS='' SBX_GETS='' SBX_SCRIPT='' SBX_TTL='' SBX_START=sbx-boot SBX_POOL=''
SBX_GETTING=--rescue SBX_IMAGE='' SBX_SOURCE='' SBX_TERMINAL='' SBX_FIRST=''
parse "$@"
shift "$SBX_USED"
if [ $# = 0 ] && [ -z "$SBX_SCRIPT" ]; then
	case $SBX_SOURCE:$SBX_IMAGE in
	: | :default | :host)
		[ -n "$SBX_TERMINAL" ] || usage 'give a command after --, or a script with -c'
		set -- /bin/sh
		;;
	*) keep SBX_RUN --entrypoint ;;
	esac
elif [ -z "$SBX_SOURCE$SBX_IMAGE$SBX_SCRIPT$SBX_DASHES" ]; then
	SBX_FIRST=$1
fi

# With --timeout, the default TTL must not cut the command short; a --ttl comes later and wins.
# A token from the environment is some other sandbox's.
unset SBX_TOKEN SBX_ENDPOINT
SBX_ID=$(eval "exec \"\$SBX_BIN\"/$SBX_START --owner $$ -o id $SBX_TTL $SBX_BOOT $SBX_POOL" </dev/null) || exit $(($? == 2 ? 2 : 125))
{ apply_policy && eval "copy put $SBX_PUTS"; } || finish $(($? == 2 ? 2 : 125))
eval "set -- -s \"\$SBX_ID\" $SBX_RUN -- \"\$@\""

# With nothing left to do afterwards, sbx-exec takes over this process, and with it the sandbox.
[ -n "$SBX_GETS$SBX_FIRST" ] || exec "$SBX_BIN/sbx-exec" --stop "$@"

# Only "wait" can be interrupted to pass a signal on.
{ true 9<&0; } 2>/dev/null || exec </dev/null
{ "$SBX_BIN/sbx-exec" "$@" <&9 9<&- & } 9<&0
SBX_CHILD=$!
for SBX_SIGNAL in INT QUIT TERM HUP USR1 USR2 ALRM; do
	# shellcheck disable=SC2064 # both values are meant to be fixed now
	trap "SBX_AGAIN=yes; kill -s $SBX_SIGNAL $SBX_CHILD 2>/dev/null" "$SBX_SIGNAL"
done
SBX_AGAIN=yes SBX_STATUS=''
while [ -n "$SBX_AGAIN" ]; do
	SBX_AGAIN=''
	wait "$SBX_CHILD"
	SBX_LATEST=$?
	# A second wait says 127 if the first had the status already.
	[ "$SBX_LATEST" = 127 ] && [ -n "$SBX_STATUS" ] || SBX_STATUS=$SBX_LATEST
done
trap - INT QUIT TERM HUP USR1 USR2 ALRM

[ "$SBX_STATUS" != 127 ] || [ -z "$SBX_FIRST" ] || hint_image "$SBX_FIRST"
eval "copy get $SBX_GETS" || [ "$SBX_STATUS" != 0 ] || SBX_STATUS=125
finish "$SBX_STATUS"
