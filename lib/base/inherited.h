/* What a process has from whoever started it, and must not pass on to a sandbox. */
#pragma once

#include "base/buf.h"

/*
 * Gives the calling process the same umask, signals, resource limits, priorities and personality as any other
 * caller would get, as far as the kernel lets it.
 */
void sbx_inherited_reset(void);
/* After that: names each thing that could not be undone and that programs will feel, or adds nothing. */
void sbx_inherited_describe(struct sbx_buf *out);
