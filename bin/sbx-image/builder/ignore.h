/* The patterns of a .dockerignore. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

/* Adds them to patterns, each after a '-', or after a '+' if it is an exception. */
int sbx_ignore_parse(const char *text, size_t len, struct sbx_list *patterns, struct sbx_error *e);

enum sbx_ignoring {
	SBX_KEPT,
	SBX_IGNORED,
	SBX_IGNORED_ITSELF, /* but an exception may keep something below it */
};

/* path is clean and relative. */
enum sbx_ignoring sbx_ignore_judge(const struct sbx_list *patterns, const char *path);

/* Makes out "" or "/a/b", going by the text alone. Returns false if a ".." would have left the root. */
bool sbx_path_within_root(const char *path, struct sbx_buf *out);
