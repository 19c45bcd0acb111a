#!/bin/sh
# installed.sh [BINDIR] tries an installed sbx as a new user would.
set -eux
PATH=${1:+$1:}$PATH
cd

[ "$(sbx-run -- echo ok </dev/null)" = ok ]
bin=$(dirname "$(command -v sbx-run)")
# Each shared library that a tool needs is there.
for program in "$bin"/sbx-* "$bin"/../libexec/sbx/*; do "$program" --version >/dev/null; done
[ -n "${SBX_TEST_NO_MAN-}" ] || man sbx-exec | grep -q '^ *sbx-exec .* command'
