/* Shares the space of $SBX_HOME out among paths in it, as du(1) would count it. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"
#include "base/map.h"

struct sbx_share {
	char *path; /* relative to $SBX_HOME */
	size_t owner;
	bool garbage;
	int64_t bytes;
};

struct sbx_usage {
	struct sbx_share *shares;
	size_t count;
	struct sbx_map by_path;
};

void sbx_usage_free(struct sbx_usage *u);
/* Does nothing if the path has a share already. One that lies within another is taken out of that. */
void sbx_usage_claim(struct sbx_usage *u, const char *path, size_t owner, bool garbage);
const struct sbx_share *sbx_usage_find(struct sbx_usage *u, const char *path);
/*
 * Fills in the bytes. A file with several names counts for the first share that has it, and garbage comes
 * last. After a failure, the figures lack only what could not be read.
 */
int sbx_usage_measure(struct sbx_usage *u, int home, struct sbx_error *e);
