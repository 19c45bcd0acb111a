/* Asks the processor whether it can virtualise. /proc/cpuinfo has only what the kernel chose to use. */
#include <stdio.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

int
main(void)
{
#ifdef __x86_64__
	unsigned a, b, basic, extended, d;

	if (__get_cpuid(1, &a, &b, &basic, &d) && __get_cpuid(0x80000001, &a, &b, &extended, &d))
		return printf("vmx=%u svm=%u\n", basic >> 5 & 1, extended >> 2 & 1) < 0;
#endif
	return 1;
}
