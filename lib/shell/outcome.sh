# shellcheck shell=sh
# shellcheck disable=SC2153 # sbx-work sets those
# What becomes of a round's work: the question, and applying, writing or keeping it.

# count NUMBER NOUN
count() {
	if [ "$1" = 1 ]; then echo "1 $2"; else echo "$1 $2s"; fi
}

show_commits() {
	[ -e "$SBX_ROUND/commits-$1.bundle" ] || return 0
	if ! find_own_repository "$2"; then
		say "commits were made inside, and $SBX_TOP/$2 is no repository to take them"
	elif SBX_SAID=$(list_commits "$SBX_ROUND/commits-$1.bundle"); then
		SBX_COMMITS=$((SBX_COMMITS + $(printf %s "$SBX_SAID" | grep -c '')))
		printf %s "$SBX_SAID" | head -n "$SBX_MOST" | SBX_PREFIX=$2 awk '{ print "  commit    " ENVIRON["SBX_PREFIX"] $0 }' | harmless >&2
	else
		SBX_REFUSED="$SBX_REFUSED $1 "
		say "git refuses the commits that were made inside: $(printf '%s\n' "$SBX_SAID" | head -n 5 | harmless)"
	fi
}

show_summary() {
	SBX_SAID=$(summarize "$SBX_MOST" <"$SBX_ROUND/list") || return
	SBX_FILES=${SBX_SAID##*[!0-9]} SBX_COMMITS=0
	printf %s "${SBX_SAID%"$SBX_FILES"}" >&2
	each_repository show_commits
	SBX_TOTAL="$(count "$SBX_FILES" file) changed"
	[ "$SBX_COMMITS" = 0 ] || SBX_TOTAL="$SBX_TOTAL, $(count "$SBX_COMMITS" commit) made"
}

take_bundle() {
	[ -e "$SBX_ROUND/commits-$1.bundle" ] && find_own_repository "$2" || return 0
	case $SBX_REFUSED in *" $1 "*) failed && return ;; esac
	if make_branches "$SBX_ROUND/commits-$1.bundle" "${SBX_BRANCH:-sbx-$SBX_NAME}" "$2"; then
		rm -f "$SBX_ROUND/commits-$1.bundle"
	else
		say "no branch was made: $(printf '%s\n' "$SBX_SAID" | head -n 5 | harmless)"
		failed
	fi
}

# shellcheck disable=SC2046 # each line is a word
apply_files() (
	set -f
	IFS=$SBX_NEWLINE
	"$SBX_BIN/sbx-fs" apply --from "$SBX_ROUND/changes" -o outcome $([ ! -e "$SBX_ROUND/withheld" ] || cat "$SBX_ROUND/withheld") -- "$SBX_TOP"
)

# The host's git is done before any file of the guest's is in the checkout, which PATH may lead into too.
apply() {
	each_repository take_bundle
	[ "$SBX_FILES" != 0 ] || { SBX_DELIVERED=yes && return; }
	PATH=/usr/bin:/bin:$PATH
	if ! SBX_SAID=$(apply_files); then
		failed
	elif [ -e "$SBX_ROUND/withheld" ] || printf '%s\n' "$SBX_SAID" | grep -qvxE 'applied|already|filled'; then
		say "applied to $SBX_TOP, but for what was skipped"
	else
		say "applied to $SBX_TOP"
		SBX_DELIVERED=yes
		# The round may stay for its commits.
		true >"$SBX_ROUND/list"
		true >"$SBX_ROUND/changes.patch"
	fi
}

# What a terminal shows is no copy of the work.
print_patch() {
	if [ -t 1 ]; then harmless <"$SBX_ROUND/changes.patch"; else cat "$SBX_ROUND/changes.patch" && SBX_DELIVERED=yes; fi
}

write_patch() {
	if [ "$SBX_PATCH" = - ]; then print_patch; else print_patch >"$SBX_PATCH" && say "the patch is $SBX_PATCH"; fi
}

# Ctrl-C is the pager's meanwhile.
view() {
	trap : INT
	if [ -n "${PAGER-}" ] || command -v less >/dev/null; then
		{ SBX_MOST=1000000 show_summary 2>&1 && echo && readable_patch <"$SBX_ROUND/changes.patch"; } | LESS=${LESS-FX} sh -c "${PAGER:-less}" >&2
	else
		readable_patch <"$SBX_ROUND/changes.patch" >&2
	fi
	trap 'caught INT 2' INT
}

# Only a whole line answers, which no reply of a terminal is. The end of the input, or a signal, saves.
ask() {
	SBX_BRANCHES=''
	[ "$SBX_COMMITS" = 0 ] || SBX_BRANCHES=' take only the branch,'
	drop_input
	while [ -z "$SBX_CHOICE" ]; do
		printf '%s. Apply, view,%s save as a patch, or discard? [a/v/%ss/d] ' "$SBX_TOTAL" "$SBX_BRANCHES" "${SBX_BRANCHES:+b/}" >&2
		if [ -n "$SBX_SIGNAL" ] || ! read -r SBX_LINE; then
			echo >&2
			return
		fi
		case $SBX_LINE in
		[aA] | apply) SBX_CHOICE=apply SBX_SUCCEEDED=1 ;;
		[vV] | view) view ;;
		[bB] | branch) [ -z "$SBX_BRANCHES" ] || SBX_CHOICE=branch ;;
		[sS] | save) SBX_CHOICE=save ;;
		[dD] | discard) SBX_CHOICE=discard ;;
		esac
	done
}

name_bundle() {
	[ ! -e "$SBX_ROUND/commits-$1.bundle" ] || { say "the commits${2:+ of $2} are kept in $SBX_ROUND/commits-$1.bundle" && SBX_KEEPS=yes; }
}

# Removes the round, unless it holds the only copy of some work.
conclude() {
	SBX_KEEPS=''
	if [ -z "$SBX_DELIVERED" ] && [ "$SBX_FILES" != 0 ]; then
		say "the patch is kept in $SBX_ROUND/changes.patch"
		SBX_KEEPS=yes
	fi
	each_repository name_bundle
	if [ -e "$SBX_ROUND/sandbox" ]; then
		say "not all work could be fetched, so the sandbox $SBX_ID is kept"
		SBX_KEEPS=yes
		failed
	fi
	if [ -n "$SBX_KEEPS" ]; then say "to review, apply or discard it: sbx-work --resume $SBX_NAME"; else rm -rf "$SBX_ROUND"; fi
}

review() {
	if [ ! -e "$SBX_ROUND/changes.patch" ]; then
		SBX_FILES=0
		failed
		return
	fi
	{ smudge_changes && show_summary; } || { failed && return; }
	[ ! -e "$SBX_ROUND/as-of" ] || say "these are the changes as of $(cat "$SBX_ROUND/as-of"): later ones and the commits were lost with the sandbox"
	if [ -z "$SBX_CHOICE$SBX_SIGNAL" ] && [ "$SBX_FILES$SBX_COMMITS" != 00 ] && [ -t 0 ] && [ -t 2 ]; then
		ask
	else
		say "$SBX_TOTAL"
	fi
	case $SBX_CHOICE:$SBX_SUCCEEDED:$SBX_SIGNAL in
	apply:1:) apply ;;
	apply:*) [ "$SBX_FILES$SBX_COMMITS" = 00 ] || say 'nothing was applied, since the command has failed or was cut short' ;;
	discard:*) discard ;;
	patch:*) write_patch || failed ;;
	esac
	case $SBX_CHOICE:${SBX_BRANCH:+named} in apply:*) ;; branch:* | *:named) each_repository take_bundle ;; esac
}
