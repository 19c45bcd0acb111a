/* Splits input, in the forms that people save it, into records. */
#pragma once

#include "base/buf.h"
#include "json/check.h"

/* Lets a tool deal with plain lines as they are, where making records of them would take most of its time. */
struct sbx_shortcut {
	/* Returns whether it has dealt with the line, which is UTF-8 without NUL. */
	bool (*take)(void *arg, const char *line, size_t len);
	/* Called before the reader waits for input or returns. */
	void (*flush)(void *arg);
	void *arg;
	size_t taken;
};

struct sbx_reader {
	struct sbx_json_source src; /* a view of text; first, so that its callback finds the rest */
	int fd;
	const char *bare_key;	       /* the field that a plain line becomes, or NULL to refuse one */
	struct sbx_shortcut *shortcut; /* or NULL */
	struct sbx_buf raw;	       /* read, but not decoded yet */
	struct sbx_buf text;
	enum { SBX_ENCODING_UNKNOWN, SBX_UTF8, SBX_UTF16LE, SBX_UTF16BE } encoding;
	enum { SBX_AT_TOP, SBX_AT_FIRST_ITEM, SBX_AFTER_ITEM, SBX_IN_DEBRIS, SBX_AT_END } state;
	bool ended;
	int read_errno;
	size_t line, counted; /* the number of the line that holds text[counted] */
};

void sbx_reader_init(struct sbx_reader *r, int fd, const char *bare_key);
/*
 * Returns 1 with a record, 0 at the end, or -1 for input that is no record. After -1 it goes on
 * with what follows. It never waits for more input than the record in hand needs.
 */
int sbx_reader_next(struct sbx_reader *r, json_object **record, struct sbx_error *e);
/* For input that is all plain lines. Stores the next that is not blank, trimmed, and its number. */
int sbx_reader_line(struct sbx_reader *r, struct sbx_buf *line, size_t *number, struct sbx_error *e);
void sbx_reader_free(struct sbx_reader *r);
