#include "base/progress.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/scope.h"
#include "base/units.h"

enum { FIRST_MS = 500, EVERY_MS = 200 };

static atomic_bool enabled, shown;
static atomic_int_least64_t total, due;
static struct {
	void (*describe)(void *arg, char *text, size_t size);
	void *arg;
} watched;

static void
draw(const char *text)
{
	flockfile(stderr);
	if (enabled) {
		fprintf(stderr, "\r%s: %s\033[K", program_invocation_short_name, text);
		shown = true;
	}
	funlockfile(stderr);
}

void
sbx_progress_start(void)
{
	enabled = isatty(STDERR_FILENO);
	due = sbx_now() + FIRST_MS;
}

static void *
keep_drawing(void *arg)
{
	char text[80];

	for (usleep(FIRST_MS * 1000); enabled; usleep(EVERY_MS * 1000)) {
		watched.describe(watched.arg, text, sizeof(text));
		draw(text);
	}
	return NULL;
}

void
sbx_progress_watch(void (*describe)(void *arg, char *text, size_t size), void *arg)
{
	pthread_t thread;

	watched.describe = describe;
	watched.arg = arg;
	sbx_progress_start();
	if (enabled && pthread_create(&thread, NULL, keep_drawing, NULL) == 0)
		pthread_detach(thread);
}

void
sbx_progress_stop(void)
{
	enabled = false;
	if (watched.describe == NULL)
		return;
	flockfile(stderr);
	sbx_progress_clear();
	funlockfile(stderr);
}

void
sbx_progress_add(size_t bytes)
{
	if (!enabled)
		return;

	int64_t now = sbx_now(), when = due;
	total += (int64_t)bytes;
	if (now >= when && atomic_compare_exchange_strong(&due, &when, now + EVERY_MS)) {
		char text[32];

		snprintf(text, sizeof(text), "%.1f MiB", (double)total / SBX_MIB);
		draw(text);
	}
}

void
sbx_progress_clear(void)
{
	if (atomic_exchange(&shown, false))
		fputs("\r\033[K", stderr);
}

void
sbx_progress_yield(void)
{
	if (shown && isatty(STDOUT_FILENO))
		sbx_progress_clear();
}
