/* Files on the receiver's side that were edited while the sender had its copy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"

struct sbx_edits {
	int64_t since_ms;
	bool rehearsed; /* all files have passed once, and are now being replaced */
	int64_t count;
	char first[512];

	/* What the same sender has delivered is no edit. The ledger is a file that lists that, or -1. */
	int ledger;
	struct sbx_buf earlier, delivered;
};

/* Counts the file if it is an edit that one with this modification time would undo. */
void sbx_edits_look(struct sbx_edits *edits, const struct stat *st, struct timespec incoming,
    const char *shown);
/* Fails if any was counted. */
int sbx_edits_refuse(const struct sbx_edits *edits, struct sbx_error *e);
/* Notes a file that this copy has made. */
void sbx_edits_note(struct sbx_edits *edits, int dir, const char *name);
/* Adds those to the ledger, and frees all. */
void sbx_edits_finish(struct sbx_edits *edits);
