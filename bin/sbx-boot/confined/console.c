#include "sbx-boot/confined/console.h"

#include <string.h>

#include "base/io.h"
#include "base/units.h"

enum { KEPT = SBX_CONSOLE_MAX_FILE / 2, SHOWN = 600 };
/* Each byte costs the host an exit from the guest. */
enum { BURST = 128 << 10, BYTES_PER_SECOND = 64 };

struct sbx_console
sbx_console_new(int log)
{
	return (struct sbx_console){ .log = log, .allowance = BURST, .second = sbx_now() / 1000 };
}

/* The file is a copy of the tail. A full disk only costs the copy. */
static void
keep(struct sbx_console *c, const char *data, size_t len)
{
	sbx_buf_add(&c->tail, data, len);
	if (c->tail.len <= SBX_CONSOLE_MAX_FILE) {
		sbx_write_all(c->log, data, len);
		return;
	}
	sbx_buf_drop(&c->tail, c->tail.len - KEPT);
	if (ftruncate(c->log, 0) == 0)
		sbx_write_all(c->log, c->tail.data, c->tail.len);
}

bool
sbx_console_add(struct sbx_console *c, const char *data, size_t len)
{
	int64_t now = sbx_now() / 1000;

	if (c->allowance < 0)
		return true;
	keep(c, data, len);
	c->allowance = SBX_MIN(c->allowance + (now - c->second) * BYTES_PER_SECOND, BURST) - (int64_t)len;
	c->second = now;
	return c->allowance >= 0;
}

static void
show(struct sbx_buf *shown, const char *at, const char *end)
{
	for (; at < end; at++) {
		if (*at == '\n')
			sbx_buf_puts(shown, " | ");
		else if (*at != '\r' && *at != '\0')
			sbx_buf_add(shown, at, 1);
	}
}

/* Between an oops and its panic lie a trace and the registers, so the lines that name the fault go first. */
static void
show_fault(struct sbx_buf *shown, const char *start, const char *panic)
{
	static const char *const marks[] = { "Oops: ", "RIP: " };

	for (size_t i = 0; i < SBX_COUNT(marks); i++) {
		if ((start = memmem(start, (size_t)(panic - start), marks[i], strlen(marks[i]))) == NULL)
			return;
		show(shown, start, start + SBX_MIN(strcspn(start, "\r\n"), SHOWN / 6));
		sbx_buf_puts(shown, " | ");
	}
}

void
sbx_console_last_words(const struct sbx_console *c, struct sbx_error *words)
{
	SBX_AUTOBUF struct sbx_buf shown = { 0 };
	const char *start = c->tail.len > 0 ? c->tail.data : "", *end = start + c->tail.len;
	/* What follows a panic's first line is a trace that would push it out of sight. */
	const char *panic = memmem(start, c->tail.len, "Kernel panic", strlen("Kernel panic"));

	if (panic == NULL)
		panic = memmem(start, c->tail.len, "panic: ", strlen("panic: "));
	if (panic != NULL) {
		end = panic + strcspn(panic, "\r\n");
		show_fault(&shown, start, panic);
		start = shown.len > 0 ? panic : start;
	}
	while (end > start && (end[-1] == '\n' || end[-1] == '\r'))
		end--;
	show(&shown, end - SBX_MIN(end - start, SHOWN - (ptrdiff_t)shown.len), end);
	sbx_error_set(words, SBX_INTERNAL, "%s", shown.len > 0 ? shown.data : "");
}
