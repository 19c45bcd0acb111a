# shellcheck shell=sh
# Options of a workflow, which sets SBX_SELF to its name and defines help, flag OPTION and take OPTION VALUE.
# Where more letters follow a short option in its word, flag gets those as a second argument.
#
# The shell has one array, so each tool's arguments are kept as a list of references to variables
# ("$SBX_1" "$SBX_2"). Only those references go through eval, never the caller's text. All names start
# with SBX_, so that none replaces a variable that the caller passes to a command.

usage() {
	printf '%s: %s (see %s --help)\n' "$SBX_SELF" "$1" "$SBX_SELF" >&2
	exit 2
}

# keep LIST WORD...
SBX_COUNT=0
keep() {
	SBX_LIST=$1
	shift
	# shellcheck disable=SC2034 # used through eval
	for SBX_WORD; do
		SBX_COUNT=$((SBX_COUNT + 1))
		eval "SBX_$SBX_COUNT=\$SBX_WORD $SBX_LIST=\"\$$SBX_LIST \\\"\\\$SBX_$SBX_COUNT\\\"\""
	done
}

# parse WORD... stops at the first that is no option, and sets SBX_USED to the number before it.
# SBX_DASHES is set if "--" ended them.
parse() {
	SBX_USED=$# SBX_DASHES=''
	while [ $# -gt 0 ]; do
		# shellcheck disable=SC2034 # not every workflow asks
		flag "$1" || case $1 in
		--) SBX_DASHES=yes && shift && break ;;
		--help) help && exit ;;
		--version) echo "$SBX_SELF @VERSION@" && exit ;;
		--*=*)
			take "${1%%=*}" "${1#*=}" || {
				! flag "${1%%=*}" || usage "${1%%=*} takes no value"
				usage "unknown option ${1%%=*}"
			}
			;;
		-[!-]?*)
			SBX_LETTER=${1%"${1#??}"} SBX_REST=${1#??}
			if [ "${SBX_REST#-}" = "$SBX_REST" ] && flag "$SBX_LETTER" "$SBX_REST"; then
				shift
				set -- "-$SBX_REST" "$@"
				continue
			fi
			take "$SBX_LETTER" "$SBX_REST" || usage "unknown option $1"
			;;
		-?*)
			take "$1" "${2-}" || usage "unknown option $1"
			[ $# -gt 1 ] || usage "$1 needs a value"
			shift
			;;
		*) break ;;
		esac
		shift
	done
	SBX_USED=$((SBX_USED - $#))
}
