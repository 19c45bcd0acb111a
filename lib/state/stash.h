/*
 * Bytes that wait to be used. Once they are many they can move to a nameless file in the home, so that many
 * stashes take little memory. Where that file cannot be written, they stay in memory.
 */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

#define SBX_STASH_SMALL ((size_t)64 << 10)

/* Starts as zero, but for spills. */
struct sbx_stash {
	bool spills; /* it may use a file */
	bool in_file, lost;
	int file;
	size_t len;
	struct sbx_buf memory;
};

/* Adds or overwrites bytes. at is no more than its length. */
void sbx_stash_write(struct sbx_stash *s, size_t at, const char *bytes, size_t len);
/* Moves all of it to out, which is empty. */
int sbx_stash_take(struct sbx_stash *s, struct sbx_buf *out, struct sbx_error *e);
void sbx_stash_free(struct sbx_stash *s);
