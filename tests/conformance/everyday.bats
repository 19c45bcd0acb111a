#!/usr/bin/env bats
# Ordinary programs give what they give on the host. They run in the host image, or in the tar file that
# SBX_TEST_IMAGE names. "auto" may take only a provider that passes.
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

setup_file() {
	[ -n "${SBX_TEST_IMAGE-}" ] || return 0
	BATS_TEST_TMPDIR=$BATS_FILE_TMPDIR common_setup
	sbx-image import debian "$SBX_TEST_IMAGE"
}

teardown_file() {
	[ -z "${SBX_TEST_IMAGE-}" ] || SBX_HOME=$SHARED_HOME sbx-image remove debian
}

setup() {
	common_setup
	image=${SBX_TEST_IMAGE:+debian}
	[ -n "$image" ] || needs 'host image'
	image=${image:-host}
}

host_has() {
	local program
	for program; do
		PATH=$SYSTEM_PATH command -v "$program" >/dev/null || skip "$program is not installed"
	done
}

# on_host SCRIPT runs it here, with the environment that it has inside.
on_host() (
	mkdir here home
	cd here || exit
	umask 022
	set -o pipefail
	env -i PATH=$SYSTEM_PATH LANG=C.UTF-8 HOME="$BATS_TEST_TMPDIR/home" bash -c "$1" </dev/null 2>&1 | cat
)

# as_on_host NAME compares all that a script of tests/everyday prints here and in a sandbox. The jobs of one
# run share the host's answer.
as_on_host() {
	local script expected=${SBX_TEST_SHARED:-$PWD}/everyday-$EUID-$1
	script=$(<"$ROOT/tests/everyday/$1.sh")
	if [ ! -e "$expected" ]; then
		on_host "$script" >printed || { cat printed && return 1; }
		cp printed "$expected.$$" && mv "$expected.$$" "$expected"
	fi
	[ -s "$expected" ]
	run -0 --separate-stderr sbx-run -i "$image" -- bash -c "exec 2>&1; $script" </dev/null
	diff -u "$expected" - <<<"$output"
}

@test "GNU coreutils" {
	needs 'GNU ls'
	as_on_host coreutils
}

@test "tar" {
	as_on_host tar
}

@test "git" {
	host_has git
	as_on_host git
}

@test "git takes a checkout that was put in, whichever account works on it" {
	host_has git
	git init -q repo
	for account in user root; do
		run -0 --separate-stderr sbx-run -i "$image" -u $account --put repo/. -c 'git status --short --branch' </dev/null
		[[ $output == '## '* ]]
	done
}

@test "configure and make" {
	host_has autoconf make gcc
	needs 'GNU ls'
	as_on_host configure
}

@test "gcc" {
	host_has gcc
	as_on_host gcc
}

@test "Python" {
	PATH=$SYSTEM_PATH python3 -c 'import ensurepip, pytest' || skip 'python3-venv or python3-pytest is not installed'
	as_on_host python
}

@test "Node" {
	host_has node
	as_on_host node
}

@test "Java" {
	host_has javac
	as_on_host java
}

@test "sudo" {
	[ "$image" != host ] || skip 'the host image lets nobody use sudo'
	needs setuid
	boot -i "$image"
	need_separate_accounts
	script=$(<"$ROOT/tests/everyday/sudo.sh")
	run -0 sbx-exec -s "$id" -n -- bash -c "$script"
	[ "$(paste -sd , <<<"$output")" = 'root,nobody,root,only root can read it,piped' ]
	if [ "$SBX_PROVIDER" = docker ]; then
		plain=$(docker inspect -f '{{.Image}}' "sbx-$id")
		docker run --rm --network host -u user -w /home/user --entrypoint bash "$plain" -c "$script" | diff - <(echo "$output")
	fi
}

@test "a JVM sizes its heap by --memory, and finds --cpus" {
	host_has javac
	cat >Churn.java <<-'END'
		public class Churn {
		    public static void main(String[] args) {
		        byte[][] live = new byte[960][];
		        for (int i = 0; i < 20000; i++) live[i % live.length] = new byte[64 << 10];
		        System.out.println((Runtime.getRuntime().maxMemory() >> 20) + " " + Runtime.getRuntime().availableProcessors());
		    }
		}
	END
	javac --release 17 Churn.java
	boot_limited --memory 256M --cpus 1 -i "$image"
	sbx-fs put -s "$id" Churn.class .
	for options in '' -Xmx128m; do
		# There --memory is the whole machine, of which the workload gets about 140M.
		[ -z "$options" ] || ! is_vm || continue
		run -0 inside "java $options Churn"
		# A virtual machine's kernel takes its share first.
		((${output% *} >= $(is_vm && echo 64 || echo 90) && ${output% *} <= 128 && ${output#* } == 1))
	done
}

@test "nproc, Python, Node and lscpu find the sandbox's processors and memory" {
	host_has python3 node
	boot_limited --memory 256M --cpus 1 -i "$image"
	[ "$(inside 'nproc; python3 -c "import os; print(len(os.sched_getaffinity(0)))"' | xargs)" = '1 1' ]
	run -0 inside 'node -p "Math.min(os.totalmem(), process.constrainedMemory() || Infinity) / 2 ** 20"'
	((${output%.*} > 180 && ${output%.*} <= 256))
	inside 'lscpu | grep -q "^Architecture"'
	offers 'own /proc' || return 0
	[ "$(inside 'python3 -c "import os; print(os.cpu_count())"; node -p "os.cpus().length"' | xargs)" = '1 1' ]
	(($(inside 'node -p "os.totalmem() >> 20"') <= 256))
	for account in user root; do
		run -0 --separate-stderr sbx-exec -s "$id" -n -u $account -- python3 -c 'import os
print(*(os.sysconf(f"SC_{kind}PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20 for kind in ("", "AV")))'
		((${output% *} > 180 && ${output% *} <= 256 && ${output#* } > 0 && ${output#* } <= ${output% *}))
	done
}

@test "GNU sort sizes its buffer by --memory" {
	[ "$SBX_PROVIDER" = ns ] || skip 'elsewhere sbx does not answer sysinfo(2) itself'
	boot_limited --memory 64M -i "$image"
	[ "$(inside 'seq 3000000 >lines && sort -r lines | head -n 1')" = 999999 ]
}

@test "a Go program finds --cpus" {
	[ -x "${SBX_TEST_SDK-}/processors" ] || skip 'it is not built: run "tests/run.sh all"'
	boot_limited --cpus 1 -i "$image"
	sbx-fs put -s "$id" "$SBX_TEST_SDK/processors" .
	[ "$(inside ./processors)" = '1 1' ]
}

@test "a file larger than --memory can be read through mmap" {
	boot_limited --memory 256M -i "$image"
	run -0 inside 'head -c 400M /dev/zero >large && python3 -c "import mmap, zlib
with open(\"large\") as file: print(zlib.adler32(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)) >> 16)"'
	[ "$output" = $(((400 << 20) % 65521)) ]
}
