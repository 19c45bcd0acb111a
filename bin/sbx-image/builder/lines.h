/* The lines of a text file as people save it: with or without a byte order mark, and with any line ending. */
#pragma once

#include "base/buf.h"

struct sbx_lines {
	struct sbx_buf text;
	char *next;
	size_t number; /* of the latest line */
};

#define SBX_AUTOLINES SBX_AUTO(sbx_lines_free)
int sbx_lines_open(struct sbx_lines *l, const char *text, size_t len, struct sbx_error *e);
void sbx_lines_free(struct sbx_lines *l);
/* Returns a line without its ending, which the caller may change, or NULL after the last. */
char *sbx_lines_next(struct sbx_lines *l);

#define SBX_BLANKS " \t\v\f\r"
/* Cuts the blanks off both ends. */
char *sbx_trim(char *s);
