/* Variables and quotes in the words of a Dockerfile, by Docker's rules, which are not quite a shell's. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

/* execve(2) takes no longer string. */
#define SBX_WORD_MAX_BYTES ((128 << 10) - 1)

struct sbx_expansion {
	char escape;		     /* 0 for a word that is to be taken as it is */
	const struct sbx_list *vars; /* NAME=VALUE, or NULL to check only the syntax */
	bool document;		     /* in a here-document, quotes are text */
};

/* Adds the result to out. */
int sbx_expand(const struct sbx_expansion *how, const char *word, struct sbx_buf *out, struct sbx_error *e);
