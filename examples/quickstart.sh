#!/bin/sh
# Installs the packages that sbx needs, builds it, and puts it to work.
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)

step() {
	printf '\n== %s\n' "$1"
}

# shellcheck source=/dev/null # it is checked by itself
. "$root/build-aux/common.sh"
# shellcheck disable=SC2086 # the list is meant to be split
need_packages $BUILD_PACKAGES

step 'Building'
make -s -C "$root" -j "$(nproc)" B=build >/dev/null
PATH=$root/build/bin:$PATH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' HUP INT TERM
cd "$work"

step 'A first sandbox: who it runs as, and what it can see'
sbx-run --no-stdin -c 'id; ps'

step "Compiling a program with the host's compiler, and copying it out"
cat >primes.c <<'END'
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char *argv[])
{
	int limit = atoi(argv[1]), count = 0;

	for (int n = 2; n < limit; n++) {
		int d = 2;

		while (d * d <= n && n % d != 0)
			d++;
		count += d * d > n;
	}
	printf("%d primes below %d\n", count, limit);
}
END
sbx-run --no-stdin -i host --put primes.c --get primes -- gcc -O2 -static -o primes primes.c
ls -l primes

# With --owner, the sandboxes end with this script even if it is killed before "stop".
step 'Running it in three sandboxes at once'
sbx-boot -n 3 --owner $$ | sbx-token derive | sbx-fs put primes . |
	sbx-exec -j3 -- ./primes 1000000 | sbx-ctl stop -o stdout

step 'Cutting off a command that never ends'
status=0
sbx-run --no-stdin --timeout 500ms -c 'while :; do :; done' || status=$?
echo "exit status $status"
[ "$status" = 124 ]

step 'Done'
cat <<END
The tools are in $root/build/bin.
sbx-doctor says which limits work on this host. For the manual: man -l '$root/man/sbx.7'
END
