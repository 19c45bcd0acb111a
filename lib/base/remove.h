#pragma once

#include "base/error.h"

enum {
	/* Make unreadable directories of one's own readable first. */
	SBX_REMOVE_FORCE = 1,
	/*
	 * Keep the first few directories open until the process exits. Their names go at once, but
	 * the caller does not wait while the file system frees or discards their blocks.
	 */
	SBX_REMOVE_LAZY = 2,
};

/* Removes a tree of any depth without following links. A missing name is no error. */
int sbx_remove_tree(int dir, const char *name, int flags, struct sbx_error *e);
