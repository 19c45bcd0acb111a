/* What a guest and its VMM or runtime print, of which only the end is kept. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

#define SBX_CONSOLE_FILE "console.log"
#define SBX_CONSOLE_MAX_FILE 32768
#define SBX_FLOOD "the guest flooded its console"

struct sbx_console {
	int log;
	struct sbx_buf tail;
	int64_t allowance; /* negative after a flood */
	int64_t second;
};

struct sbx_console sbx_console_new(int log);
/* Returns false once, when too much has come too fast. Nothing is kept after that. */
bool sbx_console_add(struct sbx_console *c, const char *data, size_t len);
/* Sets the message to the last lines, which may be none. */
void sbx_console_last_words(const struct sbx_console *c, struct sbx_error *words);
