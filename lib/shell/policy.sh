# shellcheck shell=sh
# A workflow's options for sbx-egress, which apply to the sandbox SBX_ID.
SBX_POLICY=

take_policy() {
	case $1 in
	--allow | --deny | --allow-private | --policy | --dns | --resolve | --upstream | --resolver | --idle-timeout | \
		--max-connections) keep SBX_POLICY "$1" "$2" ;;
	*) return 1 ;;
	esac
}

apply_policy() {
	[ -n "$SBX_POLICY" ] || return 0
	eval "\"\$SBX_BIN/sbx-egress\" on -s \"\$SBX_ID\" $SBX_POLICY" >/dev/null
}
