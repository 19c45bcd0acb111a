#include "record/reader.h"

#include <endian.h>
#include <string.h>
#include <unistr.h>

#include "base/io.h"
#include "base/text.h"
#include "json/json.h"

enum { END = -1, INCOMPLETE = -2, CHUNK = 65536, MAX_BARE = 65536, TAKEN = 2 };

static const char bom[] = "\xef\xbb\xbf";

/* A lone surrogate or a final odd byte becomes invalid UTF-8, which is then refused as such. */
static void
decode_utf16(struct sbx_reader *r)
{
	size_t at = 0;

	while (r->raw.len - at >= 2) {
		size_t count = SBX_MIN((r->raw.len - at) / 2, 2);
		uint16_t units[2];
		ucs4_t c;

		memcpy(units, r->raw.data + at, 2 * count);
		for (size_t i = 0; i < count; i++)
			units[i] = r->encoding == SBX_UTF16LE ? le16toh(units[i]) : be16toh(units[i]);

		int used = u16_mbtoucr(&c, units, count);
		if (used == INCOMPLETE && !r->ended)
			break;
		sbx_utf8_add(&r->text, used > 0 ? c : units[0]);
		at += used == 2 ? 4 : 2;
	}
	sbx_buf_drop(&r->raw, at);
	if (r->ended && r->raw.len > 0)
		sbx_buf_puts(&r->text, "\xff");
}

static void
decode(struct sbx_reader *r)
{
	if (r->encoding == SBX_ENCODING_UNKNOWN) {
		if (r->raw.len < 2 && !r->ended)
			return;
		r->encoding = SBX_UTF8;
		if (sbx_after(r->raw.data, "\xff\xfe") != NULL)
			r->encoding = SBX_UTF16LE;
		if (sbx_after(r->raw.data, "\xfe\xff") != NULL)
			r->encoding = SBX_UTF16BE;
	}
	if (r->encoding != SBX_UTF8) {
		decode_utf16(r);
		return;
	}
	sbx_buf_add(&r->text, r->raw.data, r->raw.len);
	sbx_buf_resize(&r->raw, 0);
}

static void
flush_shortcut(const struct sbx_reader *r)
{
	if (r->shortcut != NULL)
		r->shortcut->flush(r->shortcut->arg);
}

static bool
more(struct sbx_json_source *src)
{
	struct sbx_reader *r = (struct sbx_reader *)src;

	flush_shortcut(r);
	while (r->text.len == src->len && !r->ended) {
		ssize_t n = sbx_read_some(r->fd, sbx_buf_room(&r->raw, CHUNK), CHUNK);

		if (n == -1)
			r->read_errno = errno;
		if (n > 0)
			sbx_buf_resize(&r->raw, r->raw.len + (size_t)n);
		r->ended = n <= 0;
		decode(r);
	}

	bool grew = r->text.len > src->len;
	src->data = r->text.data;
	src->len = r->text.len;
	return grew;
}

static int
peek_at(struct sbx_reader *r, size_t ahead)
{
	while (r->src.len - r->src.pos <= ahead)
		if (!more(&r->src))
			return END;
	return (unsigned char)r->src.data[r->src.pos + ahead];
}

static size_t
line_at(const struct sbx_reader *r, size_t pos)
{
	size_t line = r->line;

	for (size_t at = r->counted; at < pos; at++, line++) {
		const char *newline = memchr(r->text.data + at, '\n', pos - at);

		if (newline == NULL)
			break;
		at = (size_t)(newline - r->text.data);
	}
	return line;
}

/* Forgets what has been consumed, so that memory stays flat. */
static void
forget(struct sbx_reader *r)
{
	r->line = line_at(r, r->src.pos);
	r->counted = r->src.pos;
	if (r->src.pos < CHUNK || r->src.pos < r->text.len / 2)
		return;
	sbx_buf_drop(&r->text, r->src.pos);
	r->src.len = r->text.len;
	r->src.pos = r->counted = 0;
}

/* A byte order mark counts as space, since cat(1) leaves one where each file began. */
static int
skip_space(struct sbx_reader *r)
{
	for (;; forget(r)) {
		int ch = peek_at(r, 0);

		if (ch == ' ' || ch == '\t' || ch == '\r' || ch == '\n')
			r->src.pos++;
		else if (ch == 0xef && peek_at(r, 2) != END &&
		    sbx_after(r->src.data + r->src.pos, bom) != NULL)
			r->src.pos += 3;
		else
			return ch;
	}
}

static void
skip_line(struct sbx_reader *r)
{
	while (peek_at(r, 0) != END) {
		const char *from = r->src.data + r->src.pos;
		const char *newline = memchr(from, '\n', r->src.len - r->src.pos);

		r->src.pos = newline != NULL ? (size_t)(newline + 1 - r->src.data) : r->src.len;
		forget(r);
		if (newline != NULL)
			return;
	}
}

/* Skips a broken record's line, and the lines that can only continue it. */
static void
skip_debris(struct sbx_reader *r)
{
	int ch;

	do
		skip_line(r);
	while ((ch = peek_at(r, 0)) > 0 && strchr(" \t\"}],", ch) != NULL);
}

static int
refuse_at(const struct sbx_reader *r, size_t pos, struct sbx_error *e)
{
	return sbx_refuse(e, e->code, "line %zu: %s", line_at(r, pos), e->msg);
}

static int
check_text(const char *text, size_t len, struct sbx_error *e)
{
	if (memchr(text, '\0', len) != NULL)
		return sbx_refuse(e, SBX_INVALID, "NUL byte (UTF-16 needs a byte order mark)");
	return sbx_utf8_valid(text, len) ? 0 : sbx_refuse(e, SBX_INVALID, "invalid UTF-8");
}

static int
not_an_object(const struct sbx_reader *r, size_t pos, struct sbx_error *e)
{
	sbx_error_set(e, SBX_INVALID, "a record must be a JSON object");
	return refuse_at(r, pos, e);
}

static int
bare_record(struct sbx_reader *r, const char *text, size_t len, json_object **record)
{
	*record = sbx_json_object();
	sbx_json_set_bytes(*record, r->bare_key, text, len);
	return 1;
}

/* The line that starts here, and not with a blank, is left where it is. Returns its trimmed length. */
static ssize_t
measure_line(struct sbx_reader *r, struct sbx_error *e)
{
	size_t len = 0;

	for (const char *end = NULL; end == NULL && len <= MAX_BARE && peek_at(r, len) != END;) {
		const char *start = r->src.data + r->src.pos;

		end = memchr(start + len, '\n', r->src.len - r->src.pos - len);
		len = end != NULL ? (size_t)(end - start) : r->src.len - r->src.pos;
	}
	if (len > MAX_BARE) {
		sbx_error_set(e, SBX_LIMIT, "not JSON, and longer than %d bytes", MAX_BARE);
		return refuse_at(r, r->src.pos, e);
	}

	const char *text = r->src.data + r->src.pos;
	while (text[len - 1] == '\r' || text[len - 1] == ' ' || text[len - 1] == '\t')
		len--;
	return check_text(text, len, e) == 0 ? (ssize_t)len : refuse_at(r, r->src.pos, e);
}

static int
read_bare_line(struct sbx_reader *r, json_object **record, struct sbx_error *e)
{
	ssize_t len = measure_line(r, e);
	const char *text = r->src.data + r->src.pos;
	int result = len == -1 ? -1 : TAKEN;

	if (len != -1 && r->shortcut != NULL && r->shortcut->take(r->shortcut->arg, text, (size_t)len))
		r->shortcut->taken++;
	else if (len != -1 && r->bare_key == NULL)
		result = not_an_object(r, r->src.pos, e);
	else if (len != -1)
		result = bare_record(r, text, (size_t)len, record);
	skip_line(r);
	return result;
}

/* Reads an object, or a string that stands for a bare line. */
static int
read_value(struct sbx_reader *r, json_object **record, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *value = NULL;
	size_t start = r->src.pos;

	if (sbx_json_read(&r->src, &value, e) == 0) {
		const char *text = sbx_json_as_str(value);

		if (text != NULL && r->bare_key != NULL)
			return bare_record(r, text, strlen(text), record);
		if (json_object_is_type(value, json_type_object)) {
			*record = json_object_get(value);
			return 1;
		}
		return not_an_object(r, start, e);
	}

	size_t first = line_at(r, start), faulty = line_at(r, r->src.fault);
	if (faulty != first)
		sbx_error_set(e, e->code, "line %zu: %s (on line %zu)", first, e->msg, faulty);
	else
		refuse_at(r, start, e);
	if (!r->src.complete) {
		/* A cut-off line may have swallowed the next, so go back to where it began. */
		r->src.pos = start;
		r->state = r->state == SBX_AT_TOP ? SBX_IN_DEBRIS : SBX_AT_END;
		if (r->state == SBX_AT_END)
			sbx_error_set(e, e->code, "%s; the rest of the input is not read", e->msg);
	}
	return -1;
}

static int
next(struct sbx_reader *r, json_object **record, struct sbx_error *e)
{
	if (r->state == SBX_IN_DEBRIS) {
		skip_debris(r);
		r->state = SBX_AT_TOP;
	}
	while (r->state != SBX_AT_END) {
		forget(r);

		int ch = skip_space(r);
		if (r->state == SBX_AT_TOP) {
			if (ch == END)
				return 0;
			if (ch == '{' || ch == '"')
				return read_value(r, record, e);
			if (ch != '[')
				return read_bare_line(r, record, e);
			r->src.pos++;
			r->state = SBX_AT_FIRST_ITEM;
		} else if (ch == ']') {
			r->src.pos++;
			r->state = SBX_AT_TOP;
		} else if (r->state == SBX_AT_FIRST_ITEM || ch == ',') {
			r->src.pos += r->state == SBX_AFTER_ITEM;
			r->state = SBX_AFTER_ITEM;
			skip_space(r);
			return read_value(r, record, e);
		} else {
			r->state = SBX_AT_END;
			sbx_error_set(e, SBX_INVALID, "expected ',' or ']' after a record in an array");
			return refuse_at(r, r->src.pos, e);
		}
	}
	return 0;
}

static int
at_end(struct sbx_reader *r, struct sbx_error *e)
{
	int why = r->read_errno;

	r->read_errno = 0;
	return why != 0 ? sbx_fail(e, why, "read the input") : 0;
}

int
sbx_reader_next(struct sbx_reader *r, json_object **record, struct sbx_error *e)
{
	int result;

	*record = NULL;
	while ((result = next(r, record, e)) == TAKEN)
		continue;
	flush_shortcut(r);
	return result == 0 ? at_end(r, e) : result;
}

int
sbx_reader_line(struct sbx_reader *r, struct sbx_buf *line, size_t *number, struct sbx_error *e)
{
	if (skip_space(r) == END)
		return at_end(r, e);

	ssize_t len = measure_line(r, e);
	if (len == -1)
		return -1;
	*number = line_at(r, r->src.pos);
	line->len = 0;
	sbx_buf_add(line, r->src.data + r->src.pos, (size_t)len);
	skip_line(r);
	return 1;
}

void
sbx_reader_init(struct sbx_reader *r, int fd, const char *bare_key)
{
	*r = (struct sbx_reader){
		.src.more = more, .src.is_record = true, .fd = fd, .bare_key = bare_key, .line = 1
	};
}

void
sbx_reader_free(struct sbx_reader *r)
{
	sbx_buf_free(&r->raw);
	sbx_buf_free(&r->text);
}
