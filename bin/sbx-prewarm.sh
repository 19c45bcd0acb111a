#!/bin/sh
# sbx-prewarm: keeps a pool full from cron. The snapshot's note stands for all that it was made from.
SBX_SELF=sbx-prewarm
. lib/shell/siblings.sh
. lib/shell/options.sh
. lib/shell/policy.sh

help() {
	cat <<'END'
usage: sbx-prewarm NAME -n COUNT [options] [--setup SCRIPT] [--input FILE]...
Bring a pool's snapshot up to date, fill the pool, and collect garbage. Prints nothing unless that fails.

      --setup SCRIPT   a file, or shell code, that prepares the snapshot prewarm.NAME
      --input FILE     a file or directory that it needs, copied to the working directory
      --setup-env NAME  give it this variable of yours, which is stored nowhere
  -u, --user NAME      run it as this user
      --timeout TIME   give up on it after this long (default 1h)
      --wait           if another run is setting up, wait for it
      --max-size SIZE  remove the least recently used snapshots until the rest fit
from sbx-boot:  -n -j -p -i -e --from --min-isolation --label --cpus --memory --pids --disk --ttl
                --env-file --inherit-env --fs-root
from sbx-egress, for the script alone:  --allow --deny --allow-private --policy --dns --resolve --upstream
END
}

flag() {
	case $1 in
	--inherit-env) keep SBX_BOOT "$1" ;;
	--wait) SBX_WAITS=yes ;;
	*) return 1 ;;
	esac
}

take() {
	case $1 in
	-n | --count) keep SBX_FILL "$1" "$2" && SBX_SIZE=$2 ;;
	-j | --jobs | --ttl) keep SBX_FILL "$1" "$2" ;;
	--min-isolation) keep SBX_FILL "$1" "$2" && keep SBX_BOOT "$1" "$2" ;;
	--from) keep SBX_BOOT "$1" "$2" && SBX_BASE=$2 ;;
	-e | --env) keep SBX_BOOT "$1" "$2" && case $2 in *=*) ;; *) keep SBX_PASSED "$2" ;; esac ;;
	--env-file)
		[ -f "$2" ] || usage "$1: \"$2\" is no regular file, and it is read more than once"
		keep SBX_BOOT "$1" "$2" && keep SBX_ENV_FILES "$2"
		;;
	-i | --image) keep SBX_BOOT "$1" "$2" && SBX_IMAGE=$2 ;;
	-p | --provider | --label | --cpus | --memory | --pids | --disk | --fs-root)
		keep SBX_BOOT "$1" "$2"
		;;
	--setup) SBX_SETUP=$2 SBX_PREPARES=yes ;;
	--setup-env) take_private "$2" ;;
	--input) keep SBX_INPUTS "$2" ;;
	-u | --user) SBX_USER=$2 ;;
	--timeout) SBX_TIMEOUT=$2 ;;
	--max-size) keep SBX_GC "$1" "$2" ;;
	*) take_policy "$1" "$2" ;;
	esac
}

# Only names pass, so these lists need no quoting. A message never shows what may be a value.
take_private() {
	case $1 in
	'' | [0-9]* | *[!A-Za-z0-9_]*) usage '--setup-env takes only the name of a variable, since ps would show a value' ;;
	SBX_* | HOME | PATH | USER | IFS | XDG_STATE_HOME | DOCKER_HOST) usage "--setup-env: sbx needs $1 itself" ;;
	esac
	SBX_PRIVATE="$SBX_PRIVATE $1"
}

# Takes the script's variables out of the environment, where --inherit-env and each keeper would find them.
hold_private() {
	eval "set -- $SBX_BOOT"
	for SBX_NAME in $SBX_PRIVATE; do
		SBX_BEFORE=
		for SBX_WORD; do
			case $SBX_BEFORE:${SBX_WORD%%=*} in
			"-e:$SBX_NAME" | "--env:$SBX_NAME") usage "-e would store $SBX_NAME, which --setup-env is to keep out" ;;
			--env-file:*)
				! tr '\r' '\n' <"$SBX_WORD" | LC_ALL=C grep -aqE "^[^[:graph:]]*$SBX_NAME(=|\$)" ||
					usage "--env-file would store $SBX_NAME, which --setup-env is to keep out"
				;;
			esac
			SBX_BEFORE=$SBX_WORD
		done
		eval "[ -z \"\${$SBX_NAME+set}\" ] || SBX_HELD=\"\$SBX_HELD $SBX_NAME\" SBX_VALUE_$SBX_NAME=\$$SBX_NAME"
		unset "$SBX_NAME"
	done
}

# privately COMMAND... runs it with those variables.
privately() (
	for SBX_NAME in $SBX_HELD; do eval "export $SBX_NAME=\"\$SBX_VALUE_$SBX_NAME\""; done
	exec "$@"
)

# each_held OPTION prints it for each of them.
each_held() {
	for SBX_NAME in $SBX_HELD; do echo "$1=$SBX_NAME"; done
}

# Copies the script's output, which cron may mail, with stars for each line of their values. The longest go
# first, as one may hold another. The last line is the status.
# shellcheck disable=SC2016 # for awk
mask_held() {
	[ -n "$SBX_HELD" ] || { cat && return; }
	LC_ALL=C privately awk -v names="$SBX_HELD" '
		function mask(text, secret,    done, at, stars) {
			stars = secret
			gsub(/./, "*", stars)
			for (done = ""; secret != "" && (at = index(text, secret)); text = substr(text, at + length(secret)))
				done = done substr(text, 1, at - 1) stars
			return done text
		}
		BEGIN {
			for (i = split(names, name); i > 0; i--) values = values "\n" ENVIRON[name[i]]
			count = split(values, secrets, /[\001-\010\012-\037\177]/)
			for (i = 1; i <= count; i++) if (length(secrets[i]) > longest) longest = length(secrets[i])
		}
		NR > 1 {
			for (size = longest; size > 0; size--)
				for (i = 1; i <= count; i++) if (length(secrets[i]) == size) line = mask(line, secrets[i])
			print line
		}
		{ line = $0 }
		END { printf "%s", line }'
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

# describe_variables FILE... prints each, and the host's values of the names that stand alone in it.
# shellcheck disable=SC2317 # called through eval
describe_variables() {
	for SBX_FILE; do
		cat -- "$SBX_FILE"
		tr '\r' '\n' <"$SBX_FILE" | grep -av '[=#]' | LC_ALL=C tr -cs '[:graph:]' '\0' | xargs -0r printenv -0 --
	done
}

stamp() {
	SBX_FOUND=$(eval "describe $SBX_INPUTS" && script | sha256sum) || return
	[ -z "$SBX_BASE" ] || SBX_FOUND=$SBX_FOUND$("$SBX_BIN/fc-snap" list -o version -- "$SBX_BASE") || return
	{
		printf '%s\n' "$SBX_FOUND" | LC_ALL=C sort
		printf '%s\0' "@VERSION@" "${SBX_PROVIDER-}" "$SBX_USER" ${SBX_PRIVATE:+"$SBX_PRIVATE"}
		for SBX_NAME in $SBX_HELD; do eval "echo $SBX_NAME \${SBX_VALUE_$SBX_NAME:+filled}"; done
		eval "printf '%s\\0' $SBX_BOOT"
		eval "describe_variables $SBX_ENV_FILES"
		[ -z "$SBX_PASSED" ] || eval "printenv -0 -- $SBX_PASSED"
	} | sha256sum | cut -c 1-64
}

# The image's version comes last. A built-in image has none before its first use, and an engine's has none here.
note() {
	printf %s "$SBX_STAMP"
	[ -n "$SBX_BASE" ] || "$SBX_BIN/sbx-image" list -o version -- "$SBX_IMAGE" 2>/dev/null || :
}

stored() {
	"$SBX_BIN/fc-snap" list -o "$1" "$SBX_SNAPSHOT" 2>/dev/null
}

# The script is run from a file, so that its "#!" line counts and it cannot read itself from stdin.
# shellcheck disable=SC2016,SC2046 # for the shell inside, and each_held prints words
run_setup() {
	if script | head -n 1 | grep -q "$(printf '\r')"; then
		complain "--setup has CR or CRLF line ends, which an interpreter takes for text: save it with LF"
		return
	fi
	eval "set -- $SBX_INPUTS"
	for SBX_FILE; do
		SBX_TO=.
		[ ! -L "$SBX_FILE" ] || SBX_TO=${SBX_FILE##*/} SBX_FILE=$(readlink -f -- "$SBX_FILE")
		"$SBX_BIN/sbx-fs" put -s "$SBX_ID" ${SBX_USER:+"--user=$SBX_USER"} -- "$SBX_FILE" "$SBX_TO" || return
	done
	SBX_SAID=$({
		script | privately "$SBX_BIN/sbx-exec" -s "$SBX_ID" ${SBX_USER:+"--user=$SBX_USER"} $(each_held --env) \
			--timeout "${SBX_TIMEOUT:-1h}" -c '
			cat >/tmp/sbx-setup && chmod +x /tmp/sbx-setup || exit
			/tmp/sbx-setup </dev/null
			set -- $?; rm -f /tmp/sbx-setup; exit "$1"' 2>&1
		printf '\n%s' $?
	} | LC_ALL=C tr -d '\000-\010\013-\037\177' | tail -c 32768 | mask_held | tail -c 4096)
	SBX_CODE=${SBX_SAID##*[!0-9]}
	SBX_HINT=
	for SBX_NAME in $SBX_PRIVATE; do
		case "$SBX_HELD " in *" $SBX_NAME "*) ;; *) SBX_HINT=" did not get $SBX_NAME, which is not set, and" ;; esac
	done
	[ "$SBX_CODE" != 127 ] || [ -f "$SBX_SETUP" ] || SBX_HINT=' names no file, so it ran as shell code, and'
	[ "$SBX_CODE" = 0 ] || complain "--setup$SBX_HINT ended with status $SBX_CODE, after:
${SBX_SAID%?"$SBX_CODE"}"
}

# quietly COMMAND... puts its stdout in SBX_OUT, as one line, and its stderr in SBX_SAID.
quietly() {
	SBX_SAID=$(
		{ SBX_OUT=$("$@"); } 2>&1
		printf '\n%s ' $?
		printf %s "$SBX_OUT" | tr '\n' ' '
	)
	SBX_OUT=${SBX_SAID##*"$SBX_NEWLINE"} SBX_SAID=${SBX_SAID%"$SBX_NEWLINE"*}
	SBX_CODE=${SBX_OUT%% *} SBX_OUT=${SBX_OUT#* }
	return "$SBX_CODE"
}

# Passes on the words and the status of what has just failed quietly.
speak_up() {
	printf %s "$SBX_SAID" >&2
	return "$SBX_CODE"
}

# The trial clone is a fork, and must start as the members will.
end_policy() {
	[ -z "$SBX_POLICY" ] || "$SBX_BIN/sbx-egress" off -s "$SBX_ID" >/dev/null
}

# Sets SBX_READY to the sandbox to save. A virtual machine's memory keeps what has passed through it, so its
# disk goes to a new one.
forget_held() {
	[ -n "$SBX_HELD" ] && [ -n "$("$SBX_BIN/sbx-ls" -o machine -- "$SBX_ID")" ] || return 0
	quietly "$SBX_BIN/fc-snap" afresh --owner $$ --ttl 0 -o id -- "$SBX_ID" || speak_up || return
	SBX_READY=$SBX_OUT
}

# A snapshot that cannot start, as when its on-claim hook fails, must not replace one that can.
try_clone() {
	if quietly "$SBX_BIN/sbx-fork" -s "$SBX_READY" --owner $$ -o id; then
		"$SBX_BIN/sbx-ctl" stop -s "$SBX_OUT" >/dev/null
	else
		speak_up
	fi
}

# The sandbox's name is the lock: whoever finds it taken leaves the work to the one who has it.
rebuild() {
	eval "set -- $SBX_BOOT"
	until quietly "$SBX_BIN/sbx-boot" --name "$SBX_SNAPSHOT" --owner $$ --ttl 0 -o id,error.code "$@"; do
		[ "$SBX_OUT" = ,exists ] || speak_up || return
		[ -n "$SBX_WAITS" ] || return 0
		sleep 0.2
	done
	SBX_ID=${SBX_OUT%,} SBX_READY=${SBX_OUT%,}
	[ "$SBX_NOTE" != "$SBX_STAMP" ] || SBX_NOTE=$(note)
	if [ "$(stored version)" = "$SBX_VERSION" ] || [ "$(stored note)" != "$SBX_NOTE" ]; then
		# shellcheck disable=SC2046 # each_held prints words
		apply_policy && run_setup && end_policy && forget_held && try_clone &&
			privately "$SBX_BIN/fc-snap" save -s "$SBX_READY" --note "$SBX_NOTE" $(each_held --without) \
				"$SBX_SNAPSHOT" >/dev/null
	fi
	set -- $?
	"$SBX_BIN/sbx-ctl" stop "$SBX_READY" "$SBX_ID" >/dev/null && return "$1"
}

# fill LIST leaves the code of each error in SBX_OUT.
fill() {
	eval "set -- $SBX_FILL $1"
	quietly "$SBX_BIN/sbx-pool" fill "$SBX_POOL" -o error.code "$@"
}

prepare_and_fill() {
	SBX_VERSION=$(stored version)
	keep SBX_SOURCE --from "$SBX_SNAPSHOT"
	if [ -n "$SBX_BASE" ] && quietly "$SBX_BIN/fc-snap" list -- "$SBX_BASE"; then keep SBX_SOURCE --keep "$SBX_BASE"; fi
	if ! SBX_STAMP=$(stamp); then
		SBX_STATUS=1
	elif SBX_NOTE=$(note) && [ "$(stored note)" != "$SBX_NOTE" ]; then
		rebuild || SBX_STATUS=$?
	else
		# A host that has changed, as by an upgrade of its VMM, can no longer restore the snapshot.
		fill "$SBX_SOURCE" && return
		case $SBX_OUT in *unsupported* | *corrupt*) rebuild || SBX_STATUS=$? ;; esac
	fi
	[ -z "$(stored version)" ] || fill "$SBX_SOURCE" || speak_up
}

SBX_PRIVATE='' SBX_HELD='' SBX_NEWLINE='
'
SBX_BOOT='' SBX_FILL='' SBX_GC='' SBX_INPUTS='' SBX_SOURCE='' SBX_BASE='' SBX_USER='' SBX_TIMEOUT=''
SBX_ENV_FILES='' SBX_SIZE='' SBX_PASSED='' SBX_WAITS='' SBX_PREPARES='' SBX_IMAGE=default SBX_STATUS=0
parse "$@"
shift "$SBX_USED"
[ $# -gt 0 ] || usage 'a NAME is missing'
SBX_POOL=$1 SBX_SNAPSHOT=prewarm.$1
shift
parse "$@"
shift "$SBX_USED"
[ $# = 0 ] || usage "unexpected argument \"$1\""
[ -n "$SBX_SIZE" ] || usage 'give the size of the pool with -n COUNT'
case $SBX_SIZE in *[!0-9]* | 0) usage "-n: \"$SBX_SIZE\" is no number above 0" ;; esac
[ -n "$SBX_PREPARES" ] || [ -z "$SBX_INPUTS$SBX_USER$SBX_TIMEOUT$SBX_POLICY$SBX_PRIVATE" ] ||
	usage '--input, --setup-env, --user, --timeout and a policy need --setup'
case $SBX_POOL in [!A-Za-z0-9]* | '') usage "\"$SBX_POOL\" is no name" ;; esac
[ -z "$SBX_PREPARES" ] || [ ${#SBX_POOL} -le 55 ] || usage 'with --setup, a NAME has at most 55 characters'

hold_private
unset SBX_TOKEN SBX_ENDPOINT
exec </dev/null
if [ -n "$SBX_PREPARES" ]; then prepare_and_fill; else fill "$SBX_BOOT" || speak_up; fi || SBX_STATUS=$?
# After a failure there may be no pool to keep the base from eviction.
[ "$SBX_STATUS" = 0 ] || [ -z "$SBX_BASE" ] || SBX_GC=
eval "set -- $SBX_GC"
"$SBX_BIN/sbx-ctl" gc "$@" >/dev/null || SBX_STATUS=$?
exit "$SBX_STATUS"
