/* Hashes of stored files. For a layer the work is done in a user namespace, as its root. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define SBX_DIGEST_SIZE 65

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

/* Beside an image's tree, "root": a record of its "hash" and "bytes". */
#define SBX_SUMMARY_FILE "summary"

int sbx_summary_write(int variant, struct sbx_error *e);
/* Hashes the tree again. A tree of format 1 has nothing to compare with, and passes. */
int sbx_summary_verify(int variant, struct sbx_error *e);
