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

/*
 * Hashes a file or tree: names, types, modes, contents and user attributes, but not owners, times or where
 * the holes are. Adds the space that it takes to *bytes.
 */
int sbx_tree_digest(int dir, const char *name, char digest[SBX_DIGEST_SIZE], int64_t *bytes,
    struct sbx_error *e);
