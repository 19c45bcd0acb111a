# For tests that fill the disk of SBX_HOME. They need root.
# shellcheck disable=SC2154 # common.bash sets them

# on_small_home SIZE FUNCTION runs the function in a mount namespace where SBX_HOME is a tmpfs of that size.
# It has the helpers of this file, and those of common.bash that do not need bats.
on_small_home() {
	need_root 'a mount namespace'
	own_home
	mkdir -m 700 home
	unshare --mount --propagation private bash -ec "
		$(declare -f "$2" fill_home empty_home fails_with is_salvaged eventually field gone inside is keeper_pid not)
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
	grep -qE -e "$1" said || { cat said >&2 && return 1; }
}

# is_salvaged WORDS: sandbox $id has ended for its host's disk, runs nothing more, and still has the file "kept".
is_salvaged() {
	fails_with "the host's disk.* $1.*--salvage" inside 'touch ran'
	fails_with --salvage sbx-fs get -s "$id" kept kept
	fails_with --salvage sbx-fs put -s "$id" /etc/passwd ran
	[ ! -e kept ]
	sbx-fs get -s "$id" --salvage kept kept
	seq 100000 | cmp - kept
	fails_with not_found sbx-fs get -s "$id" --salvage ran ran
	sbx-ctl stop "$id"
	gone "$id"
	[ "$(sbx-ls --all -o reason "$id")" = disk ]
}
