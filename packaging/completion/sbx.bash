# Bash completion for the tools of sbx.

_sbx() {
	local line=${COMP_LINE:0:COMP_POINT} words=() word kind i

	# Bash also breaks words at = and :, so those with no blank between them are joined again.
	for ((i = 0; i <= COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		((i < COMP_CWORD)) || word=${line#"${line%%[![:blank:]]*}"}
		if ((i > 0)) && [[ $line != [[:blank:]]* ]]; then words[-1]+=$word; else words+=("$word"); fi
		line=${line#*"$word"}
	done

	COMPREPLY=()
	{
		read -r kind
		while IFS= read -r word; do
			[[ $word != "$2"* ]] || COMPREPLY+=("$word")
		done
	} < <('/usr/local/share/sbx/complete' "${words[@]}")
	[[ $kind != files ]] || compopt -o default
}

complete -F _sbx @PROGRAMS@
