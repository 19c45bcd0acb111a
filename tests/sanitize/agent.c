/* Linked into a sanitized agent, which has no environment, no stderr, and in a helper perhaps another root.
 */
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "inherited.h"

__typeof__(sbx_close_others) __wrap_sbx_close_others, __real_sbx_close_others;
const char *__ubsan_default_options(void);
void __ubsan_on_report(void);

/* The search for leaks needs ptrace(2), and a symbolizer would not find the agent's file in the sandbox. */
const char *
__asan_default_options(void)
{
	return "detect_leaks=0:symbolize=0:quarantine_size_mb=4";
}

const char *
__ubsan_default_options(void)
{
	return "print_stacktrace=1:symbolize=0";
}

/* This holds only for the process that says it. */
void
__asan_on_error(void)
{
	__sanitizer_set_report_fd((void *)REPORT_FD);
}

void
__ubsan_on_report(void)
{
	__asan_on_error();
}

/* The line shows that reports would arrive. */
static __attribute__((constructor)) void
announce(void)
{
	close(FILES_FD);
	fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC);
	dprintf(REPORT_FD, "started\n");
}

void
__wrap_sbx_close_others(const int *keep, size_t count)
{
	int all[32] = { REPORT_FD };

	for (size_t i = 0; i < count; i++)
		all[1 + i] = keep[i];
	__real_sbx_close_others(all, 1 + count);
}
