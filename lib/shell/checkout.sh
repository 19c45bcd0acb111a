# shellcheck shell=sh
# shellcheck disable=SC2153 # sbx-work sets those
# The git of sbx-work: finding the checkout, and making a .git that is fit to go in.

# host_git DIR ARGUMENT... starts no hook, monitor or transport, which may be a file of the checkout.
host_git() (
	unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES \
		GIT_NAMESPACE GIT_CONFIG
	[ -z "$SBX_QUARANTINE" ] || export GIT_OBJECT_DIRECTORY="$SBX_QUARANTINE"
	[ -z "$SBX_INDEX" ] || export GIT_INDEX_FILE="$SBX_INDEX"
	LC_ALL=C GIT_ALLOW_PROTOCOL='' GIT_NO_LAZY_FETCH=1 GIT_OPTIONAL_LOCKS=0 \
		exec git --no-pager -c core.hooksPath=/dev/null -c core.fsmonitor= -c core.quotePath=false -C "$@"
)

# find_repository DIR sets SBX_ROOT, SBX_OWN, SBX_COMMON and SBX_FORMAT, or fails with git's words in SBX_SAID.
find_repository() {
	SBX_SAID=$(host_git "$1" rev-parse --show-toplevel --absolute-git-dir --git-common-dir --show-object-format 2>/dev/null) || {
		SBX_SAID=$(host_git "$1" rev-parse --show-toplevel 2>&1)
		return 1
	}
	{ IFS= read -r SBX_ROOT && IFS= read -r SBX_OWN && IFS= read -r SBX_COMMON && IFS= read -r SBX_FORMAT && ! read -r SBX_LINE; } <<END || return
$SBX_SAID
END
	case $SBX_COMMON in /*) ;; *) SBX_COMMON=$1/$SBX_COMMON ;; esac
}

# Sets SBX_TOP to the directory to show, and SBX_BELOW to the caller's place in that.
find_checkout() {
	SBX_HERE=$(CDPATH='' cd -P -- "${SBX_DIR:-.}" 2>/dev/null && echo "$PWD/") || usage "${SBX_DIR:-.} is no directory"
	case $SBX_HERE in *"$SBX_NEWLINE"*) usage 'the path of the directory has a newline' ;; esac
	SBX_TOP=${SBX_HERE%/} SBX_ROOT=''
	if ! command -v git >/dev/null; then
		[ ! -e "$SBX_TOP/.git" ] || say 'git is not installed, so the sandbox gets no repository'
	elif find_repository "$SBX_TOP"; then
		SBX_TOP=$SBX_ROOT
	else
		case $SBX_SAID in *'fatal: not a git repository ('*) ;; *) give_up "git cannot work in $SBX_TOP: $SBX_SAID" ;; esac
	fi
	case $SBX_HERE in "$SBX_TOP"/*) ;; *) give_up "$SBX_HERE is outside its repository's work tree, $SBX_TOP" ;; esac
	SBX_BELOW=${SBX_HERE#"$SBX_TOP"/}
	case $(CDPATH='' cd -P -- "${HOME:-/}" 2>/dev/null && echo "$PWD")/ in "${SBX_TOP%/}"/*)
		[ "${SBX_DIR:+named}:$SBX_BELOW" = named: ] ||
			usage "this would show all of $SBX_TOP, which holds your home: work in a project, or give -C $SBX_TOP"
		;;
	esac
	[ -z "$SBX_BELOW" ] || ! host_git "$SBX_TOP" check-ignore -q -- "./${SBX_BELOW%/}" ||
		usage "the repository in $SBX_TOP ignores this directory: \"git init\" makes it a project of its own"
}

# Of the settings, only these go in. None names a program, a file or a server.
SBX_SETTINGS='^((user|author|committer)\.(name|email)|init\.defaultbranch|index\.sparse|core\.(autocrlf|eol|safecrlf'
SBX_SETTINGS=$SBX_SETTINGS'|filemode|symlinks|ignorecase|whitespace|sparsecheckout|sparsecheckoutcone))'

# With the first four, git inside trusts the host's index, and does not read every file again.
write_config() {
	printf '[core]\n\tcheckStat = minimal\n\ttrustCtime = false\n\trepositoryFormatVersion = '
	if [ "$SBX_FORMAT" = sha1 ]; then echo 0; else printf '1\n[extensions]\n\tobjectFormat = %s\n' "$SBX_FORMAT"; fi
	printf '[gc]\n\tauto = 0\n[submodule]\n\tactive = .\n[user]\n\tname = sbx\n\temail = sbx@localhost\n'
	host_git "$SBX_ROOT" config --get-regexp "$SBX_SETTINGS\$" | LC_ALL=C SBX_KEYS="$SBX_SETTINGS( |\$)" awk '
		$0 ~ ENVIRON["SBX_KEYS"] {
			split($1, key, ".")
			value = $0 == $1 ? "true" : substr($0, length($1) + 2)
			gsub(/["\\]/, "\\\\&", value)
			printf "[%s]\n\t%s = \"%s\"\n", key[1], key[2], value
		}'
}

# rules SETTING DEFAULT FILE prints the user's rules of one kind, and then the repository's.
rules() (
	SBX_FILE=$(host_git "$SBX_ROOT" config --type=path "$1") || SBX_FILE=${XDG_CONFIG_HOME:-${HOME-}/.config}/git/$2
	cd "$SBX_ROOT" && for SBX_FILE in "$SBX_FILE" "$SBX_COMMON/info/$3"; do
		[ ! -f "$SBX_FILE" ] || [ ! -r "$SBX_FILE" ] || { cat -- "$SBX_FILE" && echo; } || exit
	done
)

# hide_path DIR PATTERN [!] adds a pattern that acts only on what is in that directory of the host's.
hide_path() {
	SBX_REAL=$(CDPATH='' cd -P -- "$1" && printf %s "$PWD") || return
	case $SBX_REAL in *[[*?\\]*) SBX_REAL=$(printf %s "$SBX_REAL" | LC_ALL=C sed 's/[[*?\]/\\&/g') ;; esac
	SBX_MOUNTS=$SBX_MOUNTS--hide=${3-}$SBX_REAL$2$SBX_NEWLINE
}

# The own files of the repository that was found last may be in the checkout, under any name.
hide_git_dir() {
	if [ "$SBX_OWN" != "$SBX_ROOT/.git" ] || [ -L "$SBX_OWN" ] || [ -e "$SBX_OWN/commondir" ]; then hide_path "$SBX_COMMON" /; fi
}

# share_objects DIR GITDIR makes objects readable inside, and prints where. A sandbox takes only so many mounts.
share_objects() {
	SBX_SHARED=$((SBX_SHARED + 1))
	if [ "$SBX_SHARED" -le 6 ]; then
		SBX_MOUNTS=$SBX_MOUNTS--mount=$1:/opt/sbx-git/$SBX_SHARED:ro$SBX_NEWLINE
		[ -z "$SBX_HIDDEN" ] || hide_path "$1" '/**' ! || return
		if [ -e "$1/info/alternates" ] || [ -e "$1/info/http-alternates" ]; then hide_path "$1" '/info/*alternates' || return; fi
		echo "/opt/sbx-git/$SBX_SHARED"
	else
		cp -RHl -- "$1" "$2/sbx/$SBX_SHARED" 2>/dev/null || { rm -rf -- "$2/sbx/$SBX_SHARED" && cp -RH -- "$1" "$2/sbx/$SBX_SHARED"; } || return
		rm -f -- "$2/sbx/$SBX_SHARED/info/alternates" "$2/sbx/$SBX_SHARED/info/http-alternates"
		echo "../sbx/$SBX_SHARED"
	fi
}

share_all_objects() {
	share_objects "$SBX_COMMON/objects" "$1" || return
	[ -s "$SBX_COMMON/objects/info/alternates" ] || return 0
	host_git "$SBX_ROOT" count-objects -v >"$SBX_ROUND/in/counts" || return
	while IFS= read -r SBX_LINE; do
		case $SBX_LINE in 'alternate: '*) share_objects "${SBX_LINE#* }" "$1" || return ;; esac
	done <"$SBX_ROUND/in/counts"
}

# hidden PREFIX copies those paths that --hide keeps out once they have the prefix. git quotes odd ones.
# shellcheck disable=SC2016 # for awk
hidden() {
	SBX_PREFIX=$1 LC_ALL=C awk '{ quoted = sub(/^"/, ""); print (quoted ? "\"" : "") "./" ENVIRON["SBX_PREFIX"] $0 }' |
		host_git "$SBX_ROUND/in/hide" -c core.excludesFile=/dev/null check-ignore --no-index --stdin |
		SBX_PREFIX=$1 LC_ALL=C awk '{ quoted = sub(/^"/, ""); print (quoted ? "\"" : "") substr($0, length(ENVIRON["SBX_PREFIX"]) + 3) }'
}

# An empty repository, whose ignore rules are the patterns of --hide.
prepare_hiding() {
	host_git "$SBX_ROUND/in" init -q --template= hide && mkdir "$SBX_ROUND/in/hide/.git/info" || return
	printf %s "$SBX_HIDDEN" | while IFS= read -r SBX_LINE; do
		case $SBX_LINE in
		./*) SBX_LINE=${SBX_LINE#.} ;;
		'!./'*) SBX_LINE=!${SBX_LINE#!.} ;;
		"$SBX_TOP"/*) SBX_LINE=${SBX_LINE#"$SBX_TOP"} ;;
		"!$SBX_TOP"/*) SBX_LINE=!${SBX_LINE#"!$SBX_TOP"} ;;
		'#'*) SBX_LINE=\\$SBX_LINE ;;
		esac
		printf '%s\n' "$SBX_LINE"
	done >"$SBX_ROUND/in/hide/.git/info/exclude"
}

# spare_hidden PREFIX GITDIR keeps git inside from taking hidden files for deleted.
spare_hidden() {
	host_git "$SBX_ROOT" ls-files | hidden "$1" >"$SBX_ROUND/in/hidden"
	IFS= read -r SBX_LINE <"$SBX_ROUND/in/hidden" || return 0
	say "warning: git's history inside still holds $1$SBX_LINE and all other tracked files that --hide names; --no-git leaves it out"
	SBX_QUARANTINE=$SBX_COMMON/objects host_git "$SBX_ROOT" --git-dir="$2" --work-tree=. \
		update-index --skip-worktree --stdin <"$SBX_ROUND/in/hidden" || :
}

# make_git_dir PREFIX GITDIR makes one for the repository that was found last.
make_git_dir() {
	mkdir -p "$2/objects/info" "$2/refs/heads" "$2/info" "$2/sbx" &&
		write_config >"$2/config" &&
		rules core.excludesFile ignore exclude >"$2/info/exclude" &&
		rules core.attributesFile attributes attributes >"$2/info/attributes" &&
		host_git "$SBX_ROOT" for-each-ref --format='%(objectname) %(refname)' refs/heads refs/remotes refs/tags >"$2/packed-refs" ||
		return
	SBX_HEAD=$(host_git "$SBX_ROOT" rev-parse -q --verify HEAD)
	if SBX_LINE=$(host_git "$SBX_ROOT" symbolic-ref -q HEAD); then SBX_LINE="ref: $SBX_LINE"; else SBX_LINE=$SBX_HEAD; fi
	printf '%s\n' "$SBX_LINE" >"$2/HEAD"
	awk -v head="$SBX_HEAD" 'BEGIN { if (head != "") print "^" head } { print "^" $1 }' "$2/packed-refs" >"$2/sbx/known" || return
	for SBX_FILE in "$SBX_OWN/index" "$SBX_OWN"/sharedindex.* "$SBX_OWN/MERGE_HEAD" "$SBX_OWN/MERGE_MSG" "$SBX_COMMON/shallow"; do
		[ ! -f "$SBX_FILE" ] || cp --preserve=timestamps -- "$SBX_FILE" "$2" || return
	done
	[ ! -f "$SBX_OWN/info/sparse-checkout" ] || cp -- "$SBX_OWN/info/sparse-checkout" "$2/info" || return
	[ -z "$SBX_HIDDEN" ] || spare_hidden "$1" "$2"
	share_all_objects "$2" >"$2/objects/info/alternates"
}

# Prints the prefix of each submodule that is checked out and not hidden.
submodules() {
	[ -f "$SBX_ROOT/.gitmodules" ] || return 0
	host_git "$SBX_ROOT" ls-files --stage | LC_ALL=C sed -n 's/^160000 [0-9a-f]* 0	\([^"]\)/\1/p' | while IFS= read -r SBX_LINE; do
		[ ! -e "$SBX_ROOT/$SBX_LINE/.git" ] || [ -n "$([ -z "$SBX_HIDDEN" ] || printf '%s/.\n' "$SBX_LINE" | hidden "$1")" ] ||
			printf '%s%s/\n' "$1" "$SBX_LINE"
	done
}

# each_repository FUNCTION calls it with the number and the prefix of each, also of those that it adds.
each_repository() {
	SBX_NUMBER=0
	while IFS= read -r SBX_PREFIX <&6; do
		SBX_NUMBER=$((SBX_NUMBER + 1))
		"$1" "$SBX_NUMBER" "$SBX_PREFIX" 6<&- || return
	done 6<"$SBX_ROUND/repositories"
}

# find_own_repository PREFIX fails unless one starts exactly there, where no link leads.
find_own_repository() {
	command -v git >/dev/null && find_repository "$SBX_TOP/$1" && [ "$SBX_ROOT/" = "$SBX_TOP/$1" ]
}

prepare_repository() {
	[ "$1" = 1 ] || find_own_repository "$2" || return 0
	[ "$1" = 1 ] || case $SBX_OWN in */.git/*) ;; *) hide_git_dir ;; esac || return
	# shellcheck disable=SC2094 # the list grows as it is read
	make_git_dir "$2" "$SBX_ROUND/in/$1" && submodules "$2" >>"$SBX_ROUND/repositories"
}
