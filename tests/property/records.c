/* Properties of the record reader and printer, on random and mangled input. */
#include <json-c/json.h>
#include <sys/socket.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "base/text.h"
#include "record/reader.h"
#include "record/record.h"

static uint32_t
random_character(void)
{
	static const uint32_t limits[] = { 0x80, 0x80, 0x800, 0xd800 };

	return (uint32_t)(below(5) == 0 ? 0xe000 + below(0x102000) : 1 + below(limits[below(4)] - 1));
}

static void
add_random_text(struct sbx_buf *text)
{
	sbx_buf_puts(text, "");
	for (size_t n = below(8); n > 0; n--)
		sbx_utf8_add(text, random_character());
}

static json_object *
random_value(int depth, bool object)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	size_t kind = object ? 5 : below(depth < 5 ? 6 : 4);

	if (kind < 3)
		return kind == 0 ? NULL :
		    kind == 1	 ? json_object_new_boolean((int)below(2)) :
				   json_object_new_int64((int64_t)random_bits() >> below(64));
	if (kind == 3) {
		add_random_text(&text);
		return json_object_new_string(text.data);
	}

	json_object *container = kind == 4 ? sbx_json_array() : sbx_json_object();
	for (size_t n = below(5); n > 0; n--, text.len = 0) {
		add_random_text(&text);
		if (kind == 4)
			sbx_json_append(container, random_value(depth + 1, false));
		else
			sbx_json_set(container, text.data, random_value(depth + 1, false));
	}
	return container;
}

/* Reads input as it arrives in pieces of random size. A refusal is a null in the array. */
static json_object *
read_all(const struct sbx_buf *input)
{
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	json_object *records = sbx_json_array(), *record;
	struct sbx_error e;
	int pair[2];

	socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair);
	for (size_t at = 0, n, pieces = 0; at < input->len; at += n) {
		n = ++pieces < 100 ? 1 + below(SBX_MIN(input->len - at, 9)) : SBX_MIN(input->len - at, 60000);
		sbx_write_all(pair[1], input->data + at, n);
	}
	close(pair[1]);
	sbx_reader_init(&reader, pair[0], "id");
	for (int got; (got = sbx_reader_next(&reader, &record, &e)) != 0;) {
		CHECK(got == 1 || sbx_after(e.msg, "line ") != NULL, e.msg);
		sbx_json_append(records, record);
	}
	close(pair[0]);
	return records;
}

static void
add_unit(struct sbx_buf *out, uint32_t unit, size_t form)
{
	if (form == 2)
		sbx_buf_printf(out, "\\u%04x", unit);
	else
		sbx_buf_add(out, (char[]){ (char)(unit >> 8 * form), (char)(unit >> 8 * (1 - form)) }, 2);
}

/* Forms 0 and 1 are UTF-16 in each byte order, and 2 is ASCII with escapes. */
static void
recode(const struct sbx_buf *text, size_t form, struct sbx_buf *out)
{
	sbx_buf_puts(out, "");
	if (form < 2)
		add_unit(out, 0xfeff, form);
	for (size_t at = 0, n; at < text->len; at += n) {
		uint32_t c = (unsigned char)text->data[at];

		if ((n = sbx_utf8_length(text->data + at, text->len - at)) > 1)
			c &= 0xffU >> (n + 1);
		for (size_t i = 1; i < n; i++)
			c = c << 6 | (text->data[at + i] & 0x3f);
		if (c >= 0x10000)
			add_unit(out, 0xd800 + ((c - 0x10000) >> 10), form);
		if (c < 0x80 && form == 2)
			sbx_buf_add(out, text->data + at, 1);
		else
			add_unit(out, c >= 0x10000 ? 0xdc00 + (c & 0x3ff) : c, form);
	}
}

static void
every_form_reads_the_same(void)
{
	for (int i = 0; i < 3000; i++) {
		SBX_AUTOPUT json_object *records = sbx_json_array();
		SBX_AUTOBUF struct sbx_buf text = { 0 }, recoded = { 0 };
		int style = below(2) ? JSON_C_TO_STRING_PRETTY : JSON_C_TO_STRING_PLAIN;
		size_t form = below(5);
		bool array = below(3) == 0;

		sbx_buf_puts(&text, form == 3 ? "\xef\xbb\xbf" : "");
		for (size_t n = below(4); n > 0; n--)
			sbx_json_append(records, random_value(0, true));
		for (size_t n = 0; n < (array ? 1 : sbx_json_length(records)); n++)
			sbx_buf_printf(&text, "%s%s",
			    n == 0	 ? "" :
				below(2) ? "\r\n\r\n" :
					   "\n",
			    json_object_to_json_string_ext(array ? records :
								   json_object_array_get_idx(records, n),
				style));
		if (form < 3)
			recode(&text, form, &recoded);

		SBX_AUTOPUT json_object *back = read_all(form < 3 ? &recoded : &text);
		CHECK(json_object_equal(back, records), form == 2 ? recoded.data : text.data);
	}
}

static void
what_is_printed_reads_back(void)
{
	for (int i = 0; i < 20000; i++) {
		SBX_AUTOPUT json_object *record = random_value(0, true);
		SBX_AUTOBUF struct sbx_buf text = { 0 }, printed = { 0 };
		SBX_AUTOPUT json_object *accepted = sbx_json_array();

		sbx_record_format(record, NULL, &text);
		mangle(&text, 1 + below(3));

		SBX_AUTOPUT json_object *first = read_all(&text);
		for (size_t n = 0; n < sbx_json_length(first); n++) {
			if (json_object_array_get_idx(first, n) == NULL)
				continue;
			sbx_json_append(accepted, json_object_get(json_object_array_get_idx(first, n)));
			sbx_record_format(json_object_array_get_idx(first, n), NULL, &printed);
		}

		SBX_AUTOPUT json_object *second = read_all(&printed);
		CHECK(json_object_equal(second, accepted), text.data);
	}
}

static void
a_cut_line_costs_only_itself(void)
{
	for (int i = 0; i < 3000; i++) {
		SBX_AUTOPUT json_object *record = random_value(0, true);
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		sbx_record_format(record, NULL, &text);
		sbx_buf_resize(&text, 1 + below(text.len - 2));
		sbx_buf_puts(&text, "\n{\"id\":\"a\"}\nb\n");

		SBX_AUTOPUT json_object *back = read_all(&text);
		CHECK(strcmp(sbx_json_text(back, NULL), "[null,{\"id\":\"a\"},{\"id\":\"b\"}]") == 0,
		    text.data);
	}
}

static void
expansion_gives_one_component(void)
{
	for (int i = 0; i < 5000; i++) {
		SBX_AUTOPUT json_object *record = sbx_json_object();
		SBX_AUTOBUF struct sbx_buf value = { 0 }, path = { 0 };
		struct sbx_error e;

		for (size_t n = below(4); n > 0; n--)
			sbx_buf_add(&value, &"./a{\xff"[below(6)], 1);
		sbx_json_set_bytes(record, "x", value.data, value.len);
		if (sbx_record_expand(record, "d/{x}", true, &path, &e) == 0)
			CHECK(path.len == 2 + value.len && value.len > 0 &&
				strchr(path.data + 2, '/') == NULL && strcmp(path.data, "d/.") != 0 &&
				strcmp(path.data, "d/..") != 0,
			    path.data);
		else
			CHECK(e.code == SBX_INVALID, e.msg);
	}
}

TESTS({ "records read the same in every saved form", every_form_reads_the_same },
    { "whatever is accepted prints and reads back", what_is_printed_reads_back },
    { "a cut-off line costs only itself", a_cut_line_costs_only_itself },
    { "{FIELD} gives one path component or an error", expansion_gives_one_component })
