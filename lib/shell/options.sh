# shellcheck shell=sh
# Options of a workflow, which sets SBX_SELF to its name and defines help and main, and three functions that
# fail for what is not its own: flag OPTION, take OPTION VALUE and operand WORD.
#
# All names start with SBX_, so that none replaces a variable that the caller passes to a command.

usage() {
	printf '%s: %s (see %s --help)\n' "$SBX_SELF" "$1" "$SBX_SELF" >&2
	exit 2
}

# parse WORD... takes out the workflow's own words, and calls main with the others, in their order.
# SBX_OTHER is then the first option among those. A word right after such an option goes with it.
parse() {
	SBX_LEFT=$# SBX_ENDED='' SBX_OPEN='' SBX_OTHER=''
	while [ "$SBX_LEFT" -gt 0 ]; do
		SBX_WORD=$1 SBX_LEFT=$((SBX_LEFT - 1)) SBX_IS_VALUE=$SBX_OPEN SBX_OPEN=''
		shift
		case $SBX_ENDED:$SBX_WORD in
		:--) SBX_ENDED=yes && continue ;;
		:--help) help && exit ;;
		:--version) echo "$SBX_SELF @VERSION@" && exit ;;
		:--*=*)
			take "${SBX_WORD%%=*}" "${SBX_WORD#*=}" && continue
			! flag "${SBX_WORD%%=*}" || usage "${SBX_WORD%%=*} takes no value"
			;;
		:-[!-]?*) take "${SBX_WORD%"${SBX_WORD#??}"}" "${SBX_WORD#??}" && continue ;;
		:-?*)
			flag "$SBX_WORD" && continue
			if take "$SBX_WORD" "${1-}"; then
				[ "$SBX_LEFT" -gt 0 ] || usage "$SBX_WORD needs a value"
				SBX_LEFT=$((SBX_LEFT - 1))
				shift
				continue
			fi
			SBX_OPEN=yes
			;;
		*)
			if [ -n "$SBX_IS_VALUE" ] || ! operand "$SBX_WORD"; then set -- "$@" "$SBX_WORD"; fi
			continue
			;;
		esac
		SBX_OTHER=${SBX_OTHER:-${SBX_WORD%%=*}}
		set -- "$@" "$SBX_WORD"
	done
	main "$@"
}
