#!/bin/sh
# sbx-work: runs a command on a checkout in a sandbox, and then lets its changes be reviewed and applied.
SBX_SELF=sbx-work
. lib/shell/siblings.sh
. lib/shell/options.sh
. lib/shell/checkout.sh
. lib/shell/commits.sh
. lib/shell/filters.sh
. lib/shell/smudge.sh
. lib/shell/round.sh
. lib/shell/review.sh
. lib/shell/outcome.sh

help() {
	cat <<'END'
usage: sbx-work [-C DIR] [--apply | --patch FILE] [options of sbx-run] [-c SCRIPT | -- COMMAND...]
       sbx-work --resume ROUND [--apply | --patch FILE | --discard]
       sbx-work --list
Run a command on your checkout in a sandbox, and review what it changed. The status is the command's.
A terminal is asked what to do, and with no command gets a shell. Elsewhere a patch is kept and named.

  -C, --directory DIR  work on the checkout there
      --apply          if the command succeeds, make its changes here, and its commits a branch
      --patch FILE     write the changes there; - is stdout
      --branch NAME    make commits from inside the branch NAME
      --hide PATTERN   keep matching paths out, besides what git ignores
      --no-git         give the sandbox the files, and no history
      --resume ROUND   review work that was kept
      --discard        with --resume: remove it
      --exclude PATTERN  with --resume: do without changes that cannot be fetched
      --list           list the work that is kept
END
}

flag() {
	case $1 in
	--apply) choose apply ;;
	--discard) choose discard ;;
	--list) SBX_LISTS=yes ;;
	--no-git) SBX_NO_GIT=yes ;;
	--no-policy) SBX_BOOT_FLAGS=$1 ;;
	-t | --tty | --entrypoint | --inherit-env | --no-stdin | --json | --stream) SBX_EXEC_FLAGS="$SBX_EXEC_FLAGS $1" ;;
	--with-git | --force) SBX_GET_FLAGS="$SBX_GET_FLAGS $1" ;;
	--rm | --init | --interactive | --keep-files) ;;
	*) return 1 ;;
	esac
}

take() {
	case $SBX_WORD in -it | -ti) flag -t && return ;; esac
	case $1 in --hide | --exclude | --put | --get) case $2 in *"$SBX_NEWLINE"*) usage "$1 takes no newline" ;; esac ;; esac
	case $1 in
	-C | --directory) SBX_DIR=$2 ;;
	--patch) choose patch && SBX_PATCH=$2 ;;
	--branch) SBX_BRANCH=$2 ;;
	--resume) SBX_NAME=$2 ;;
	--hide) SBX_HIDDEN=$SBX_HIDDEN$2$SBX_NEWLINE SBX_EXCLUDES=$SBX_EXCLUDES--exclude=$2$SBX_NEWLINE && return 1 ;;
	--exclude) SBX_UNWANTED=$SBX_UNWANTED--exclude=$2$SBX_NEWLINE ;;
	--put) SBX_PUTS=$SBX_PUTS$2$SBX_NEWLINE ;;
	--get) SBX_GETS=$SBX_GETS$2$SBX_NEWLINE ;;
	-c | --command) SBX_SCRIPT=$2 ;;
	-u | --user) SBX_USER=$2 ;;
	-w | --workdir) SBX_WORKDIR=$2 ;;
	-o | --output) SBX_FIELDS=$2 ;;
	-m) SBX_MEMORY=$2 ;;
	--timeout | --ttl) limit_time "$1" "$2" ;;
	--net | --network) [ "$2" = none ] || usage "there is no $1: --allow HOST lets the sandbox reach a host" ;;
	--pool) usage "--pool cannot be given here, as a pool's sandboxes have started without your checkout" ;;
	-n | --count | -j | --jobs | --owner | --fs-root | --check | --print-spec) usage "$1 cannot be given here" ;;
	*) return 1 ;;
	esac
}

# The command's words stay at the end of the others.
operand() {
	SBX_WORDS=$((SBX_WORDS + 1)) SBX_ENDED=yes
	return 1
}

choose() {
	[ "${SBX_CHOICE:-$1}" = "$1" ] || usage "--$SBX_CHOICE and --$1 exclude each other"
	SBX_CHOICE=$1
}

# A TTL would take the work with it, so it too limits only the command. The shorter time counts.
limit_time() {
	[ -n "$2" ] || return 0
	SBX_MS=$("$SBX_BIN/sbx-boot" --print-spec -o ttl_ms --ttl "$2" 2>/dev/null) || usage "$1: \"$2\" is no time"
	[ "${SBX_LIMIT:-0}" != 0 ] && { [ "$SBX_MS" = 0 ] || [ "$SBX_LIMIT" -lt "$SBX_MS" ]; } || SBX_LIMIT=$SBX_MS
}

# The terminal may have gone.
say() {
	printf '%s: %s\n' "$SBX_SELF" "$1" >&2 || :
}

give_up() {
	say "$1"
	exit 125
}

# sbx's own failure shows only if the command had none.
failed() {
	[ "$SBX_STATUS" != 0 ] || SBX_STATUS=${1:-125}
}

# select_words boot|exec WORD... sorts the words that were passed on, and runs that tool with its own.
# shellcheck disable=SC2086 # the flags are words, and each line of SBX_MOUNTS is one
select_words() {
	SBX_TOOL=$1 SBX_FOR=boot SBX_OPEN=''
	shift
	SBX_LEFT=$#
	for SBX_WORD; do
		shift
		SBX_LEFT=$((SBX_LEFT - 1))
		if [ "$SBX_LEFT" -lt "$SBX_WORDS" ]; then
			[ "$SBX_TOOL" = boot ] || [ "$SBX_LEFT" != $((SBX_WORDS - 1)) ] || set -- "$@" --
			SBX_FOR='exec'
		else
			case $SBX_OPEN$SBX_WORD in
			-e | --env | --env-file) SBX_FOR='exec' SBX_OPEN=yes ;;
			-e* | --env=* | --env-file=*) SBX_FOR='exec' ;;
			-*) SBX_FOR=boot ;;
			*) SBX_OPEN='' ;;
			esac
		fi
		[ "$SBX_FOR" != "$SBX_TOOL" ] || set -- "$@" "$SBX_WORD"
	done
	[ "$SBX_TOOL" = boot ] || exec "$SBX_BIN/sbx-exec" -s "$SBX_ID" -w "$SBX_WORKDIR" --timeout "${SBX_LIMIT}ms" $SBX_EXEC_FLAGS \
		${SBX_USER:+"--user=$SBX_USER"} ${SBX_FIELDS:+"--output=$SBX_FIELDS"} ${SBX_SCRIPT+"--command=$SBX_SCRIPT"} "$@"
	set -f
	IFS=$SBX_NEWLINE
	exec "$SBX_BIN/sbx-boot" "--label=sbx-work=$SBX_NAME" ${SBX_MEMORY:+"--memory=$SBX_MEMORY"} "$@" $SBX_BOOT_FLAGS \
		"--mount=$SBX_TOP:/workspace:gitignore" $SBX_MOUNTS --hide .git -n 1 --ttl 0 --keep-files -o id
}

# A path inside, where a relative one starts at the caller's place.
inside() {
	case $1 in /*) printf %s "$1" ;; *) printf %s "/workspace/$SBX_BELOW$1" ;; esac
}

files() {
	SBX_VERB=$1
	shift
	"$SBX_BIN/sbx-fs" "$SBX_VERB" -s "$SBX_ID" ${SBX_USER:+"--user=$SBX_USER"} "$@" </dev/null 7>&-
}

# It belongs to the image's account, as the checkout does.
put_git_dir() {
	[ ! -d "$SBX_ROUND/in/$1" ] ||
		"$SBX_BIN/sbx-fs" put -s "$SBX_ID" --no-baseline -- "$SBX_ROUND/in/$1" "/workspace/$2.git" </dev/null 7>&-
}

# each_line TEXT FUNCTION fails if any call does.
each_line() {
	[ -n "$1" ] || return 0
	printf %s "$1" | {
		SBX_WORST=0
		while IFS= read -r SBX_LINE; do "$2" "$SBX_LINE" || SBX_WORST=1; done
		return "$SBX_WORST"
	}
}

# shellcheck disable=SC2086 # each line is a word
put_pair() (
	if [ -e "$1" ] || [ "${1%:*}" = "$1" ]; then set -- "$1" .; else set -- "${1%:*}" "${1##*:}"; fi
	set -f
	IFS=$SBX_NEWLINE
	files put --no-baseline $SBX_EXCLUDES -- "$1" "$(inside "$2")"
)

# What is put is the command's input, and becomes a change only if the command changes it.
put_all() {
	[ -z "$SBX_PUTS" ] || { each_line "$SBX_PUTS" put_pair &&
		"$SBX_BIN/sbx-fs" diff -s "$SBX_ID" --max-size 0 --save "$SBX_ROUND/in/put" /workspace </dev/null >/dev/null 7>&-; }
}

# shellcheck disable=SC2086 # words
get_pair() {
	if [ "${1%%:*}" = "$1" ]; then set -- "$1" .; else set -- "${1%%:*}" "${1#*:}"; fi
	files get --rescue $SBX_GET_FLAGS -- "$(inside "$1")" "$2"
}

# The checkout belongs to the image's account, so git would refuse any other.
trust_checkout() {
	[ -z "$SBX_USER" ] || "$SBX_BIN/sbx-exec" -s "$SBX_ID" -n -u root -w / -- git config --system --add safe.directory '*' >/dev/null 2>&1 || :
}

# caught NAME NUMBER passes a signal on. A command that outstays it is killed.
caught() {
	SBX_CAUGHT=yes SBX_SIGNAL=$2
	[ -n "$SBX_COMMAND" ] || return 0
	kill "-$1" "$SBX_COMMAND" 2>/dev/null
	[ -z "$SBX_TIMER" ] || return 0
	(trap '' HUP TERM && exec 5<&- 7>&- && sleep 5 && kill -9 "$SBX_COMMAND") >/dev/null 2>&1 &
	SBX_TIMER=$!
}

# In the background, since a shell takes no signal while it waits for any other command.
run_command() {
	[ ! -t 0 ] || SBX_MODES=$(stty -g)
	echo running >&7
	# Output in front of a patch would garble it, or pass for a part of it that no review has shown.
	if [ "$SBX_PATCH" = - ]; then SBX_OUT=2; else SBX_OUT=1; fi
	{ select_words exec "$@" <&6 >&"$SBX_OUT" 5<&- 6<&- 7>&- & } 6<&0
	SBX_COMMAND=$!
	[ -z "$SBX_SIGNAL" ] || caught TERM "$SBX_SIGNAL"
	await "$SBX_COMMAND" 2>/dev/null
	SBX_STATUS=$SBX_CODE SBX_COMMAND=''
	[ -n "$SBX_TIMER" ] || return 0
	kill -9 "$SBX_TIMER" 2>/dev/null
	[ -z "${SBX_MODES-}" ] || stty "$SBX_MODES" 2>/dev/null
	[ "$SBX_STATUS" != 0 ] && [ "$SBX_STATUS" != 137 ] || SBX_STATUS=$((128 + SBX_SIGNAL))
}

name_denials() {
	"$SBX_BIN/sbx-log" -o event,destination,reason -- "$SBX_ID" 2>/dev/null </dev/null |
		sed -n "s/^denied,\\(.*\\),\\(.*\\)/$SBX_SELF: the policy denied \\1 (\\2)/p" | head -n 5 | harmless >&2
}

begin_round() {
	find_checkout
	(umask 077 && mkdir -p "$SBX_ROUNDS") && SBX_ROUND=$(mktemp -d "$SBX_ROUNDS/XXXXXX") && mkdir "$SBX_ROUND/in" || exit 125
	SBX_NAME=${SBX_ROUND##*/}
	printf '%s\n' "$SBX_TOP" "$SBX_USER" >"$SBX_ROUND/about"
	echo >"$SBX_ROUND/repositories"
	start_collector
	[ -z "$SBX_ROOT" ] || hide_git_dir || exit 125
	[ -z "$SBX_ROOT" ] || [ -n "$SBX_NO_GIT" ] || { { [ -z "$SBX_HIDDEN" ] || prepare_hiding; } && each_repository prepare_repository; } ||
		give_up "cannot prepare a repository for the sandbox; --no-git does without"
}

run_round() {
	if [ -t 0 ] && [ -t 1 ]; then
		case "$SBX_EXEC_FLAGS ${SBX_FIELDS:+--json}" in *--json* | *--no-stdin*) ;; *) flag -t ;; esac
		SBX_LIMIT=${SBX_LIMIT:-0}
	fi
	case $SBX_WORDS:${SBX_SCRIPT+given}:$SBX_EXEC_FLAGS in
	0::*--entrypoint*) ;;
	0::*' -t'* | 0::*--tty*) SBX_SCRIPT='! command -v bash >/dev/null || exec bash; exec sh' ;;
	0::*) usage 'give a command after --, or a script with -c' ;;
	esac
	SBX_LIMIT=${SBX_LIMIT:-3600000}
	begin_round
	SBX_WORKDIR=$(inside "$SBX_WORKDIR")
	(select_words boot "$@") </dev/null >"$SBX_ROUND/sandbox" || exit $((SBX_SIGNAL + 0 ? 128 + SBX_SIGNAL : $? == 2 ? 2 : 125))
	read_round && each_repository put_git_dir && trust_checkout && put_all && ask_reprieve || exit 125
	[ -z "$SBX_SIGNAL" ] || exit $((128 + SBX_SIGNAL))
	run_command "$@"
	SBX_SUCCEEDED=$((SBX_STATUS == 0))
	tidy_terminal
	[ "$SBX_STATUS" = 0 ] || name_denials
	[ "$SBX_STATUS" = 0 ] || [ -z "$SBX_GETS" ] || wake
	each_line "$SBX_GETS" get_pair || failed
	end_collector
	[ ! -e "$SBX_ROUND/as-of" ] || { SBX_SUCCEEDED=0 && failed; }
	[ ! -s "$SBX_ROUND/log" ] || cat "$SBX_ROUND/log" >&2
}

can_write() {
	[ -n "$1" ] && [ ! -d "$1" ] && { [ -w "$1" ] || [ -w "$(dirname -- "$1")" ]; }
}

main() {
	find_rounds
	[ -z "$SBX_LISTS" ] || { list_rounds | sort -k 2 && exit; }
	case $SBX_CHOICE:$SBX_PATCH in
	patch:-) ;;
	patch:*) can_write "$SBX_PATCH" || usage "--patch: cannot write \"$SBX_PATCH\"" ;;
	esac
	[ -z "$SBX_BRANCH" ] || host_git / check-ref-format --branch "$SBX_BRANCH" >/dev/null 2>&1 || usage "\"$SBX_BRANCH\" is no name for a branch"
	trap 'caught HUP 1' HUP
	trap 'caught INT 2' INT
	trap 'caught QUIT 3' QUIT
	trap 'caught TERM 15' TERM
	trap : PIPE
	if [ -n "${SBX_NAME+set}" ]; then
		[ "$#${SBX_SCRIPT+set}$SBX_DIR" = 0 ] || usage '--resume runs no command, and knows its directory'
		resume_round
	else
		[ "$SBX_CHOICE" != discard ] || usage '--discard needs --resume'
		[ -z "$SBX_UNWANTED" ] || usage '--exclude needs --resume; --hide keeps paths out of the sandbox'
		run_round "$@"
	fi
	review
	conclude
	[ -z "$SBX_SIGNAL" ] || failed $((128 + SBX_SIGNAL))
	exit "$SBX_STATUS"
}

SBX_UNWANTED='' SBX_DIR='' SBX_CHOICE='' SBX_PATCH='' SBX_BRANCH='' SBX_HIDDEN='' SBX_PUTS='' SBX_GETS='' SBX_USER=''
SBX_WORKDIR='' SBX_FIELDS='' SBX_EXCLUDES='' SBX_MEMORY='' SBX_LIMIT='' SBX_LISTS='' SBX_NO_GIT='' SBX_BOOT_FLAGS=''
SBX_EXEC_FLAGS='' SBX_GET_FLAGS='' SBX_MOUNTS='' SBX_SIGNAL=''
SBX_COMMAND='' SBX_TIMER='' SBX_DELIVERED='' SBX_QUARANTINE='' SBX_INDEX='' SBX_REFUSED='' SBX_FILES=some SBX_SHARED=0 SBX_WORDS=0 SBX_STATUS=0 SBX_MOST=25 SBX_NEWLINE='
'
unset SBX_NAME SBX_SCRIPT SBX_MODES SBX_TOKEN SBX_ENDPOINT
if [ "${1-}" = --collect ]; then SBX_ROUND=$2 && be_collector; else parse "$@"; fi
