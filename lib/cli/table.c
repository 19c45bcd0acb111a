#include "cli/table.h"

#include <string.h>
#include <unistr.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"

/* A guest chooses how many entries it lists, and how long they are. */
enum { PAGE_ROWS = 1000, CELL_BYTES = 1024, MAX_PADDED = 40, GAP = 2 };

static size_t
column_count(const struct sbx_table *t)
{
	size_t count = 0;

	while (t->columns[count].heading != NULL)
		count++;
	return count;
}

static void
add_size(struct sbx_buf *out, int64_t bytes)
{
	const char *unit = "KMGTPE";

	for (; bytes >= SBX_MIB; bytes /= 1024)
		unit++;

	double amount = (double)bytes / 1024;
	sbx_buf_printf(out, "%.*f%c", amount < 10, amount, *unit);
}

static void
add_text(struct sbx_buf *out, json_object *record, const struct sbx_column *column)
{
	json_object *value = sbx_json_get(record, column->field);
	int64_t bytes = 0;

	if (json_object_is_type(value, json_type_object)) {
		SBX_JSON_EACH(value, pair) {
			sbx_buf_printf(out, "%s%s=", out->len > 0 ? "," : "", pair.key);
			sbx_record_field(value, pair.key, out);
		}
	} else if (json_object_is_type(value, json_type_array)) {
		for (size_t i = 0; i < sbx_json_length(value); i++) {
			const char *word = sbx_json_as_str(json_object_array_get_idx(value, i));

			sbx_buf_printf(out, "%s%s", i > 0 ? " " : "", word != NULL ? word : "?");
		}
	} else if (sbx_record_field(record, column->field, out) && column->size &&
	    (bytes = strtoll(out->data, NULL, 10)) >= 1024) {
		sbx_buf_resize(out, 0);
		add_size(out, bytes);
	}
}

static void
add_cell(struct sbx_table *t, json_object *record, const struct sbx_column *column)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char shown[CELL_BYTES + sizeof("...")];

	add_text(&text, record, column);

	size_t len = sbx_escape(shown, CELL_BYTES, text.data, text.len);
	if (len + 4 >= CELL_BYTES)
		memcpy(shown + len, "...", sizeof("..."));
	sbx_list_add(&t->cells, shown);
}

static size_t
characters(const char *s)
{
	return u8_mbsnlen((const uint8_t *)s, strlen(s));
}

/* 0 for a column that is empty in every row. A very long cell shifts only its own row. */
static size_t
width_of(const struct sbx_table *t, size_t column, size_t count)
{
	size_t widest = 0, heading = strlen(t->columns[column].heading);

	for (size_t i = column; i < t->cells.len; i += count)
		if (characters(t->cells.items[i]) > widest)
			widest = characters(t->cells.items[i]);
	return widest > 0 && widest < heading ? heading : SBX_MIN(widest, MAX_PADDED);
}

static int
print_page(struct sbx_table *t, struct sbx_error *e)
{
	size_t count = column_count(t), owed = 0;
	SBX_AUTOFREE size_t *widths = sbx_must(calloc(count + 1, sizeof(*widths)));
	SBX_AUTOBUF struct sbx_buf page = { 0 };

	for (size_t i = 0; i < count; i++)
		widths[i] = width_of(t, i, count);
	for (size_t at = 0; at < count + t->cells.len; at += count, owed = 0) {
		for (size_t i = 0; i < count; i++) {
			const char *text = at == 0 ? t->columns[i].heading : t->cells.items[at - count + i];

			if (widths[i] == 0)
				continue;
			text = text[0] != '\0' ? text : "-";
			sbx_buf_printf(&page, "%*s%s", (int)owed, "", text);
			owed = GAP + widths[i] - SBX_MIN(characters(text), widths[i]);
		}
		sbx_buf_puts(&page, "\n");
	}
	sbx_list_free(&t->cells);
	if (sbx_write_all(STDOUT_FILENO, page.data, page.len) == -1)
		return sbx_fail(e, errno, "write to stdout");
	return 0;
}

int
sbx_table_add(struct sbx_table *t, json_object *record, struct sbx_error *e)
{
	if (t->columns == NULL || t->fields != NULL || !sbx_record_to_terminal())
		return sbx_record_print(record, t->fields, e);
	for (const struct sbx_column *column = t->columns; column->heading != NULL; column++)
		add_cell(t, record, column);
	return t->cells.len == PAGE_ROWS * column_count(t) ? print_page(t, e) : 0;
}

int
sbx_table_end(struct sbx_table *t, int result, struct sbx_error *e)
{
	struct sbx_error later;

	return t->cells.len > 0 && print_page(t, result == -1 ? &later : e) == -1 ? -1 : result;
}
