/* The work on a snapshot's files. For a root file system it is done in a user namespace, as its root. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define SBX_DIGEST_SIZE 65

/* The layers of an overlay, as directories. All but upper may be -1. */
struct sbx_layers {
	int upper, lower;
	int base; /* stays below the copy, which so keeps the whiteouts that hide its files */
};

/* Makes name in dir: one tree that shows what upper over lower does. Sockets are left out. */
int sbx_tree_merge(const struct sbx_layers *layers, int dir, const char *name, struct sbx_error *e);

/* What sbx_tree_digest does with a file's contents. */
enum sbx_hashing {
	SBX_HASH_INLINE, /* they go into the hash for each of the file's names */
	SBX_HASH_FILES,	 /* their own hash does, so a file with many names is read once */
	SBX_HASH_NOTHING /* they are not read, for a caller that wants only the size */
};

/*
 * Hashes a file or tree: names, types, modes, contents and user attributes, but not owners, times, where the
 * holes are, or which names are one file. Adds the space that it takes to *bytes, each file's once.
 */
int sbx_tree_digest(int dir, const char *name, enum sbx_hashing how, char digest[SBX_DIGEST_SIZE],
    int64_t *bytes, struct sbx_error *e);
