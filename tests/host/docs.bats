#!/usr/bin/env bats
# The README, the manual and examples/ say what the tools do.

load ../support/common

# run_examples FILE runs each of its examples in a fresh directory. Lines that start with "#>" are
# the output to expect.
run_examples() {
	local dir script where
	dir=$(mktemp -d "$BATS_TEST_TMPDIR/examples.XXXXXX")
	EXAMPLES=$dir awk -f "$ROOT/tests/support/examples.awk" "$1"

	for script in "$dir"/*.sh; do
		[ -e "$script" ] || return 0
		where=${1#"$ROOT"/}:$(basename "$script" .sh)
		echo "running $where"
		mkdir "$script.d"
		(cd "$script.d" && timeout 60 sh -e "$script" </dev/null >"$script.out" 3>&-)
		if grep -q '^#>' "$script"; then
			sed -n 's/^#> \{0,1\}//p' "$script" | diff -u - "$script.out"
		fi
		no_sandboxes
		examples_run=$((examples_run + 1))
	done
}

# The long options that these pages describe.
options_in() {
	grep -h '^\.' "$@" | grep -oE ' -[a-z][a-z-]+' | sed 's/^ /-/'
}

@test "the README's examples work" {
	examples_run=0
	run_examples "$ROOT/README.md"
	[ "$examples_run" -gt 0 ]
}

@test "the manual's examples work" {
	for page in "$ROOT"/man/*.[1-8]; do
		# Its examples are the benchmarks.
		[[ $page != */sbx-bench.7 ]] || continue
		examples_run=0
		run_examples "$page"
		echo "${page##*/} has $examples_run"
		[ "$examples_run" -gt 0 ]
	done
}

@test "every program answers --help and --version" {
	for program in "$BUILD"/bin/*; do
		run -0 --separate-stderr "$program" --help
		[[ $output == 'usage: sbx-'* ]]
		run -0 --separate-stderr "$program" --version
		[[ $output =~ ^"${program##*/} "[0-9]+\.[0-9]+ ]]
	done
}

@test "every program has a page with each option of its --help" {
	for program in "$BUILD"/bin/*; do
		name=${program##*/}
		page=$(ls "$ROOT/man/$name".[18])
		# Shared options are described once, on a page that this one must refer to.
		pages=("$page")
		if [[ $name == sbx-boot-* ]]; then
			grep -q '^\.Xr sbx-boot 1' "$page"
			pages+=("$ROOT/man/sbx-boot.1")
		fi
		if grep -q '^\.Xr sbx-records 5' "${pages[@]}"; then
			pages+=("$ROOT/man/sbx-records.5")
		fi
		described=$(options_in "${pages[@]}")

		while read -r option; do
			grep -qxe "$option" <<<"$described" || {
				echo "${page##*/} lacks $option"
				return 1
			}
		done < <("$program" --help | grep -oE -e '--[a-z][a-z-]+')
	done
}

@test "the README and sbx(7) list every page, and every page referred to exists" {
	for page in "$ROOT"/man/*.[1-8]; do
		page=${page##*/}
		echo "looking for $page"
		grep -qF "(man/$page)" "$ROOT/README.md"
		[ "$page" = sbx.7 ] || grep -q "Xr ${page/./ }" "$ROOT/man/sbx.7"
	done
	while read -r _ name section; do
		ls "$ROOT/man/$name.$section"
	done < <(grep -ohE 'Xr sbx[a-z-]* [1-8]' "$ROOT"/man/*.[1-8] | sort -u)
}

@test "the example Makefile runs each test on a copy, and fails if one does" {
	mkdir src tests
	echo original >src/data
	echo 'echo changed >src/data; cat src/data' >tests/good.sh
	echo 'cat src/data; exit 1' >tests/bad.sh

	run -2 env -u MAKEFLAGS make -f "$ROOT/examples/sandboxed-tests.mk" -j2 -k
	[ "$(cat logs/good.log logs/bad.log src/data)" = $'changed\noriginal\noriginal' ]
	rm tests/bad.sh
	env -u MAKEFLAGS make -f "$ROOT/examples/sandboxed-tests.mk"
	no_sandboxes
}
