/* Files on the receiver's side that were edited while the sender had its copy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "archive/reader.h"

struct sbx_edits {
	int64_t since_ms;
	bool rehearsed; /* all files have passed once, and are now being replaced */
	int64_t count;
	char first[512];

	/* What any copy has delivered is no edit. The ledger is a file that lists that, or -1. */
	int ledger;
	uint64_t *known; /* a hash table of its first known_bytes, which the caller frees */
	off_t known_bytes;
	uint64_t noted[512]; /* not yet in the ledger */
	size_t noted_count;
};

struct sbx_incoming {
	struct timespec mtime;
	mode_t mode;
	int64_t size; /* -1 for a link of either kind */
};

struct sbx_incoming sbx_incoming_of(const struct sbx_entry *entry);
/* Whether nothing but its content could tell it from this file. */
bool sbx_incoming_matches(const struct sbx_incoming *incoming, const struct stat *st);

/* Counts the file of that name if it is an edit that the incoming one would undo. */
int sbx_edits_look(struct sbx_edits *edits, int dir, const char *name, const struct sbx_incoming *incoming,
    const char *shown, struct sbx_error *e);
/* Fails if any was counted. */
int sbx_edits_refuse(const struct sbx_edits *edits, struct sbx_error *e);
/* Notes a file that this copy has made. The notes must be flushed before another copy can see the file. */
void sbx_edits_note(struct sbx_edits *edits, int dir, const char *name);
void sbx_edits_flush(struct sbx_edits *edits);
