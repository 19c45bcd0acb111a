#include "json/check.h"

#include <ctype.h>
#include <json-c/json.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistr.h>

#include "base/text.h"
#include "json/json.h"

enum { END = -1, INCOMPLETE = -2 };
/* What json-c and the tools' buffers take. An object comes with room for some keys. */
enum { BYTE_COST = 4, VALUE_COST = 100, CONTAINER_COST = 750, KEY_COST = 200, FREE_KEYS = 10 };

struct checker {
	struct sbx_json_source *src;
	size_t start, values, containers, members, costly_keys;
	bool flawed;	/* a fault was found that leaves the structure readable */
	bool pairs;	/* it has an escaped surrogate pair */
	bool name_keys; /* the slow search for the key that is repeated */
	struct sbx_error *e;
};

static int check_value(struct checker *c, int depth);

static bool
available(struct checker *c, size_t n)
{
	struct sbx_json_source *s = c->src;

	while (s->len - s->pos < n)
		if (s->more == NULL || s->len - c->start > SBX_JSON_MAX_BYTES || !s->more(s))
			return false;
	return true;
}

static inline int
peek(struct checker *c)
{
	struct sbx_json_source *s = c->src;

	return s->pos < s->len || available(c, 1) ? (unsigned char)s->data[s->pos] : END;
}

static bool
accept_char(struct checker *c, int wanted)
{
	if (peek(c) != wanted)
		return false;
	c->src->pos++;
	return true;
}

static void
skip_space(struct checker *c)
{
	for (int ch; (ch = peek(c)) == ' ' || ch == '\t' || ch == '\n' || ch == '\r';)
		c->src->pos++;
}

static int
broken(struct checker *c, enum sbx_code code, const char *why)
{
	c->src->fault = c->src->pos;
	if (c->src->pos - c->start > SBX_JSON_MAX_BYTES)
		return sbx_refuse(c->e, SBX_LIMIT, "record is larger than 64 MiB");
	return sbx_refuse(c->e, code, "%s", why);
}

static int
expected(struct checker *c, const char *what)
{
	struct sbx_error why;
	int ch = peek(c);

	if (ch == END)
		sbx_error_set(&why, SBX_INVALID, "expected %s, but the input ends", what);
	else if (isprint(ch))
		sbx_error_set(&why, SBX_INVALID, "expected %s, not '%c'", what, ch);
	else
		sbx_error_set(&why, SBX_INVALID, "expected %s, not byte 0x%02x", what, (unsigned)ch);
	return broken(c, SBX_INVALID, why.msg);
}

static void
flaw(struct checker *c, const char *why)
{
	if (!c->flawed)
		broken(c, SBX_INVALID, why);
	c->flawed = true;
}

static uint16_t
escaped_unit(const char *escape)
{
	return (uint16_t)strtoul((char[]){ escape[2], escape[3], escape[4], escape[5], '\0' }, NULL, 16);
}

/* Returns the UTF-16 unit that an escape names, any small number for a short escape, or -1. */
static int
check_escape(struct checker *c)
{
	int ch = peek(c);

	if (ch <= 0 || strchr("\"\\/bfnrtu", ch) == NULL)
		return expected(c, "an escape such as \\n or \\\\");
	c->src->pos++;
	if (ch != 'u')
		return ch;
	for (int i = 0; i < 4; i++, c->src->pos++)
		if (!isxdigit(peek(c)))
			return expected(c, "four hex digits after \\u");
	return escaped_unit(c->src->data + c->src->pos - 6);
}

static void
check_character(struct checker *c)
{
	struct sbx_json_source *s = c->src;
	ucs4_t character;
	int n;

	do
		n = u8_mbtoucr(&character, (const uint8_t *)s->data + s->pos, s->len - s->pos);
	while (n == INCOMPLETE && available(c, s->len - s->pos + 1));
	if (n < 0)
		flaw(c, "invalid UTF-8");
	s->pos += n > 0 ? (size_t)n : 1;
}

static int
check_string(struct checker *c, bool key)
{
	bool want_low = false;

	for (c->src->pos++;;) {
		int ch = peek(c), unit = 1;

		if (ch < ' ')
			return ch == '\n' || ch == '\r' || ch == END ?
			    broken(c, SBX_INVALID, "a string is not closed") :
			    broken(c, SBX_INVALID, "a control character in a string must be escaped");
		if (ch >= 0x80)
			check_character(c);
		else
			c->src->pos++;
		if (ch == '\\' && (unit = check_escape(c)) == -1)
			return -1;
		if (unit == 0 && key)
			flaw(c, "NUL in a key");
		if (want_low != (unit >= 0xdc00 && unit <= 0xdfff))
			flaw(c, "invalid UTF-8: an unpaired surrogate");
		c->pairs |= want_low;
		want_low = unit >= 0xd800 && unit <= 0xdbff;
		if (ch == '"')
			return 0;
	}
}

static int
check_digits(struct checker *c)
{
	size_t first = c->src->pos;

	for (int ch; (ch = peek(c)) >= '0' && ch <= '9';)
		c->src->pos++;
	return c->src->pos > first ? 0 : expected(c, "a digit");
}

static int
check_number(struct checker *c)
{
	struct sbx_json_source *s = c->src;
	const char *limit = accept_char(c, '-') ? "9223372036854775808" : "9223372036854775807";
	size_t first = s->pos;

	if (!accept_char(c, '0') && check_digits(c) == -1)
		return -1;

	size_t whole = s->pos - first;
	if (accept_char(c, '.') && check_digits(c) == -1)
		return -1;
	if (accept_char(c, 'e') || accept_char(c, 'E')) {
		if (!accept_char(c, '+'))
			accept_char(c, '-');
		if (check_digits(c) == -1)
			return -1;
	}
	if (s->pos - first == whole &&
	    (whole > 19 || (whole == 19 && memcmp(s->data + first, limit, 19) > 0)))
		flaw(c, "integer overflow: the value does not fit in 64 bits");
	return 0;
}

static int
check_word(struct checker *c, const char *word)
{
	for (const char *p = word; *p != '\0'; p++)
		if (!accept_char(c, *p))
			return expected(c, word);
	return 0;
}

/*
 * json-c 0.16 turns an escaped surrogate pair into U+FFFD if the character's low 16 bits look like a
 * surrogate, as in U+2D800. So it is handed the characters themselves.
 */
static void
decode_pairs(const char *text, size_t len, struct sbx_buf *out)
{
	for (const char *end = text + len, *escape; text < end;) {
		if ((escape = memchr(text, '\\', (size_t)(end - text))) == NULL) {
			sbx_buf_add(out, text, (size_t)(end - text));
			return;
		}

		uint16_t high = escape[1] == 'u' ? escaped_unit(escape) : 0;
		bool pair = high >= 0xd800 && high <= 0xdbff;
		sbx_buf_add(out, text, (size_t)(escape - text) + (pair ? 0 : 2));
		if (pair) {
			ucs4_t character;

			u16_mbtouc(&character, (uint16_t[]){ high, escaped_unit(escape + 6) }, 2);
			sbx_utf8_add(out, character);
		}
		text = escape + (pair ? 12 : 2);
	}
}

/* Whether the escape of a surrogate from this half of the range starts at text. */
static bool
is_surrogate(const char *text, const char *end, uint32_t half)
{
	return end - text >= 6 && text[0] == '\\' && text[1] == 'u' && (escaped_unit(text) & ~0x3ffU) == half;
}

void
sbx_json_mend(char *text, size_t len)
{
	for (const char *end = text + len;
	     end - text >= 6 && (text = memchr(text, '\\', (size_t)(end - text - 5))) != NULL; text += 2) {
		bool high = is_surrogate(text, end, 0xd800);

		if (high && is_surrogate(text + 6, end, 0xdc00))
			text += 6;
		else if (high || is_surrogate(text, end, 0xdc00))
			for (size_t i = 2; i < 6; i++)
				text[i] = i < 5 ? 'f' : 'd';
	}
}

/* The text has been checked, so json-c can only fail for want of memory. */
static json_object *
build(const struct checker *c, size_t first)
{
	SBX_AUTOBUF struct sbx_buf decoded = { 0 };
	const char *text = c->src->data + first;
	size_t len = c->src->pos - first;

	if (c->pairs) {
		decode_pairs(text, len, &decoded);
		text = decoded.data;
		len = decoded.len;
	}

	json_tokener *tok = sbx_must(json_tokener_new_ex(SBX_JSON_MAX_DEPTH + 1));
	json_object *value = json_tokener_parse_ex(tok, text, (int)len);

	if (json_tokener_get_error(tok) == json_tokener_continue)
		value = json_tokener_parse_ex(tok, "", 1);
	if (json_tokener_get_error(tok) != json_tokener_success)
		sbx_must(NULL);
	json_tokener_free(tok);
	return value;
}

static void
note_key(struct checker *c, json_object *seen, size_t first)
{
	SBX_AUTOPUT json_object *key = build(c, first);
	const char *name = json_object_get_string(key);
	struct sbx_error why;

	if (json_object_object_get_ex(seen, name, NULL)) {
		sbx_error_set(&why, SBX_INVALID, "duplicate key \"%.80s\"", name);
		flaw(c, why.msg);
	}
	sbx_json_set(seen, name, NULL);
}

static int
check_key(struct checker *c, json_object *seen)
{
	size_t first = c->src->pos;

	if (peek(c) != '"')
		return expected(c, "a key in double quotes");
	if (check_string(c, true) == -1)
		return -1;
	if (seen != NULL)
		note_key(c, seen, first);
	c->members++;
	skip_space(c);
	if (!accept_char(c, ':'))
		return expected(c, "':'");
	skip_space(c);
	return 0;
}

static int
too_many(struct checker *c, size_t most, const char *what)
{
	char why[80];

	snprintf(why, sizeof(why), "record holds more than %zu %s", most, what);
	return broken(c, SBX_LIMIT, why);
}

static int
check_memory(struct checker *c)
{
	size_t memory = (c->src->pos - c->start) * BYTE_COST + c->values * VALUE_COST +
	    c->containers * CONTAINER_COST + c->costly_keys * KEY_COST;

	if (!c->src->is_record || memory <= SBX_RECORD_MAX_MEMORY)
		return 0;
	return broken(c, SBX_LIMIT, "record would take more than 288 MiB of memory");
}

static int
check_container(struct checker *c, int depth, bool object)
{
	SBX_AUTOPUT json_object *seen = object && c->name_keys ? sbx_json_object() : NULL;
	int closer = object ? '}' : ']';
	size_t keys = 0;

	if (depth == SBX_JSON_MAX_DEPTH)
		return broken(c, SBX_LIMIT, "nesting is deeper than 32");
	if (c->src->is_record && ++c->containers > SBX_RECORD_MAX_CONTAINERS)
		return too_many(c, SBX_RECORD_MAX_CONTAINERS, "objects and arrays");
	c->src->pos++;
	skip_space(c);
	if (accept_char(c, closer))
		return 0;
	do {
		c->costly_keys += object && ++keys > FREE_KEYS;
		skip_space(c);
		if ((object && check_key(c, seen) == -1) || check_value(c, depth + 1) == -1)
			return -1;
		skip_space(c);
	} while (accept_char(c, ','));
	return accept_char(c, closer) ? 0 : expected(c, object ? "',' or '}'" : "',' or ']'");
}

static int
check_value(struct checker *c, int depth)
{
	size_t most = c->src->max_values != 0 ? c->src->max_values : SBX_JSON_MAX_VALUES;
	int ch = peek(c);

	if (++c->values > most)
		return too_many(c, most, "values");
	if (check_memory(c) == -1)
		return -1;
	if (ch == '{' || ch == '[')
		return check_container(c, depth, ch == '{');
	if (ch == '"')
		return check_string(c, false);
	if (ch == '-' || (ch >= '0' && ch <= '9'))
		return check_number(c);
	if (ch == 't' || ch == 'f')
		return check_word(c, ch == 't' ? "true" : "false");
	return ch == 'n' ? check_word(c, "null") : expected(c, "a value");
}

static int
check(struct checker *c)
{
	c->src->complete = false;
	if (check_value(c, 0) == -1)
		return -1;
	c->src->complete = true;
	if (c->src->pos - c->start > SBX_JSON_MAX_BYTES)
		return broken(c, SBX_LIMIT, "record is too large");
	return c->flawed ? -1 : check_memory(c);
}

int
sbx_json_check(struct sbx_json_source *src, struct sbx_error *e)
{
	return check(&(struct checker){ .src = src, .start = src->pos, .e = e });
}

static size_t
count_members(json_object *value)
{
	size_t n = 0;

	if (json_object_is_type(value, json_type_object)) {
		SBX_JSON_EACH(value, member)
			n += 1 + count_members(member.val);
	}
	for (size_t i = 0; i < sbx_json_length(value); i++)
		n += count_members(json_object_array_get_idx(value, i));
	return n;
}

int
sbx_json_read(struct sbx_json_source *src, json_object **out, struct sbx_error *e)
{
	struct checker c = { .src = src, .start = src->pos, .e = e };

	*out = NULL;
	if (check(&c) == -1)
		return -1;

	SBX_AUTOPUT json_object *value = build(&c, c.start);
	/* json-c keeps one member per key, so a repeated key shows as a shortfall. */
	if (count_members(value) != c.members) {
		sbx_json_putp(&value);
		src->pos = c.start;
		check(&(struct checker){ .src = src, .start = c.start, .name_keys = true, .e = e });
		return -1;
	}
	*out = json_object_get(value);
	return 0;
}
