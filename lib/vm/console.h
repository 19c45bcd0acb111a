/* A guest's console and its VMM's own output, of which only the end is kept. */
#pragma once

#include "base/error.h"

#define SBX_CONSOLE_FILE "console.log"

/* Reads fd in a thread, and keeps the file in dir. on_flood is called once if too much comes too fast. */
int sbx_console_start(int fd, int dir, void (*on_flood)(void), struct sbx_error *e);
/* Waits for the VMM's output to close, and adds its last lines to e. */
void sbx_console_explain(struct sbx_error *e);
