#!/usr/bin/env bats
# The README and the manual say what the tools do.

load ../support/common
load ../support/examples

# Examples must work with the jq that the system has.
PATH=${PATH//"$QUICK_JQ:"/}

# The long options that these pages describe.
options_in() {
	grep -h '^\.' "$@" | grep -oE ' -[a-z][a-z-]+' | sed 's/^ /-/'
}

@test "the README's examples work" {
	run_examples "$ROOT/README.md"
}

@test "the manual's examples work" {
	for page in "$ROOT"/man/*.[1-8]; do
		# The first six have none. The rest need a kernel, a runtime, servers or an SDK, and their own suites run them.
		[[ $page == */sbx-templates.1 || ${page##*/} =~ ^(sbx-interpreter|sbx-bench|sbx-vm|sbx-install|sbx-security|sbx-image|sbx-pull|sbx-egress|sbx-serve|sbx-browser|sbx-desktop|sbx-boot-(qemu|gvisor|docker)|fc-boot)\. ]] || run_examples "$page"
	done
}

@test "every program answers --help and --version" {
	for program in "$BUILD"/bin/*; do
		run -0 --separate-stderr "$program" --help
		[[ $output =~ ^usage:\ (sbx|fc)- ]]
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
		if [[ $name == sbx-boot-* || $name == fc-boot ]]; then
			grep -q '^\.Xr sbx-boot 1' "$page"
			pages+=("$ROOT/man/sbx-boot.1")
		fi
		if grep -q '^\.Xr sbx-records 5' "${pages[@]}"; then
			pages+=("$ROOT/man/sbx-records.5")
		fi
		if grep -q '^\.Xr sbx-policy 5' "${pages[@]}"; then
			pages+=("$ROOT/man/sbx-policy.5" "$ROOT/man/sbx-egress.1")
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

@test "the tables of sbx-spec(5) have each field as the program has it" {
	"$BUILD/tests/spec-tables" >program
	# The second table's column of units is words, which the program does not have.
	sed -n 's/^\.It Li \(.* Ta .*\)/\1/p' "$ROOT/man/sbx-spec.5" | sed 's/ Ta /|/g; s/|Fl -/|/' |
		awk -F '|' -v OFS='|' 'NF == 5 { print $1, $3, $4, $5; next } { print }' >page
	[ -s page ]
	diff -u page program
}

@test "each threat of THREATS.md names a test that exists, and edits that still remove its guard" {
	[ -d "$ROOT/lib" ] || skip 'this copy of the tree has no source'
	/usr/bin/python3 -B "$ROOT/tests/guards/threats.py"
}

@test "the source map of CONTRIBUTING.md has each directory, and no other" {
	[ -d "$ROOT/lib" ] || skip 'this copy of the tree has no source'
	diff <(sed -n '/^## Source tree/,/^## /s/^| \([^|]*\) |.*/\1/p' "$ROOT/CONTRIBUTING.md" | grep -oE '[a-z0-9/-]+/' | sort) \
		<(cd "$ROOT" && printf '%s\n' {,lib/,tests/,bin/sbx-boot/,bin/sbx-egress/,bin/sbx-image/}*/ | grep -vxE '(build|lib|tests)/' | sort)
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
	done < <(grep -ohE 'Xr (sbx|fc)[a-z-]* [1-8]' "$ROOT"/man/*.[1-8] | sort -u)
}
