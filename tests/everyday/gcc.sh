#!/bin/bash
# gcc, with threads, a shared library, a static program and a sanitizer.
set -euo pipefail

echo 'int twice(int n) { return 2 * n; }' >twice.c
cat >main.c <<'END'
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
static _Atomic int total;
static void *add(void *twice) { total += ((int (*)(int))twice)(3); return 0; }
int main(void) {
	pthread_t threads[7];
	void *twice = dlsym(dlopen("./libtwice.so", RTLD_NOW), "twice");
	for (int i = 0; i < 7; i++) pthread_create(&threads[i], 0, add, twice);
	for (int i = 0; i < 7; i++) pthread_join(threads[i], 0);
	printf("%d\n", total);
}
END
echo 'void *malloc(unsigned long); int main(int n, char **v) { char *p = malloc(1); return p[n]; }' >overflow.c
echo 'int main(void) { return *(volatile int *)0; }' >crash.c

gcc -O2 -shared -fPIC -o libtwice.so twice.c
gcc -O2 -pthread -o threads main.c
./threads
gcc -static -o crash crash.c
(ulimit -c 0 && ./crash; exit) 2>/dev/null || echo "crash: $?"
gcc -fsanitize=address -o overflow overflow.c
./overflow 2>report || grep -o -m 1 heap-buffer-overflow report
