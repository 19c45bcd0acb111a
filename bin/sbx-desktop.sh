#!/bin/sh
# sbx-desktop: a screen in a sandbox. sbx-exec runs the X programs there, and sbx-token signs the link.
SBX_SELF=sbx-desktop
. lib/shell/siblings.sh
. lib/shell/options.sh

help() {
	cat <<'END'
usage: sbx-desktop [-s ID] [--view-only] [--ttl TIME] [--url ORIGIN] [link]
       sbx-desktop [-s ID] start | screenshot FILE | run [--] COMMAND...
       sbx-desktop [-s ID] move X Y | click X Y [left|middle|right|double] | drag X Y X Y
       sbx-desktop [-s ID] scroll X Y up|down|left|right [STEPS] | type TEXT | press KEY...
Start a screen with the browser on it in each sandbox on stdin, and print a link that sbx-serve shows it at.

      --view-only       whoever has the link can only look
      --ttl TIME        until the link expires (default 1h)
      --url ORIGIN      where the gateway is, if not where it says
      --size WxH        of a new screen (default 1280x800)
      --no-browser      start only the screen
      --timeout TIME    for each stage (default 2m)
  -s, --sandbox ID      work on this sandbox and read no records
  -o, --output FIELDS   print one field as plain bytes, or several as CSV
END
}

flag() {
	case $1 in
	--view-only) SBX_VIEW_ONLY=yes ;;
	--no-browser) SBX_BROWSER='' ;;
	*) return 1 ;;
	esac
}

take() {
	case $1 in
	-s | --sandbox) SBX_ID=$2 ;;
	-o | --output) SBX_OUTPUT=$2 ;;
	--ttl) SBX_TTL=$2 ;;
	--url) SBX_URL=$2 ;;
	--size) SBX_SIZE=$2 ;;
	--timeout) SBX_TIMEOUT=$2 ;;
	*) return 1 ;;
	esac
}

# The words after the verb are its arguments. Those after the command of "run" are that command's.
operand() {
	[ -n "$SBX_VERB" ] || { SBX_VERB=$1 && return; }
	[ "$SBX_VERB" != run ] || SBX_ENDED=yes
	return 1
}

# As in any tool, records pass on as failed after a usage error, so that a later "sbx-ctl stop" still cleans up.
fail_input() {
	[ -n "$SBX_DIRECT" ] || [ ! -p /dev/stdin ] || "$SBX_BIN/sbx-ctl" fail invalid "$SBX_SELF: $1"
	exit 2
}

usage() {
	printf '%s: %s (see %s --help)\n' "$SBX_SELF" "$1" "$SBX_SELF" >&2
	fail_input "$1"
}

numbers() {
	for SBX_WORD; do
		case $SBX_WORD in '' | *[!0-9]* | ??????*) usage "\"$SBX_WORD\" is not a number from 0 to 99999" ;; esac
	done
}

# stage TOOL ARGUMENT... The last stage prints the result, and the others whole records.
stage() {
	SBX_TOOL=$1
	shift
	"$SBX_BIN/$SBX_TOOL" ${SBX_LAST:+${SBX_OUTPUT:+-o "$SBX_OUTPUT"}} "$@"
}

early() { SBX_LAST='' "$@"; }

# inside SCRIPT ARGUMENT... SBX_HOW holds an option for sbx-exec.
inside() {
	SBX_SCRIPT=$1
	shift
	stage sbx-exec ${SBX_HOW:+"$SBX_HOW"} --stream --timeout "$SBX_TIMEOUT" -e DISPLAY=:1 -- sh -c "$SBX_SCRIPT" sbx-desktop "$@"
}

on_screen() {
	SBX_SCRIPT=$1
	shift
	inside "flock -n /tmp/.sbx-desktop.lock true 2>/dev/null
		[ \$? = 1 ] || { echo 'sbx-desktop: the sandbox has no desktop: run sbx-desktop start' >&2; exit 69; }
		$SBX_SCRIPT" "$@"
}

screen() {
	inside "$(
		cat <<'END'
. lib/desktop/start.sh
END
	)" "$SBX_SIZE"
}

start() {
	if [ -n "$SBX_BROWSER" ]; then early screen | stage sbx-browser --timeout "$SBX_TIMEOUT" start; else screen; fi
}

sign() {
	stage sbx-token link ${SBX_VIEW_ONLY+--view-only} ${SBX_TTL+"--ttl=$SBX_TTL"} ${SBX_URL+"--url=$SBX_URL"} "$@"
}

write() {
	on_screen "$(
		cat <<'END'
. lib/desktop/type.sh
END
	)" "$1"
}

# at_point SCRIPT X Y ... X would move a point beyond the screen to its edge, where a click closes a window.
# shellcheck disable=SC2016 # for the shell inside
at_point() {
	SBX_SCRIPT=$1
	shift
	on_screen 'size=$(xdotool getdisplaygeometry) || exit
		[ "$1" -lt "${size% *}" ] && [ "$2" -lt "${size#* }" ] ||
			{ echo "sbx-desktop: $1 $2 is outside the screen of ${size% *}x${size#* }" >&2; exit 1; }
		'"$SBX_SCRIPT" "$@"
}

# xdotool has X's names for keys, takes a further word for its next command, and only warns of an unknown key.
# shellcheck disable=SC2016 # for the shell inside
press() {
	on_screen 'for key; do
		key=$(printf %s "$key" | sed -E "s/Enter$/Return/; s/Arrow//; s/(^|\+)Space$/\1space/
			s/Backspace$/BackSpace/; s/Page(Up|Down)$/Page_\1/")
		said=$(xdotool key -- "$key" 2>&1) && [ -z "$said" ] || { printf "sbx-desktop: %s is no key\n" "$key" >&2; exit 1; }
	done' "$@"
}

# shellcheck disable=SC2016 # for the shell inside
act() {
	case $SBX_VERB in
	link) early start | sign ;;
	start) start ;;
	screenshot) SBX_HOW=--save=$1 on_screen 'f=$(mktemp --suffix .png) && scrot -zpo "$f" && cat "$f"; s=$?; rm -f "$f"; exit $s' ;;
	run) on_screen 'command -v "$1" >/dev/null || { printf "sbx-desktop: %s: not found\n" "$1" >&2; exit 127; }
		setsid "$@" </dev/null >>/tmp/.sbx-desktop.log 2>&1 &' "$@" ;;
	move) at_point 'xdotool mousemove "$1" "$2"' "$@" ;;
	click | scroll) at_point 'xdotool mousemove "$1" "$2" click --repeat "$4" --delay 40 "$3"' "$1" "$2" "$SBX_BUTTON" "$SBX_TIMES" ;;
	drag) at_point 'xdotool mousemove "$1" "$2" mousedown 1 sleep 0.05 mousemove $((($1 + $3) / 2)) $((($2 + $4) / 2)) \
		sleep 0.05 mousemove "$3" "$4" sleep 0.05 mouseup 1' "$@" ;;
	type) write "$1" ;;
	press) press "$@" ;;
	esac
}

check() {
	[ -z "$SBX_OTHER" ] || usage "unknown option $SBX_OTHER"
	case $SBX_VERB:$# in
	link:0 | start:0 | screenshot:1 | type:1 | run:[1-9]* | press:[1-9]*) ;;
	move:2 | drag:4) numbers "$@" ;;
	click:[23] | scroll:[34])
		numbers "$1" "$2" "${4-1}"
		case $SBX_VERB:${3-left} in
		click:left) SBX_BUTTON=1 ;;
		click:middle) SBX_BUTTON=2 ;;
		click:right) SBX_BUTTON=3 ;;
		click:double) SBX_BUTTON=1 SBX_TIMES=2 ;;
		scroll:up) SBX_BUTTON=4 ;;
		scroll:down) SBX_BUTTON=5 ;;
		scroll:left) SBX_BUTTON=6 ;;
		scroll:right) SBX_BUTTON=7 ;;
		*) usage "$SBX_VERB takes no \"$3\"" ;;
		esac
		[ "$SBX_VERB" = click ] || SBX_TIMES=${4-3}
		;;
	link:* | start:* | screenshot:* | type:* | run:* | press:* | move:* | drag:* | click:* | scroll:*)
		usage "$SBX_VERB does not take $# arguments"
		;;
	*) usage "\"$SBX_VERB\" is not a verb" ;;
	esac
	numbers "${SBX_SIZE%%x*}" "${SBX_SIZE#*x}"
	case $SBX_SIZE in *x*) ;; *) usage '--size is WIDTHxHEIGHT' ;; esac
	[ "$SBX_VERB" = link ] || [ -z "${SBX_VIEW_ONLY+set}${SBX_TTL+set}${SBX_URL+set}" ] ||
		usage "$SBX_VERB takes no --view-only, --ttl or --url"
	[ -n "$SBX_DIRECT" ] || [ ! -t 0 ] || usage 'name a sandbox with -s, or pipe records in'
	# Given no record, the tools only judge their options, so nothing has been started if one is wrong.
	{ sign --if-any && stage sbx-exec --if-any --timeout "$SBX_TIMEOUT"; } </dev/null || fail_input 'usage error'
}

main() {
	SBX_VERB=${SBX_VERB:-link} SBX_DIRECT=${SBX_ID+yes}
	check "$@"
	if [ -z "$SBX_DIRECT" ]; then
		act "$@"
	elif [ "$SBX_VERB" = link ] || [ -n "$SBX_OUTPUT" ]; then
		SBX_OUTPUT=${SBX_OUTPUT:-link}
		printf '%s\n' "$SBX_ID" | act "$@"
	else
		printf '%s\n' "$SBX_ID" | act "$@" >/dev/null
	fi
}

SBX_BROWSER=yes SBX_OUTPUT='' SBX_SIZE=1280x800 SBX_TIMEOUT=2m SBX_HOW='' SBX_LAST=yes SBX_DIRECT='' SBX_TIMES=1 SBX_VERB=''
unset SBX_ID SBX_VIEW_ONLY SBX_TTL SBX_URL
# A usage error may come before -s, which says that stdin holds no records.
for SBX_WORD; do
	case $SBX_WORD in --) break ;; -s* | --sandbox*) SBX_DIRECT=yes ;; esac
done
parse "$@"
