#include <stdatomic.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "record/record.h"
#include "json/check.h"

bool
sbx_fields_valid(const char *fields)
{
	size_t len = strlen(fields);

	return len > 0 && fields[0] != ',' && fields[len - 1] != ',' && strstr(fields, ",,") == NULL;
}

/* Spreadsheets skip leading blanks before they look for a formula. A plain integer is none. */
static bool
starts_formula(const struct sbx_buf *cell)
{
	size_t at = 0;

	if (cell->data[0] == '\t' || cell->data[0] == '\r')
		return true;
	if (cell->data[0] == '-' && cell->len > 1 && strspn(cell->data + 1, "0123456789") == cell->len - 1)
		return false;
	while (at < cell->len && (unsigned char)cell->data[at] <= ' ')
		at++;
	return at < cell->len && strchr("=+-@", cell->data[at]) != NULL;
}

static void
add_cell(struct sbx_buf *out, const struct sbx_buf *cell)
{
	/* Some locales split cells at semicolons, so those are quoted too. */
	bool quoted = strcspn(cell->data, ",;\"\t\r\n") < cell->len;

	sbx_buf_puts(out, quoted ? "\"" : "");
	sbx_buf_puts(out, starts_formula(cell) ? "'" : "");
	for (size_t i = 0; i < cell->len; i++) {
		if (cell->data[i] == '"')
			sbx_buf_puts(out, "\"");
		sbx_buf_add(out, cell->data + i, 1);
	}
	sbx_buf_puts(out, quoted ? "\"" : "");
}

static void
add_csv(json_object *record, const char *fields, struct sbx_buf *out)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(fields));

	for (char *rest = copy; rest != NULL;) {
		SBX_AUTOBUF struct sbx_buf cell = { 0 };

		if (sbx_record_field(record, strsep(&rest, ","), &cell))
			add_cell(out, &cell);
		sbx_buf_puts(out, rest != NULL ? "," : "\n");
	}
}

/* A failed record without the field prints nothing, so that $(sbx-boot -o id) is empty. */
static void
add_field(json_object *record, const char *field, struct sbx_buf *out)
{
	size_t start = out->len;

	if (!sbx_record_field(record, field, out) && sbx_record_failed(record))
		return;
	if (out->len == start || out->data[out->len - 1] != '\n')
		sbx_buf_puts(out, "\n");
}

/* Keeps what a later "sbx-ctl stop" needs. */
static void
cut_down(json_object *record, struct sbx_error *e)
{
	SBX_JSON_EACH(record, member) {
		const char *text = sbx_json_as_str(member.val);
		bool identity = strcmp(member.key, "id") == 0 || strcmp(member.key, "token") == 0 ||
		    strcmp(member.key, "endpoint") == 0;

		if (!identity || text == NULL || strlen(text) > 256)
			json_object_object_del(record, member.key);
	}
	sbx_error_set(e, e->code, "the result cannot be printed: %s", e->msg);
	sbx_warn("%s: %s", sbx_code_name(e->code), e->msg);
	sbx_json_set_error(record, e);
}

bool
sbx_record_to_terminal(void)
{
	static atomic_int known = -1;

	if (known == -1)
		known = isatty(STDOUT_FILENO);
	return known == 1;
}

/* JSON needs no escape for the controls past C0, but a terminal does. */
static void
add_for_terminal(const char *json, size_t len, struct sbx_buf *out)
{
	for (size_t at = 0, n; (n = sbx_utf8_length(json + at, len - at)) > 0; at += n)
		if (sbx_is_control(sbx_utf8_value(json + at, n)))
			sbx_buf_printf(out, "\\u%04x", sbx_utf8_value(json + at, n));
		else
			sbx_buf_add(out, json + at, n);
}

static void
add_json(json_object *record, struct sbx_buf *out)
{
	struct sbx_json_source src = { .is_record = true };
	struct sbx_error e;

	src.data = sbx_json_text(record, &src.len);
	if (sbx_json_check(&src, &e) == -1) {
		cut_down(record, &e);
		src.data = sbx_json_text(record, &src.len);
	}
	if (sbx_record_to_terminal())
		add_for_terminal(src.data, src.len, out);
	else
		sbx_buf_add(out, src.data, src.len);
	sbx_buf_puts(out, "\n");
}

void
sbx_record_format(json_object *record, const char *fields, struct sbx_buf *out)
{
	if (fields == NULL)
		add_json(record, out);
	else if (strchr(fields, ',') != NULL)
		add_csv(record, fields, out);
	else
		add_field(record, fields, out);
}
