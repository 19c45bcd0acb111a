#include "sbx-boot/keeper/console.h"

#include <pthread.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"

enum { KEPT = 16384, SHOWN = 600 };
/* Each byte costs the host an exit from the guest. */
enum { BURST = 128 << 10, BYTES_PER_SECOND = 64 };

static struct {
	int fd, log;
	void (*on_flood)(void);
	pthread_mutex_t lock;
	pthread_cond_t ended;
	bool open;
	struct sbx_buf tail;
} console = { .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER };

/* The file is a copy of the tail. A full disk only costs the copy. */
static void
keep(const char *data, size_t len)
{
	sbx_buf_add(&console.tail, data, len);
	if (console.tail.len <= 2 * (size_t)KEPT) {
		sbx_write_all(console.log, data, len);
		return;
	}
	sbx_buf_drop(&console.tail, console.tail.len - KEPT);
	if (ftruncate(console.log, 0) == 0)
		sbx_write_all(console.log, console.tail.data, console.tail.len);
}

static void *
keep_tail(void *arg)
{
	int64_t allowance = BURST, second = sbx_now() / 1000;
	char data[4096];

	for (ssize_t n; (n = sbx_read_some(console.fd, data, sizeof(data))) > 0;) {
		int64_t now = sbx_now() / 1000;

		if (allowance < 0)
			continue;
		keep(data, (size_t)n);
		allowance = SBX_MIN(allowance + (now - second) * BYTES_PER_SECOND, BURST) - n;
		second = now;
		if (allowance < 0 && console.on_flood != NULL)
			console.on_flood();
	}
	pthread_mutex_lock(&console.lock);
	console.open = false;
	pthread_cond_broadcast(&console.ended);
	pthread_mutex_unlock(&console.lock);
	return NULL;
}

int
sbx_console_start(int fd, int dir, void (*on_flood)(void), struct sbx_error *e)
{
	pthread_t thread;

	console.log = openat(dir, SBX_CONSOLE_FILE, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (console.log == -1)
		return sbx_fail(e, errno, "make " SBX_CONSOLE_FILE);
	console.fd = fd;
	console.on_flood = on_flood;
	console.open = true;

	int why = pthread_create(&thread, NULL, keep_tail, NULL);
	if (why == 0)
		return 0;
	console.open = false;
	return sbx_fail(e, why, "start a thread");
}

void
sbx_console_explain(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf shown = { 0 };

	pthread_mutex_lock(&console.lock);
	while (console.open)
		pthread_cond_wait(&console.ended, &console.lock);
	pthread_mutex_unlock(&console.lock);
	if (console.tail.len == 0)
		return;

	/* What follows a panic's first line is a trace that would push it out of sight. */
	const char *end = console.tail.data + console.tail.len;
	const char *panic = memmem(console.tail.data, console.tail.len, "Kernel panic",
	    strlen("Kernel panic"));
	if (panic == NULL)
		panic = memmem(console.tail.data, console.tail.len, "panic: ", strlen("panic: "));
	if (panic != NULL)
		end = panic + strcspn(panic, "\r\n");
	while (end > console.tail.data && (end[-1] == '\n' || end[-1] == '\r'))
		end--;
	for (const char *at = end - SBX_MIN(end - console.tail.data, SHOWN); at < end; at++) {
		if (*at == '\n')
			sbx_buf_puts(&shown, " | ");
		else if (*at != '\r' && *at != '\0')
			sbx_buf_add(&shown, at, 1);
	}
	if (shown.len > 0)
		sbx_error_set(e, e->code, "%s; the console ends: %s", e->msg, shown.data);
}
