/* What must hold for every parser. */
#include <stdio.h>

#include "fuzz.h"
#include "record/record.h"

int report_fd = STDERR_FILENO;
struct sbx_error e, failure;

void
violated(const char *condition, const char *file, int line)
{
	dprintf(report_fd, "ERROR: %s:%d: not so: %s\nThe last error: %s\n", file, line, condition,
	    failure.msg);
	abort();
}

bool
is_harmless(const char *text, size_t len)
{
	for (size_t at = 0, n; at < len; at += n)
		if ((n = sbx_utf8_length(text + at, len - at)) == 0 ||
		    sbx_is_control(sbx_utf8_value(text + at, n)))
			return false;
	return true;
}

bool
succeeded(bool good)
{
	if (!good) {
		failure = e;
		REQUIRE(e.msg[0] != '\0' && is_harmless(e.msg, strlen(e.msg)) && e.code <= SBX_CANCELLED);
	}
	e.msg[0] = '\0';
	return good;
}

bool
same_bytes(const struct sbx_buf *a, const struct sbx_buf *b)
{
	return a->len == b->len && (a->len == 0 || memcmp(a->data, b->data, a->len) == 0);
}

void
check_printable(json_object *o)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	SBX_AUTOPUT json_object *back = NULL;

	sbx_record_format(o, NULL, &line);
	REQUIRE(strcspn(line.data, "\n") == line.len - 1);
	REQUIRE(GOT(back = sbx_json_parse(line.data, line.len, &e)) && json_object_equal(back, o));
}

void
check_keys(json_object *o, const char *keys)
{
	SBX_JSON_EACH(o, it) {
		SBX_AUTOBUF struct sbx_buf word = { 0 };

		sbx_buf_printf(&word, " %s ", it.key);
		REQUIRE(strstr(keys, word.data) != NULL);
	}
}
