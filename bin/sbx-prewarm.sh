#!/bin/sh
# sbx-prewarm: keeps a pool full from cron. The snapshot's note is a hash of all that it was made from.
SBX_SELF=sbx-prewarm
. lib/shell/siblings.sh
. lib/shell/options.sh

help() {
	cat <<'END'
usage: sbx-prewarm NAME -n COUNT [options] [--setup SCRIPT] [--input FILE]...
Bring a pool's snapshot up to date, fill the pool, and collect garbage. Prints nothing unless that fails.

      --setup SCRIPT   a file, or shell code, that prepares the snapshot prewarm.NAME
      --input FILE     a file or directory that it needs, copied to the working directory
  -u, --user NAME      run it as this user
      --timeout TIME   give up on it after this long (default 1h)
      --max-size SIZE  remove the least recently used snapshots until the rest fit
from sbx-boot:  -n -j -p -i -e --from --min-isolation --label --cpus --memory --pids --disk --ttl
                --inherit-env --fs-root
END
}

flag() {
	[ "$1" = --inherit-env ] && keep SBX_BOOT "$1"
}

take() {
	case $1 in
	-n | --count) keep SBX_FILL "$1" "$2" && SBX_SIZED=yes ;;
	-j | --jobs | --ttl) keep SBX_FILL "$1" "$2" ;;
	--min-isolation) keep SBX_FILL "$1" "$2" && keep SBX_BOOT "$1" "$2" ;;
	--from) keep SBX_BOOT "$1" "$2" && SBX_BASE=$2 ;;
	-p | --provider | -i | --image | -e | --env | --label | --cpus | --memory | --pids | --disk | --fs-root)
		keep SBX_BOOT "$1" "$2"
		;;
	--setup) SBX_SETUP=$2 SBX_PREPARES=yes ;;
	--input) keep SBX_INPUTS "$2" ;;
	-u | --user) SBX_USER=$2 ;;
	--timeout) SBX_TIMEOUT=$2 ;;
	--max-size) keep SBX_GC "$1" "$2" ;;
	*) return 1 ;;
	esac
}

complain() {
	printf '%s: %s: %s\n' "$SBX_SELF" "$SBX_POOL" "$1" >&2
	return 1
}

script() {
	if [ -f "$SBX_SETUP" ]; then cat -- "$SBX_SETUP"; else printf '%s\n' "$SBX_SETUP"; fi
}

# describe FILE... prints names, link targets, permissions and contents, but no times.
# shellcheck disable=SC2317 # called through eval
describe() {
	for SBX_FILE; do
		case $SBX_FILE in /*) ;; *) SBX_FILE=./$SBX_FILE ;; esac
		find -H "$SBX_FILE" -printf '%p %y %m %l\n' -type f -exec sha256sum {} + || return
	done
}

stamp() {
	SBX_FOUND=$(eval "describe $SBX_INPUTS" && script | sha256sum) || return
	[ -z "$SBX_BASE" ] || SBX_FOUND=$SBX_FOUND$("$SBX_BIN/fc-snap" list -o version -- "$SBX_BASE") || return
	{
		printf '%s\n' "$SBX_FOUND" | LC_ALL=C sort
		printf '%s\0' "@VERSION@" "${SBX_PROVIDER-}" "$SBX_USER"
		eval "printf '%s\\0' $SBX_BOOT"
	} | sha256sum | cut -c 1-64
}

stored() {
	"$SBX_BIN/fc-snap" list -o "$1" "$SBX_SNAPSHOT" 2>/dev/null
}

# The script is run from a file, so that its "#!" line counts and it cannot read itself from stdin.
# shellcheck disable=SC2016 # for the shell inside
run_setup() {
	eval "set -- $SBX_INPUTS"
	for SBX_FILE; do
		SBX_TO=.
		[ ! -L "$SBX_FILE" ] || SBX_TO=${SBX_FILE##*/} SBX_FILE=$(readlink -f -- "$SBX_FILE")
		"$SBX_BIN/sbx-fs" put -s "$SBX_ID" -u "${SBX_USER:-user}" -- "$SBX_FILE" "$SBX_TO" || return
	done
	SBX_SAID=$({
		script | "$SBX_BIN/sbx-exec" -s "$SBX_ID" -u "${SBX_USER:-user}" --timeout "${SBX_TIMEOUT:-1h}" -c '
			cat >/tmp/sbx-setup && chmod +x /tmp/sbx-setup || exit
			/tmp/sbx-setup </dev/null
			set -- $?; rm -f /tmp/sbx-setup; exit "$1"' 2>&1
		printf '\n%s' $?
	} | tail -c 4096 | LC_ALL=C tr -d '\000-\010\013-\037\177')
	SBX_CODE=${SBX_SAID##*[!0-9]}
	[ "$SBX_CODE" = 0 ] || complain "--setup ended with status $SBX_CODE, after:
${SBX_SAID%?"$SBX_CODE"}"
}

# The sandbox's name is the lock: whoever finds it taken leaves the work to the one who has it.
rebuild() {
	eval "set -- $SBX_BOOT"
	SBX_SAID=$("$SBX_BIN/sbx-boot" --name "$SBX_SNAPSHOT" --owner $$ --ttl 0 -o id,error.code "$@" 2>&1)
	case $?:$SBX_SAID in
	0:*) SBX_ID=${SBX_SAID%,} ;;
	1:*,exists | 1:,exists*) return 0 ;;
	*) printf '%s\n' "$SBX_SAID" | grep -v '^,' >&2 && return 1 ;;
	esac
	[ "$(stored version)" != "$SBX_VERSION" ] ||
		{ run_setup && "$SBX_BIN/fc-snap" save -s "$SBX_ID" --note "$SBX_STAMP" "$SBX_SNAPSHOT" >/dev/null; }
	set -- $?
	"$SBX_BIN/sbx-ctl" stop -s "$SBX_ID" >/dev/null && return "$1"
}

# fill LIST prints the code of each error.
fill() {
	eval "set -- $SBX_FILL $1"
	"$SBX_BIN/sbx-pool" fill "$SBX_POOL" -o error.code "$@"
}

prepare_and_fill() {
	SBX_VERSION=$(stored version)
	if ! SBX_STAMP=$(stamp); then
		SBX_STATUS=1
	elif [ "$(stored note)" != "$SBX_STAMP" ]; then
		rebuild || SBX_STATUS=1
	else
		# A host that has changed, as by an upgrade of its VMM, can no longer restore the snapshot.
		SBX_SAID=$(fill "--from $SBX_QUOTED" 2>/dev/null) && return
		case $SBX_SAID in *unsupported* | *corrupt*) rebuild || SBX_STATUS=1 ;; esac
	fi
	[ -z "$(stored version)" ] || fill "--from $SBX_QUOTED" >/dev/null
}

SBX_BOOT='' SBX_FILL='' SBX_GC='' SBX_INPUTS='' SBX_QUOTED='' SBX_BASE='' SBX_USER='' SBX_TIMEOUT=''
SBX_SIZED='' SBX_PREPARES='' SBX_STATUS=0
parse "$@"
shift "$SBX_USED"
[ $# -gt 0 ] || usage 'a NAME is missing'
SBX_POOL=$1 SBX_SNAPSHOT=prewarm.$1
shift
parse "$@"
shift "$SBX_USED"
[ $# = 0 ] || usage "unexpected argument \"$1\""
[ -n "$SBX_SIZED" ] || usage 'give the size of the pool with -n COUNT'
[ -n "$SBX_PREPARES" ] || [ -z "$SBX_INPUTS$SBX_USER$SBX_TIMEOUT" ] || usage '--input, --user and --timeout need --setup'
case $SBX_POOL in [!A-Za-z0-9]* | '') usage "\"$SBX_POOL\" is no name" ;; esac

unset SBX_TOKEN SBX_ENDPOINT
exec </dev/null
keep SBX_QUOTED "$SBX_SNAPSHOT"
if [ -n "$SBX_PREPARES" ]; then prepare_and_fill; else fill "$SBX_BOOT" >/dev/null; fi || SBX_STATUS=$?
eval "set -- $SBX_GC"
"$SBX_BIN/sbx-ctl" gc "$@" >/dev/null || SBX_STATUS=$?
exit "$SBX_STATUS"
