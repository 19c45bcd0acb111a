# shellcheck shell=sh
# shellcheck disable=SC2034,SC2153 # its variables are shared with sbx-work
# A round of sbx-work has a directory in SBX_HOME/work, which stays for as long as it holds work that has gone nowhere else.
# A second process, the collector, fetches that work and stops the sandbox as soon as the first tells it to, or dies.

find_rounds() {
	if [ -n "${SBX_HOME-}" ]; then
		case $SBX_HOME in /*) SBX_ROUNDS=$SBX_HOME ;; *) SBX_ROUNDS=$PWD/$SBX_HOME ;; esac
	elif [ "$(id -u)" = 0 ]; then
		SBX_ROUNDS=/var/lib/sbx
	else
		case ${XDG_STATE_HOME-}:${HOME-} in
		/*) SBX_ROUNDS=$XDG_STATE_HOME/sbx ;;
		*:/*) SBX_ROUNDS=$HOME/.local/state/sbx ;;
		*) SBX_ROUNDS=$(getent passwd "$(id -u)" | cut -d : -f 6)/.local/state/sbx ;;
		esac
	fi
	SBX_ROUNDS=$SBX_ROUNDS/work
}

# The collector and the review have only these files.
read_round() {
	{ IFS= read -r SBX_TOP && IFS= read -r SBX_USER; } <"$SBX_ROUND/about" || return
	SBX_ID=''
	[ ! -e "$SBX_ROUND/sandbox" ] || read -r SBX_ID <"$SBX_ROUND/sandbox" || :
}

lock_round() {
	exec 5<"$SBX_ROUND" && flock "$@" 5
}

list_rounds() {
	for SBX_ROUND in "$SBX_ROUNDS"/*; do
		! read_round 2>/dev/null ||
			printf '%s  %s  %s\n' "${SBX_ROUND##*/}" "$(date -r "$SBX_ROUND/about" '+%Y-%m-%d %H:%M')" "$SBX_TOP"
	done
}

# diff_sandbox FILE OPTION... stores the changes there, and lists them.
diff_sandbox() {
	[ ! -e "$SBX_ROUND/in/put" ] || set -- "$@" --since "$SBX_ROUND/in/put"
	"$SBX_BIN/sbx-fs" diff -s "$SBX_ID" --save "$@" /workspace </dev/null
}

# keep_changes COMMAND... lists what a diff stores as the round's own copy.
# shellcheck disable=SC2086 # each line is a word
keep_changes() (
	set -f
	IFS=$SBX_NEWLINE
	"$@" -o change,before,after,mode,path $SBX_UNWANTED >"$SBX_ROUND/list" 2>"$SBX_ROUND/said"
)

save_changes() {
	keep_changes diff_sandbox "$SBX_ROUND/changes" "$@"
}

make_patch() {
	"$SBX_BIN/sbx-fs" diff --from "$SBX_ROUND/changes" --patch >"$SBX_ROUND/new" && mv "$SBX_ROUND/new" "$SBX_ROUND/changes.patch"
}

# For an end that leaves nothing of the sandbox, such as a power cut. It sets the pause before the next, so that
# checkpoints take a twentieth of the time at most.
take_checkpoint() {
	SBX_BEGAN=$(date +%s)
	! diff_sandbox "$SBX_ROUND/in/checkpoint" --max-size 1G >/dev/null 2>&1 ||
		(cd "$SBX_ROUND" && sync in/checkpoint about repositories sandbox in . ..)
	SBX_PAUSE=$((($(date +%s) - SBX_BEGAN - 1) * 20))
	SBX_PAUSE=$((SBX_PAUSE > 0 ? SBX_PAUSE + 20 : SBX_SOONEST))
}

use_checkpoint() {
	[ ! -e "$SBX_ROUND/changes.patch" ] && [ -e "$SBX_ROUND/in/checkpoint" ] || return 0
	date -r "$SBX_ROUND/in/checkpoint" '+%Y-%m-%d %H:%M:%S' >"$SBX_ROUND/as-of" &&
		keep_changes "$SBX_BIN/sbx-fs" diff --from "$SBX_ROUND/in/checkpoint" --save "$SBX_ROUND/changes" && make_patch
}

# A limit that would end the sandbox then kills only its processes.
ask_reprieve() {
	"$SBX_BIN/sbx-ctl" reprieve -s "$SBX_ID" </dev/null >/dev/null 5<&- 7>&-
}

# A sandbox that has died is paused, and starts again from its files.
wake() {
	"$SBX_BIN/sbx-ctl" resume -s "$SBX_ID" </dev/null >/dev/null 2>"$SBX_ROUND/said" 5<&- 7>&- || return
	ask_reprieve 2>/dev/null
}

# What the command has left running may keep writing, or use up the sandbox's processes or memory.
mend() {
	"$SBX_BIN/sbx-exec" -s "$SBX_ID" -n -u root -w / --timeout 10 -c 'kill -9 -1' >/dev/null 2>&1
	wake || [ "$(state)" != paused, ] || pass_on_what_was_said
}

state() {
	"$SBX_BIN/sbx-ls" -o state,error.code -- "$SBX_ID" 2>/dev/null
}

pass_on_what_was_said() {
	[ ! -s "$SBX_ROUND/said" ] || { head -c 10000 "$SBX_ROUND/said" | harmless >&2; rm -f "$SBX_ROUND/said"; }
}

# The host's disk may have filled up.
fetch_changes() {
	save_changes || { mend; save_changes || save_changes --salvage; }
	set -- $?
	pass_on_what_was_said
	[ "$1" = 0 ] && make_patch
}

fetch_commits() {
	fetch_bundle "$@" || { mend; fetch_bundle "$@"; } || {
		say "the commits in /workspace/$2 cannot be fetched:"
		pass_on_what_was_said
		return 1
	}
}

has_ended() {
	case $(state) in dead,* | ended,* | *,not_found) ;; *) return 1 ;; esac
	say 'the sandbox has ended before all its work was fetched'
}

# A sandbox goes only once all its work is on the host.
collect() {
	if { { [ -e "$SBX_ROUND/changes.patch" ] || fetch_changes; } && each_repository fetch_commits; } || { has_ended && use_checkpoint; }; then
		"$SBX_BIN/sbx-ctl" stop -s "$SBX_ID" >/dev/null 2>&1
		rm -rf "$SBX_ROUND/sandbox" "$SBX_ROUND/in"
	else
		"$SBX_BIN/sbx-ctl" pause -s "$SBX_ID" >/dev/null 2>&1
	fi
}

# It has a session of its own, and waits for the end of its input. A line before that says that the command ran.
be_collector() {
	trap '' HUP INT QUIT TERM PIPE
	read -r SBX_RAN
	read_round
	if [ -n "$SBX_RAN" ]; then
		SBX_SOONEST=10
		SBX_PAUSE=$SBX_SOONEST
		until timeout --foreground -s KILL "$SBX_PAUSE" cat || [ $? != 137 ]; do take_checkpoint; done
		while read -r SBX_LINE; do :; done
		collect
	else
		[ -z "$SBX_ID" ] || "$SBX_BIN/sbx-ctl" stop -s "$SBX_ID" >/dev/null
		rm -rf "$SBX_ROUND"
	fi
}

# await PID sets SBX_CODE to its status, whatever signals come.
await() {
	SBX_CAUGHT=yes SBX_CODE=0
	while [ -n "$SBX_CAUGHT" ]; do
		SBX_CAUGHT=''
		wait "$1"
		set -- "$1" $?
		[ "$2" = 127 ] && [ "$SBX_CODE" != 0 ] || SBX_CODE=$2
	done
}

start_collector() {
	lock_round && mkfifo "$SBX_ROUND/in/line" || exit 125
	setsid sh "$0" --collect "$SBX_ROUND" <"$SBX_ROUND/in/line" >"$SBX_ROUND/log" 2>&1 &
	SBX_COLLECTOR=$!
	exec 7>"$SBX_ROUND/in/line"
	trap end_collector EXIT
}

end_collector() {
	trap - EXIT
	exec 7>&-
	await "$SBX_COLLECTOR"
}

resume_round() {
	case $SBX_NAME in '' | *[!A-Za-z0-9]*) usage "\"$SBX_NAME\" is no round" ;; esac
	SBX_ROUND=$SBX_ROUNDS/$SBX_NAME SBX_SUCCEEDED=1
	read_round 2>/dev/null || give_up "no work is kept under the name $SBX_NAME; --list shows what is"
	lock_round -n || give_up "the round $SBX_NAME is still under way"
	[ "$SBX_CHOICE" != discard ] || discard
	[ -z "$SBX_UNWANTED" ] || [ ! -e "$SBX_ROUND/changes.patch" ] || usage "--exclude is for changes that could not be fetched, and these were"
	[ -n "$SBX_ID" ] || [ -e "$SBX_ROUND/changes.patch" ] || say "the round $SBX_NAME has left no work"
	[ -n "$SBX_ID" ] || return 0
	wake
	collect
}

discard() {
	[ ! -e "$SBX_ROUND/sandbox" ] || "$SBX_BIN/sbx-ctl" stop -s "$SBX_ID" >/dev/null
	rm -rf "$SBX_ROUND" || failed
	exit "$SBX_STATUS"
}
