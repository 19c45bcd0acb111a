#include "base/progress.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/scope.h"
#include "base/units.h"

enum { FIRST_MS = 500, EVERY_MS = 200 };

static bool enabled;
static atomic_bool shown;
static atomic_int_least64_t total, due;

void
sbx_progress_start(void)
{
	enabled = isatty(STDERR_FILENO);
	due = sbx_now() + FIRST_MS;
}

void
sbx_progress_stop(void)
{
	enabled = false;
}

void
sbx_progress_add(size_t bytes)
{
	if (!enabled)
		return;

	int64_t now = sbx_now(), when = due;
	total += (int64_t)bytes;
	if (now >= when && atomic_compare_exchange_strong(&due, &when, now + EVERY_MS)) {
		fprintf(stderr, "\r%s: %.1f MiB\033[K", program_invocation_short_name,
		    (double)total / SBX_MIB);
		shown = true;
	}
}

void
sbx_progress_clear(void)
{
	if (atomic_exchange(&shown, false))
		fputs("\r\033[K", stderr);
}
