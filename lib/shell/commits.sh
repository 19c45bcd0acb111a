# shellcheck shell=sh
# shellcheck disable=SC2153 # sbx-work sets those
# How sbx-work brings commits out: as a bundle that is made inside, and checked on the host.

# Runs inside, writes nothing there, and prints a bundle if there are new commits. Its branches are HEAD, and
# each other commit that no new one descends from.
# shellcheck disable=SC2016 # for the shell inside
SBX_BUNDLER='
	[ -d "$1" ] || exit 0
	cd "$1" || exit 1
	[ -e .git ] || exit 0
	dir=.git
	[ -d .git ] || dir=$(git rev-parse --absolute-git-dir) || exit 0
	export GIT_DIR="$dir"
	for any in "$dir" "$dir/objects" "$dir/objects/pack" "$dir"/objects/??; do
		[ ! -d "$any" ] || { [ -r "$any" ] && [ -x "$any" ]; } || { echo "$any cannot be read" >&2; exit 1; }
	done
	for any in "$dir"/objects/pack/*.pack "$dir"/objects/??/*; do [ ! -e "$any" ] || break; done
	[ -e "$any" ] || exit 0
	command -v git >/dev/null || { echo "git is not on the PATH inside" >&2; exit 1; }
	known() { [ ! -f "$dir/sbx/known" ] || cat "$dir/sbx/known"; }
	head=$(git rev-parse -q --verify HEAD)
	[ $? -le 1 ] || exit
	stashes=$([ ! -f "$dir/logs/refs/stash" ] || git rev-list -g refs/stash)
	new=$(known | git rev-list --children --boundary $head $stashes --branches --tags --stdin) || exit
	[ -n "$new" ] || exit 0
	if [ "$(git config extensions.objectFormat)" = sha256 ]; then
		printf "# v3 git bundle\n@object-format=sha256\n"
	else
		echo "# v2 git bundle"
	fi
	first= others= n=0
	while read -r id children; do
		case $id in
		-*) echo "$id" ;;
		"$head") first=$id ;;
		*) [ -n "$children" ] || others="$others $id" ;;
		esac
	done <<END
$new
END
	for id in $first $others; do echo "$id refs/heads/sbx-$((n += 1))"; done
	[ -z "$first" ] || echo "$first HEAD"
	echo
	{ printf "%s\n" $first $others; known; } | git pack-objects -q --revs --stdout'

# It may have 4 GiB. An image with no shell has no git either. Only root and the image's account can have committed.
fetch_bundle() {
	case $SBX_USER in root | root:* | 0 | 0:*) SBX_AUTHOR=$SBX_USER ;; *) SBX_AUTHOR='' ;; esac
	(
		ulimit -f 8388608 2>/dev/null
		exec "$SBX_BIN/sbx-exec" -s "$SBX_ID" -n ${SBX_AUTHOR:+"--user=$SBX_AUTHOR"} -w / --timeout 10m \
			-c "$SBX_BUNDLER" sh "/workspace/$2" >"$SBX_ROUND/commits-$1.new" 2>"$SBX_ROUND/said"
	)
	case $? in 0 | 127) ;; *) return 1 ;; esac
	true >"$SBX_ROUND/said"
	[ ! -s "$SBX_ROUND/commits-$1.new" ] || mv "$SBX_ROUND/commits-$1.new" "$SBX_ROUND/commits-$1.bundle"
}

# unbundle FILE stores its objects if they pass git's strict checks, and sets SBX_TIPS to the ids of its branches.
# "git fetch" would make no such checks before version 2.46. Nothing else is taken from the header.
unbundle() {
	SBX_SAID='it is no bundle'
	SBX_SIZE=$(head -c 1000000 -- "$1" | LC_ALL=C sed '/^$/q' | wc -c)
	SBX_TIPS=$(head -c "$SBX_SIZE" -- "$1" | LC_ALL=C sed -nE 's|^([0-9a-f]{40}([0-9a-f]{24})?) refs/heads/sbx-[0-9]+$|\1|p')
	[ -n "$SBX_TIPS" ] || return
	SBX_SAID='it has more than 100 branches'
	[ "${#SBX_TIPS}" -le $((100 * ($(printf '%s\n' "$SBX_TIPS" | head -n 1 | wc -c)))) ] || return
	SBX_SAID=$(tail -c "+$((SBX_SIZE + 1))" -- "$1" | host_git "$SBX_ROOT" index-pack --stdin --fix-thin --strict 2>&1)
}

# Until the subshell ends, git writes objects to a place of their own.
begin_quarantine() {
	SBX_QUARANTINE=$SBX_ROUND/objects
	trap 'rm -rf "$SBX_QUARANTINE"' EXIT
	rm -rf "$SBX_QUARANTINE" && mkdir -p "$SBX_QUARANTINE/info" "$SBX_QUARANTINE/pack" &&
		printf '%s\n' "$SBX_COMMON/objects" >"$SBX_QUARANTINE/info/alternates"
}

# Prints a line for each commit. Nobody has asked for their objects yet.
# shellcheck disable=SC2086 # ids
list_commits() (
	begin_quarantine || exit
	unbundle "$1" || { printf '%s\n' "$SBX_SAID" && exit 1; }
	host_git "$SBX_ROOT" rev-list --oneline -n 100000 $SBX_TIPS --not --branches --remotes --tags >"$SBX_QUARANTINE/list" 2>"$SBX_QUARANTINE/said"
	set -- $?
	[ "$1" = 0 ] || cat "$SBX_QUARANTINE/said"
	cut -b -200 "$SBX_QUARANTINE/list"
	exit "$1"
)

# make_branches FILE NAME PREFIX makes NAME, NAME-2 and so on, and replaces none.
make_branches() {
	SBX_MADE=0
	rm -f "$SBX_ROUND/filtered"
	SBX_SAID=$(filter_bundle "$1" "$3" "$SBX_ROUND/filtered" 2>&1) || return
	if [ -e "$SBX_ROUND/filtered" ]; then
		unbundle "$SBX_ROUND/filtered" || return
		say "your repository's filters have cleaned the commits' files, so the commits have new ids"
	else
		unbundle "$1" || return
	fi
	for SBX_TIP in $SBX_TIPS; do
		SBX_MADE=$((SBX_MADE + 1)) SBX_LINE=$2
		[ "$SBX_MADE" = 1 ] || SBX_LINE=$2-$SBX_MADE
		[ "$(host_git "$SBX_ROOT" rev-parse -q --verify "refs/heads/$SBX_LINE")" = "$SBX_TIP" ] ||
			SBX_SAID=$(host_git "$SBX_ROOT" branch --no-track -- "$SBX_LINE" "$SBX_TIP" 2>&1) || return
		say "made the branch $SBX_LINE in $SBX_ROOT"
	done
	# Under sudo, the repository is to stay its owner's.
	[ "$(id -u)" != 0 ] || find "$SBX_COMMON/refs/heads" "$SBX_COMMON/logs" "$SBX_COMMON/objects/pack" "$SBX_COMMON/lfs" -newer "$1" -user 0 \
		-execdir chown -h --reference="$SBX_COMMON" {} + 2>/dev/null || :
}
