# shellcheck shell=sh
# shellcheck disable=SC2016,SC2086,SC2153 # quoted code is for awk, ids are words, and sbx-work sets those
# git inside has no filter, such as git-crypt's or Git LFS's, so its commits hold such files as they are in the checkout.
# Before they become a branch, the host's filters clean those files, and the commits are made anew.
# All of it happens in the quarantine, which also holds the lists below. In those, git quotes odd paths.

# host_filters clean|smudge prints the names of the filters that would do that to a file.
host_filters() {
	host_git "$SBX_ROOT" config --name-only --get-regexp "^filter\\..*\\.($1|process)\$" | sed 's/^filter\.//; s/\.[a-z]*$//'
}

# own_index ARGUMENT... is git with an index of ours, of which it writes nothing elsewhere.
own_index() {
	SBX_INDEX=$SBX_QUARANTINE/index host_git "$SBX_ROOT" -c core.splitIndex=false -c core.sparseCheckout=false -c index.sparse=false "$@"
}

in_repository() {
	SBX_QUARANTINE='' host_git "$SBX_ROOT" "$@"
}

# Reads the ids of commits, and prints as "BLOB PATH" the files that they bring.
list_blobs() {
	host_git "$SBX_ROOT" diff-tree --stdin -r -m --root --no-renames --no-abbrev >raw &&
		sed -n 's/^:[0-7]* 100[0-7]* [0-9a-f]* \([0-9a-f]*\) [A-Z]*	/\1 /p' raw
}

# Lists the commits that are new, oldest first, and their files.
list_files() {
	host_git "$SBX_ROOT" rev-list --reverse --topo-order $SBX_TIPS --not --all >commits &&
		list_blobs <commits >blobs && sort -u blobs >files
}

# with_filters COMMAND... prints "FILTER BLOB PATH" for each of the files to which that "git check-attr" gives a filter
# of the host's.
with_filters() {
	cut -d ' ' -f 2- files | "$@" --stdin filter | awk 'BEGIN { while ((getline <"names") > 0) known[$0] }
		(getline file <"files") <= 0 { exit 1 }
		$NF in known { print $NF, substr(file, 1, index(file, " ")) substr($0, 1, length($0) - length(": filter: " $NF)) }
		END { if ((getline file <"files") > 0) exit 1 }'
}

# Lists those of the files' blobs that the repository has, and its index.
list_stored() {
	cut -d ' ' -f 1 files | in_repository cat-file --batch-check >kinds && sed -n 's/ blob .*//p' kinds >stored &&
		in_repository ls-files --stage >entries
}

# Prints "FILTER BLOB PATH" for each filtered place at which the index, or failing that the history, has such a blob.
# It replaces the list of files.
list_places() {
	sed -n 's/^100[0-7]* \([0-9a-f]*\) [0-3]	/\1 /p' entries >indexed
	cut -d ' ' -f 2- ours | grep -Ff stored | grep -vxFf indexed >missing
	{ [ ! -s missing ] || in_repository rev-list --all; } >past && list_blobs <past >blobs &&
		awk 'FILENAME == "stored" { stored[$0]; next } $1 in stored && !seen[$0]++' stored indexed blobs >files &&
		with_filters in_repository check-attr
}

# Whether the repository has a blob in its history or index. A blob that it has in no such place may or may not have
# been cleaned, and cleaning it twice would spoil it.
is_stored() {
	in_repository cat-file -e "$1" 2>/dev/null || return 1
	in_repository ls-files --stage | grep -q "^[0-7]* $1 " ||
		[ -n "$(in_repository log -1 --all --no-show-signature -s --format=%H --find-object="$1")" ] ||
		refuse "it cannot be told whether $2 has passed its filter"
}

refuse() {
	printf '%s\n' "$1"
	exit 1
}

# The attributes inside, or on another branch, may name filters that the checkout's do not. The guest must not choose
# what runs here.
check_other_attributes() {
	{
		host_git "$SBX_ROOT" rev-list --boundary $SBX_TIPS --not --all | sed -n 's/^-//p'
		awk '!/^:/ { commit = $1 } /[\t\/"]\.gitattributes"?$/ { print commit }' raw
	} | sort -u >trees
	while read -r SBX_TIP; do
		own_index read-tree "$SBX_TIP" && with_filters own_index check-attr --cached >theirs || return
		grep -vxFf ours theirs >others
		while IFS= read -r SBX_LINE; do
			SBX_REST=${SBX_LINE#* }
			is_stored "${SBX_REST%% *}" "${SBX_REST#* }" ||
				refuse "${SBX_REST#* } needs the filter ${SBX_LINE%% *}, which the checkout's attributes do not give it"
		done <others
	done <trees
}

# Prints a path as it is, and a final dot.
unquote() {
	case $1 in
	\"*) printf '%b.' "$(printf %s "$1" | sed -E 's/^"|"$//g; s/\\\\/\\134/g; s/\\"/\\042/g; s/\\([0-7]{3})/\\0\1/g')" ;;
	*) printf %s. "$1" ;;
	esac
}

# Lists "NEW BLOB PATH" for each, also for a copy of a file that has no filter.
# git would store a file as it is if a filter that is not required fails.
clean_files() {
	while IFS= read -r SBX_LINE; do
		SBX_REST=${SBX_LINE#* }
		! grep -qFe "${SBX_LINE%% *} ${SBX_REST%% *} " places || continue
		is_stored "${SBX_REST%% *}" "${SBX_REST#* }"
		[ -z "$1" ] || refuse "$1${SBX_REST#* } needs the filter ${SBX_LINE%% *}, and a submodule's commits must keep their ids"
		SBX_FILE=$(unquote "${SBX_REST#* }")
		case $SBX_FILE in -*) refuse "the filter ${SBX_LINE%% *} could take the name ${SBX_REST#* } for an option" ;; esac
		host_git "$SBX_ROOT" cat-file blob "${SBX_REST%% *}" >content &&
			SBX_TIP=$(host_git "$SBX_ROOT" -c "filter.${SBX_LINE%% *}.required=true" hash-object -w --stdin --path="${SBX_FILE%.}" <content) ||
			return
		[ "$SBX_TIP" = "${SBX_REST%% *}" ] || printf '%s %s\n' "$SBX_TIP" "$SBX_REST" >>cleaned
	done <ours
}

# remake COMMIT notes "OLD NEW", unless it stays the same. A signature would no longer fit.
remake() {
	own_index read-tree "$1" && own_index ls-files --stage >entries || return
	awk 'NR == FNR { new[substr($0, length($1) + 2)] = $1; next }
		{ path = substr($0, index($0, "\t") + 1) }
		/^100/ && ($2 " " path) in new { print $1, new[$2 " " path] "\t" path }' cleaned entries >updates &&
		own_index update-index --index-info <updates && SBX_TREE=$(own_index write-tree) &&
		host_git "$SBX_ROOT" cat-file commit "$1" >old-commit || return
	awk -v tree="$SBX_TREE" 'BEGIN { while ((getline <"remade") > 0) new[$1] = $2 }
		body || (body = $0 == "") { print; next }
		/^(gpgsig|mergetag)/ || (signature && /^ /) { signature = 1; next }
		{ signature = 0 }
		$1 == "tree" && $2 != tree { $2 = tree; differs = 1 }
		$1 == "parent" && $2 in new { $2 = new[$2]; differs = 1 }
		{ print }
		END { exit differs ? 0 : 100 }' old-commit >new-commit
	case $? in 0) ;; 100) return 0 ;; *) return 1 ;; esac
	SBX_TIP=$(host_git "$SBX_ROOT" hash-object -w -t commit --stdin <new-commit) && echo "$1 $SBX_TIP" >>remade
}

# Prints as much of a bundle as unbundle reads. No blob that was replaced is in it.
print_remade() {
	printf '%s\n' $SBX_TIPS | awk 'NR == FNR { new[$1] = $2; next } { print $1 in new ? new[$1] : $1 }' remade - >tips &&
		awk '{ print $1, "refs/heads/sbx-" NR } END { print "" }' tips &&
		in_repository rev-parse --not --all >known && cat tips known | host_git "$SBX_ROOT" pack-objects -q --revs --stdout
}

# filter_bundle FILE PREFIX NEW writes the bundle NEW if any file needs cleaning, or fails and prints why.
filter_bundle() (
	SBX_SAID=$(host_filters clean)
	[ -n "$SBX_SAID" ] || exit 0
	export LC_ALL=C
	begin_quarantine && cd "$SBX_QUARANTINE" && printf '%s\n' "$SBX_SAID" >names || exit
	unbundle "$1" || refuse "$SBX_SAID"
	list_files && with_filters in_repository check-attr >ours &&
		check_other_attributes && list_stored && list_places >places && clean_files "$2" || exit
	[ -e cleaned ] || exit 0
	true >remade
	while read -r SBX_COMMIT; do remake "$SBX_COMMIT" || exit; done <commits
	print_remade >"$3"
)
