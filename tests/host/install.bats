#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common
load ../support/install

# Each file that names it has its own way to spell this.
AWKWARD="$BATS_FILE_TMPDIR/100% a & [b]"

setup_file() {
	make_here PREFIX="$AWKWARD" install
}

@test "make install stages under any prefix, and uninstall takes back all that and no more" {
	settings=(DESTDIR="$PWD/a stage" PREFIX=/opt/sbx)
	top='a stage/opt/sbx'
	mkdir -p "$top/share/doc/sbx"
	echo mine >"$top/share/doc/sbx/notes"
	(umask 077 && make_here "${settings[@]}" install)

	[ "$(env -i SBX_HOME="$SBX_HOME" "$top/bin/sbx-run" -- echo ok </dev/null)" = ok ]
	[ "$(find "$top"/{bin,libexec/sbx}/* -printf '%f\n' | sort)" = "$(find "$ROOT"/build/bin/* -printf '%f\n' | sort)" ]
	cmp "$ROOT/LICENSE" "$top/share/doc/sbx/LICENSE"
	[ "$(find "$top/share/man" -type f -printf '%f\n' | sort)" = "$(cd "$ROOT/man" && printf '%s\n' *.[1-8] | sort)" ]
	[ -z "$(find "$top"/{bin,lib,libexec,share/sbx} ! -perm -444)" ]
	grep -qF ' /opt/sbx/bin/sbx-prewarm ' "$top/share/doc/sbx/examples/crontab"
	not grep -rIlE "/usr/local/(bin|share)|@PROGRAMS@|$PWD" "$top"/{lib,share/{bash-completion,zsh,sbx,doc/sbx/examples}}

	make_here "${settings[@]}" uninstall
	[ "$(find 'a stage' ! -type d)" = "$top/share/doc/sbx/notes" ]
	[[ ! -e $top/libexec/sbx && ! -e $top/share/sbx && ! -e $top/share/doc/sbx/examples ]]
}

@test "what is installed is stripped, and comes to 12 MB at most" {
	[ "$(du -sb "$AWKWARD" | cut -f 1)" -le 12000000 ]
	readelf -SW "$AWKWARD"/{bin/sbx-{boot,ls},libexec/sbx/sbx-agent} >sections
	grep -qF .text sections
	not grep -E '\.symtab|\.debug' sections
}

@test "installing replaces an agent among the tools by one in libexec, which they find after a move" {
	install -D /bin/false first/bin/sbx-agent
	make_here PREFIX="$PWD/first" install
	[[ ! -e first/bin/sbx-agent && -x first/libexec/sbx/sbx-agent ]]

	mv first second
	ln -s second/bin/sbx-run sbx-run
	[ "$(./sbx-run -- echo ok </dev/null)" = ok ]
	rm second/libexec/sbx/sbx-agent
	run -125 ./sbx-run -- echo ok </dev/null
	[[ $output == *sbx-agent* ]]
}

@test "a ~ that the shell left in the prefix makes no directory of that name" {
	# shellcheck disable=SC2088
	run ! make_here PREFIX='~/.local' install
	[[ $output == *'write $HOME'* && ! -e $ROOT/~ ]]
}

@test "systemd finds no fault in the unit, whose program is under the prefix" {
	command -v systemd-analyze >/dev/null || skip 'systemd is not installed'
	unit=$AWKWARD/lib/systemd/system/sbx-serve.service
	run -0 systemd-analyze verify --man=no "$unit"
	[[ $output != *sbx-serve* ]]

	rm "$AWKWARD/share/sbx/supervise"
	run ! systemd-analyze verify --man=no "$unit"
	[[ $output == *"$AWKWARD/share/sbx/supervise"* ]]
}

@test "the AppArmor profile names just the tools that can make a user namespace" {
	line=$(grep '^profile sbx "' "$AWKWARD/share/sbx/apparmor")
	[[ $line =~ ^'profile sbx "'"$BATS_FILE_TMPDIR"'/100% a & \[b\]/bin/{'(.*)'}"' ]]
	# The agent inherits the profile of the tool that starts it.
	makers=$(cd "$ROOT/build/bin" && find -- * -type f -exec grep -l 'user namespaces are blocked' {} + | grep -vx sbx-agent)
	diff <(tr , '\n' <<<"${BASH_REMATCH[1]}" | sort) <(sort <<<"$makers")
}

@test "configure names a missing library's Debian package" {
	mkdir -p hidden
	echo '#error missing' >hidden/seccomp.h
	run ! "$ROOT/build/configure" --srcdir="$ROOT" CPPFLAGS="-I$PWD/hidden"
	[[ $output == *'libseccomp: Debian package libseccomp-dev'* ]]
}

# static_programs prints the names of those that need no loader.
static_programs() {
	for program in "$ROOT"/build/bin/*; do
		if [[ ! -L $program && $(head -c 2 "$program") != '#!' && $(readelf -lW "$program") != *INTERP* ]]; then
			echo "${program##*/}"
		fi
	done
}

@test "only the agent and the start path are static" {
	expected='fc-snap sbx-agent sbx-boot sbx-exec sbx-pool'
	! grep -qx 'ENABLE_STATIC = no' "$ROOT/build/config.mk" || expected=sbx-agent
	[ "$(static_programs | xargs)" = "$expected" ]
}

@test "no host tool has a copy of libarchive or OpenSSL, which security updates would miss" {
	copied=' [Tt] _*(archive_read|archive_entry|EVP_|OPENSSL_|SSL_)'
	nm "$ROOT/build/bin/sbx-agent" | grep -E "$copied" >/dev/null
	for program in "$ROOT"/build/bin/*; do
		[[ $program != */sbx-agent && $(head -c 2 "$program") != '#!' ]] || continue
		nm "$program" >symbols
		not grep -E "$copied" symbols
	done
	readelf -d "$ROOT/build/bin/sbx-fs" | grep 'NEEDED.*libarchive'
}

@test "random bytes come from the C library, which keeps no state for a clone to repeat" {
	# That of libbsd has the same name, and comes with arc4random_stir.
	nm "$ROOT/build/bin/sbx-agent" >symbols
	grep -qw __arc4random_buf symbols
	not grep arc4random_stir symbols
	nm -D "$ROOT/build/bin/sbx-token" | grep -q ' arc4random_buf@GLIBC'
}

@test "the tools are hardened" {
	for tool in sbx-agent sbx-exec sbx-boot-ns; do
		readelf -dW "$ROOT/build/bin/$tool" | grep -q 'Flags: NOW PIE'
		readelf -sW "$ROOT/build/bin/$tool" | grep -q __stack_chk_fail
	done
}
