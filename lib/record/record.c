#include "record/record.h"

#include <limits.h>
#include <signal.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

static const char field_characters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-";

bool
sbx_record_failed(json_object *record)
{
	json_object *code = sbx_json_get(record, "exit_code");
	bool number = json_object_is_type(code, json_type_int) || json_object_is_type(code, json_type_double);

	return sbx_json_get(record, "error") != NULL ||
	    (number ? json_object_get_double(code) != 0 : code != NULL);
}

int
sbx_record_cancelled(json_object *record, int64_t since)
{
	json_object *error = sbx_json_get(record, "error");
	int64_t sig = sbx_json_int(error, "signal", 0);

	return sig > 0 && sig < NSIG && sbx_json_int(error, "time_ms", -1) >= since ? (int)sig : 0;
}

json_object *
sbx_record_new(const char *id)
{
	json_object *record = sbx_json_object();
	char shown[256];

	if (!sbx_utf8_valid(id, strlen(id))) {
		sbx_escape(shown, sizeof(shown), id, strlen(id));
		id = shown;
	}
	sbx_json_set_str(record, "id", id);
	return record;
}

static json_object *
member(json_object *parent, const char *key)
{
	if (json_object_is_type(parent, json_type_array) && key[0] != '\0' &&
	    key[strspn(key, "0123456789")] == '\0')
		return json_object_array_get_idx(parent, strtoul(key, NULL, 10));
	return sbx_json_get(parent, key);
}

bool
sbx_record_field(json_object *record, const char *path, struct sbx_buf *out)
{
	json_object *value = member(record, path);
	struct sbx_error e;

	if (value != NULL && !json_object_is_type(value, json_type_string)) {
		sbx_buf_puts(out, sbx_json_text(value, NULL));
		return true;
	}
	if (value != NULL) {
		sbx_buf_add(out, json_object_get_string(value), (size_t)json_object_get_string_len(value));
		return true;
	}
	if (sbx_json_bytes(record, path, out, &e) == 1)
		return true;

	/* The whole rest is tried as a key first, so that labels.app.example.org works. */
	const char *dot = strchr(path, '.');
	if (dot == NULL)
		return false;

	SBX_AUTOFREE char *head = sbx_must(strndup(path, (size_t)(dot - path)));
	value = member(record, head);
	return value != NULL && sbx_record_field(value, dot + 1, out);
}

/* Returns 1 if the field was added to out, or 0 if the record has none. */
static int
expand_field(json_object *record, const char *field, struct sbx_buf *out, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf value = { 0 };

	if (strcmp(field, "token") == 0)
		return sbx_refuse(e, SBX_DENIED, "a token does not go into a path");
	if (!sbx_record_field(record, field, &value))
		return 0;
	if (value.len == 0 || value.len > NAME_MAX || strcspn(value.data, "/") != value.len ||
	    strcmp(value.data, ".") == 0 || strcmp(value.data, "..") == 0)
		return sbx_refuse(e, SBX_INVALID, "{%s} is \"%.64s\", which is not one path component", field,
		    value.data);
	sbx_buf_puts(out, value.data);
	return 1;
}

int
sbx_record_expand(json_object *record, const char *pattern, bool strict, struct sbx_buf *out,
    struct sbx_error *e)
{
	sbx_buf_puts(out, "");
	for (const char *at = pattern; *at != '\0';) {
		size_t len = at[0] == '{' ? strspn(at + 1, field_characters) : 0;

		/* {{name}} belongs to template languages, and is left alone. */
		if (len > 0 && at[len + 1] == '}' && (at == pattern || at[-1] != '{')) {
			SBX_AUTOFREE char *field = sbx_must(strndup(at + 1, len));
			int found = expand_field(record, field, out, e);

			if (found == -1)
				return -1;
			if (found == 0 && strict)
				return sbx_refuse(e, SBX_INVALID, "the record has no field \"%s\" for %s",
				    field, pattern);
			if (found == 1) {
				at += len + 2;
				continue;
			}
		}
		sbx_buf_add(out, at++, 1);
	}
	return 0;
}
