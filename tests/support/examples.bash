# shellcheck disable=SC2154 # common.bash sets ROOT

# run_examples FILE runs each of its examples in a fresh directory, and fails if it has none. Lines that
# start with "#>" are the output to expect. In a suite that has a kernel, "kernel" is its unpacked package.
run_examples() {
	local dir script
	dir=$(mktemp -d "$BATS_TEST_TMPDIR/examples.XXXXXX")
	EXAMPLES=$dir awk -f "$ROOT/tests/support/examples.awk" "$1"

	for script in "$dir"/*.sh; do
		echo "running ${1#"$ROOT"/}:$(basename "$script" .sh)"
		[ -e "$script" ]
		mkdir "$script.d"
		[ -z "${SBX_TEST_VMLINUZ-}" ] || ln -s "${SBX_TEST_VMLINUZ%/boot/*}" "$script.d/kernel"
		(cd "$script.d" && timeout 240 sh -e "$script" </dev/null >"$script.out" 3>&-)
		if grep -q '^#>' "$script"; then
			sed -n 's/^#> \{0,1\}//p' "$script" | diff -u - "$script.out"
		fi
		no_sandboxes
	done
}
