/* What a guest and its VMM or runtime print, of which only the end is kept. */
#pragma once

#include "base/error.h"

#define SBX_CONSOLE_FILE "console.log"

/* Reads fd in a thread, and keeps the file in dir. on_flood, if any, is called once too much comes too fast.
 */
int sbx_console_start(int fd, int dir, void (*on_flood)(void), struct sbx_error *e);
/* Waits for the output to close, and adds its last lines to e. */
void sbx_console_explain(struct sbx_error *e);
