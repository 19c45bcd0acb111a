#include "sbx-serve/multipart.h"

#include <string.h>

enum { MAX_BOUNDARY = 200 };

/* Browsers and Node do not escape a backslash, so one counts as an escape only where it must. */
static const char *
read_value(const char *c, struct sbx_buf *value)
{
	sbx_buf_puts(value, "");
	if (*c != '"') {
		sbx_buf_add(value, c, strcspn(c, "; \t"));
		return c + value->len;
	}
	for (c++; *c != '"'; c++) {
		if (*c == '\0')
			return NULL;
		c += c[0] == '\\' && (c[1] == '\\' || c[1] == '"');
		sbx_buf_add(value, c, 1);
	}
	return c + 1;
}

/* Adds the value that a field gives this parameter, if any. Returns whether the field is well-formed. */
static bool
find_parameter(const char *field, const char *wanted, struct sbx_buf *found)
{
	bool seen = false;

	for (const char *c = field + strcspn(field, ";"); *(c += strspn(c, "; \t")) != '\0';) {
		SBX_AUTOBUF struct sbx_buf value = { 0 };
		struct sbx_span key = { c, strcspn(c, "=;") };

		if (c[key.len] != '=' || (c = read_value(c + key.len + 1, &value)) == NULL ||
		    (seen && sbx_span_is(key, wanted)))
			return false;
		if (sbx_span_is(key, wanted)) {
			seen = true;
			sbx_buf_puts(found, value.data);
		}
	}
	return true;
}

int
sbx_multipart_start(struct sbx_multipart *m, const char *type, struct sbx_error *e)
{
	/* The first delimiter needs no line end before it. */
	sbx_buf_puts(&m->in, "\r\n");
	sbx_buf_puts(&m->delimiter, "\r\n--");
	if (!find_parameter(type, "boundary", &m->delimiter) || m->delimiter.len == 4 ||
	    m->delimiter.len > 4 + MAX_BOUNDARY)
		return sbx_refuse(e, SBX_INVALID, "a multipart body needs a boundary of 1 to %d bytes",
		    MAX_BOUNDARY);
	return 0;
}

void
sbx_multipart_add(struct sbx_multipart *m, const char *data, size_t len)
{
	sbx_buf_drop(&m->in, m->used);
	m->used = 0;
	if (!m->epilogue)
		sbx_buf_add(&m->in, data, len);
}

/* A head starts with what is left of the delimiter's line. */
static int
take_head(struct sbx_multipart *m, struct sbx_error *e)
{
	const char *start = m->in.data + m->used;
	size_t left = SBX_MIN(m->in.len - m->used, SBX_MULTIPART_MAX_HEAD);
	size_t len = sbx_http_head_length(start, left, &m->searched);

	if (len == 0)
		return left < SBX_MULTIPART_MAX_HEAD ?
		    0 :
		    sbx_refuse(e, SBX_INVALID, "the head of a multipart body's part is over 16 KiB");

	size_t first = strspn(start, " \t\r") + 1;
	struct sbx_span fields = { start + first, len - first };
	bool sound = start[first - 1] == '\n' && memchr(start, '\0', len) == NULL, described = false;
	sbx_buf_resize(&m->name, 0);
	sbx_buf_resize(&m->filename, 0);
	for (struct sbx_span name, value; sound && sbx_http_next_field(&fields, &name, &value);) {
		if (!sbx_span_is(name, "Content-Disposition"))
			continue;

		SBX_AUTOFREE char *text = sbx_must(strndup(value.data, value.len));
		sound = !described && find_parameter(text, "name", &m->name) &&
		    find_parameter(text, "filename", &m->filename);
		described = true;
	}
	if (!sound)
		return sbx_refuse(e, SBX_INVALID, "the head of a multipart body's part is malformed");
	m->used += len;
	m->searched = 0;
	m->state = SBX_MULTIPART_BODY;
	return SBX_PART_BEGINS;
}

/* Returns how much is surely data. Sets *ends if a delimiter follows that. */
static size_t
scan(const struct sbx_multipart *m, bool *ends)
{
	const char *start = m->in.data + m->used, *end = m->in.data + m->in.len;
	size_t len = m->delimiter.len;

	*ends = false;
	for (const char *at = start; (at = memmem(at, (size_t)(end - at), m->delimiter.data, len)) != NULL;
	     at++) {
		const char *after = at + len;

		/* A line that only starts like a delimiter is data. */
		if (end - after < 2 ||
		    (*ends = memcmp(after, "--", 2) == 0 || *after == ' ' || *after == '\t' ||
			    *after == '\r'))
			return (size_t)(at - start);
	}
	return (size_t)(end - start) > len ? (size_t)(end - start) - len : 0;
}

/* If the last delimiter was only the start of a line of data, the rest of the file would be lost. */
static int
check_end(struct sbx_multipart *m, struct sbx_error *e)
{
	if (m->epilogue || m->in.len - m->used <= strlen("--"))
		return 0;
	if (!(m->epilogue = strspn(m->in.data + m->used + strlen("--"), " \t\r\n") > 0))
		return sbx_refuse(e, SBX_INVALID, "the multipart boundary occurs in the data");
	return 0;
}

int
sbx_multipart_next(struct sbx_multipart *m, struct sbx_span *data, struct sbx_error *e)
{
	while (m->state == SBX_MULTIPART_PREAMBLE || m->state == SBX_MULTIPART_BODY) {
		bool ends;

		*data = (struct sbx_span){ m->in.data + m->used, scan(m, &ends) };
		m->used += data->len;

		bool wanted = data->len > 0 && m->state == SBX_MULTIPART_BODY;
		if (ends) {
			m->used += m->delimiter.len;
			m->state = m->in.data[m->used] == '-' ? SBX_MULTIPART_DONE : SBX_MULTIPART_HEAD;
		}
		if (wanted || !ends)
			return wanted ? SBX_PART_DATA : 0;
	}
	return m->state == SBX_MULTIPART_HEAD ? take_head(m, e) : check_end(m, e);
}

void
sbx_multipart_free(struct sbx_multipart *m)
{
	sbx_buf_free(&m->name);
	sbx_buf_free(&m->filename);
	sbx_buf_free(&m->delimiter);
	sbx_buf_free(&m->in);
}
