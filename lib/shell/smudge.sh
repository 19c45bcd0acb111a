# shellcheck shell=sh
# shellcheck disable=SC2016,SC2153 # quoted code is for awk, and sbx-work sets those
# git inside has no filter, so a file of git-crypt or Git LFS that it checks out is ciphertext or a pointer. Before the
# review, the host's smudge filter makes of it what the host's git would have. It gets only a blob of the repository's,
# under a path at which the repository has that. Otherwise the guest could have any file decrypted, or anything fetched.
# Where that does not suffice, the change is withheld. The lists are as in filters.sh.

# Prints "BLOB PATH" for each file with new bytes in the repository at that prefix.
# No line of a file can pass for a patch's header.
list_written() {
	SBX_PREFIX=$1 awk 'BEGIN { for (i = 128; i < 256; i++) byte[sprintf("\\%03o", i)] = sprintf("%c", i) }
		NR == FNR { if (length($0) > length(ENVIRON["SBX_PREFIX"])) inner["a/" $0]; next }
		/^diff --git / { name = substr($0, 12, (length($0) - 12) / 2); mode = "" }
		/^new (file )?mode / { mode = $NF }
		/^index / && (mode $3) ~ /^100/ {
			for (path = ""; match(name, /\\([0-7][0-7][0-7]|.)/); name = substr(name, RSTART + RLENGTH)) {
				code = substr(name, RSTART, RLENGTH)
				path = path substr(name, 1, RSTART - 1) (code in byte ? byte[code] : code)
			}
			path = path name
			quote = sub(/^"/, "", path) ? "\"" : ""
			for (top in inner) if (index(path, top) == 1) next
			top = "a/" ENVIRON["SBX_PREFIX"]
			if (index(path, top) == 1) print substr($2, index($2, "..") + 2), quote substr(path, length(top) + 1)
		}' "$SBX_ROUND/repositories" "$SBX_ROUND/changes.patch"
}

# A branch that was checked out inside may have attributes that the checkout lacks.
list_other_filters() {
	grep -E '[ /"]\.gitattributes"?$' files | grep -Ff stored | sed 's/^\([^ ]*\) /100644 \1	/' >attributes
	[ -s attributes ] || return 0
	grep -E '[	/"]\.gitattributes"?$' entries | cat - attributes | own_index update-index --index-info &&
		with_filters own_index check-attr --cached >theirs &&
		awk 'FILENAME == "ours" { ours[$0] } FILENAME == "stored" { stored[$0] }
			FILENAME == "theirs" && $2 in stored && !($0 in ours)' ours stored theirs
}

# smudge FILTER BLOB PATH prints what the host's git would check out. It would pass over a filter that fails.
smudge() {
	SBX_FILE=$(unquote "$3")
	GIT_TERMINAL_PROMPT=0 in_repository -c "filter.$1.required=true" cat-file --filters --path="${SBX_FILE%.}" "$2" 2>said
}

# withhold PREFIX PATH REASON notes a pattern for that path alone, but that "?" stands for a newline.
withhold() {
	SBX_FILE=$(unquote "$2")
	printf '%s\n' "--exclude=/$(printf %s "$1$SBX_FILE" | sed 's/[][*?\\ 	]/\\&/g' | tr '\n' '?' | sed 's/\.$//')" >>"$SBX_ROUND/withheld"
	printf '%s\n' "$SBX_SELF: $1$2 will not be applied: git inside has checked it out unfiltered, and $3"
}

first_bytes() {
	head -c 10 | od -An -tx1
}

# Whether the new file starts as its blob does, and the checkout's does not. Both filters begin a blob with a fixed mark.
is_edited_blob() {
	SBX_TIP=$(SBX_FILE=$2 awk 'substr($0, length($1) + 2) == ENVIRON["SBX_FILE"] { print $1; exit }' indexed)
	SBX_FILE=$(unquote "$2")
	SBX_FILE=${SBX_FILE%.}
	[ -n "$SBX_TIP" ] && [ -f "$SBX_ROOT/$SBX_FILE" ] && SBX_MARK=$(in_repository cat-file blob "$SBX_TIP" | first_bytes) &&
		[ "$SBX_MARK" != "$(first_bytes <"$SBX_ROOT/$SBX_FILE")" ] && [ -n "$SBX_MARK" ] &&
		[ "$SBX_MARK" = "$("$SBX_BIN/sbx-fs" read --from "$SBX_ROUND/changes" -- "$1$SBX_FILE" 2>/dev/null | first_bytes)" ]
}

# judge_file PREFIX FILTER BLOB PATH
judge_file() {
	if grep -qxFe "$2 $3 $4" places; then
		smudge "$2" "$3" "$4" >content || { withhold "$1" "$4" "the filter $2 fails: $(head -n 1 said)"; return; }
		SBX_FILE=$SBX_ROUND/smudged/$1$SBX_FILE
		mkdir -p -- "${SBX_FILE%/*}" && mv -- content "${SBX_FILE%.}"
	elif SBX_LINE=$(awk -v blob="$3" '$2 == blob { print; exit }' places) && [ -n "$SBX_LINE" ]; then
		{ smudge "${SBX_LINE%% *}" "$3" "${SBX_LINE#* * }" >content && in_repository cat-file blob "$3" | cmp -s - content; } ||
			withhold "$1" "$4" "your repository has it as ${SBX_LINE#* * }"
	elif is_edited_blob "$1" "$4"; then
		withhold "$1" "$4" 'it was then changed'
	fi
}

# Prints what it withholds.
smudge_repository() (
	find_own_repository "$2" && SBX_SAID=$(host_filters smudge) && [ -n "$SBX_SAID" ] || exit 0
	export LC_ALL=C
	begin_quarantine && cd "$SBX_QUARANTINE" && printf '%s\n' "$SBX_SAID" >names && list_written "$2" >files &&
		with_filters in_repository check-attr >ours || exit
	[ -s ours ] || grep -q gitattributes files || exit 0
	list_stored && list_other_filters >others && list_places >places || exit
	while IFS= read -r SBX_REST; do
		withhold "$2" "${SBX_REST#* * }" "the checkout's attributes do not give it the filter ${SBX_REST%% *}" || exit
	done <others
	while IFS= read -r SBX_REST; do
		SBX_BLOB=${SBX_REST#* }
		judge_file "$2" "${SBX_REST%% *}" "${SBX_BLOB%% *}" "${SBX_BLOB#* }" </dev/null || exit
	done <ours
)

# The patch is made last, so a later review repeats what was cut short.
smudge_changes() {
	rm -rf "$SBX_ROUND/smudged" "$SBX_ROUND/withheld"
	[ -s "$SBX_ROUND/changes.patch" ] || return 0
	SBX_SAID=$(each_repository smudge_repository 2>&1)
	set -- $?
	[ -z "$SBX_SAID" ] || printf '%s\n' "$SBX_SAID" | head -n "$SBX_MOST" | harmless >&2
	[ "$1" = 0 ] && [ -d "$SBX_ROUND/smudged" ] || return "$1"
	keep_changes "$SBX_BIN/sbx-fs" diff --from "$SBX_ROUND/changes" --amend "$SBX_ROUND/smudged" --save "$SBX_ROUND/changes" && make_patch
	set -- $?
	pass_on_what_was_said
	rm -rf "$SBX_ROUND/smudged"
	return "$1"
}
