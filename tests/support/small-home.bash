# For tests that fill the disk of SBX_HOME. They need root.
# shellcheck disable=SC2154 # common.bash sets them

# on_small_home SIZE FUNCTION runs the function in a mount namespace where SBX_HOME is a tmpfs of that size.
# It has the helpers of this file, and those of common.bash that do not need bats.
on_small_home() {
	need_root 'a mount namespace'
	own_home
	mkdir -m 700 home
	unshare --mount --propagation private bash -ec "
		$(declare -f "$2" fill_home empty_home fails_with eventually field gone inside is keeper_pid not)
		mount -t tmpfs -o size=$1,mode=700 small home
		trap 'empty_home; sbx-ctl stop --all >/dev/null' EXIT
		trap 'echo \"failed: \$BASH_COMMAND\" >&2' ERR
		set -E
		[ -z \"\${SBX_TEST_KERNELS-}\" ] || cp -R \"\$SBX_TEST_KERNELS\" home/kernels
		$2" 3>&-
}

fill_home() {
	fallocate -l "$(df -B1 --output=avail home | tail -n 1 | tr -d ' ')" "home/ballast.$RANDOM" 2>/dev/null || true
	not cat /dev/zero >>home/ballast.rest 2>/dev/null
}

empty_home() { rm -f home/ballast.*; }

# fails_with PATTERN COMMAND... asserts that it fails, and that what it says matches.
fails_with() {
	if "${@:2}" >said 2>&1; then
		echo "did not fail: ${*:2}" >&2
		return 1
	fi
	grep -qE "$1" said || { cat said >&2 && return 1; }
}
