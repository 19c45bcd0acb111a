#!/bin/bash
# autoconf's configure, which tries the system, and a parallel make.
set -euo pipefail

cat >configure.ac <<'END'
AC_INIT([sum], [1])
AC_CONFIG_HEADERS([config.h])
AC_PROG_CC
AC_PROG_INSTALL
AC_PROG_LN_S
AC_SYS_LONG_FILE_NAMES
AC_FUNC_FORK
AC_FUNC_MMAP
AC_FUNC_LSTAT
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
END
cat >Makefile.in <<'END'
check: sum
	./sum
sum: main.o add.o
	@CC@ -o $@ $^
END
echo 'int add(int a, int b) { return a + b; }' >add.c
printf '%s\n' '#include <stdio.h>' 'int add(int, int);' 'int main(void) { printf("%d\n", add(40, 2)); }' >main.c

ACLOCAL=true autoreconf --install 2>/dev/null
./configure -q
grep -E '^#define (HAVE_(WORKING|MMAP|LONG)|LSTAT)' config.h
make -s -j4 check
make -q sum && echo 'up to date'
touch -d '1 hour ago' sum
make -q sum || echo 'out of date'
