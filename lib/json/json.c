#include "json/json.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "json/check.h"

enum { TWIN_SIZE = 256 };

static const char *
twin_of(const char *key, char twin[TWIN_SIZE])
{
	snprintf(twin, TWIN_SIZE, "%s_b64", key);
	return twin;
}

void
sbx_json_putp(json_object **o)
{
	json_object_put(*o);
	*o = NULL;
}

struct lh_entry *
sbx_json_first(json_object *o)
{
	struct lh_table *table = json_object_get_object(o);

	return table != NULL ? table->head : NULL;
}

bool
sbx_json_next(struct json_object_iter *it)
{
	if (it->entry == NULL)
		return false;
	it->key = lh_entry_k(it->entry);
	it->val = lh_entry_v(it->entry);
	it->entry = it->entry->next;
	return true;
}

static size_t
skip_space(const char *text, size_t at, size_t len)
{
	while (at < len && text[at] != '\0' && strchr(" \t\r\n", text[at]) != NULL)
		at++;
	return at;
}

json_object *
sbx_json_parse(const char *text, size_t len, struct sbx_error *e)
{
	return sbx_json_parse_within(text, len, SBX_JSON_MAX_VALUES, e);
}

json_object *
sbx_json_parse_within(const char *text, size_t len, size_t max_values, struct sbx_error *e)
{
	struct sbx_json_source src = {
		.data = text, .len = len, .pos = skip_space(text, 0, len), .max_values = max_values
	};
	SBX_AUTOPUT json_object *o = NULL;

	if (sbx_json_read(&src, &o, e) == -1)
		return NULL;
	if (!json_object_is_type(o, json_type_object) || skip_space(text, src.pos, len) < len) {
		sbx_error_set(e, SBX_INVALID, "expected one JSON object");
		return NULL;
	}
	return json_object_get(o);
}

const char *
sbx_json_text(json_object *o, size_t *len)
{
	return sbx_must((void *)json_object_to_json_string_length(o,
	    JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, len));
}

json_object *
sbx_json_object(void)
{
	return sbx_must(json_object_new_object());
}

json_object *
sbx_json_array(void)
{
	return sbx_must(json_object_new_array());
}

size_t
sbx_json_length(json_object *array)
{
	return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

void
sbx_json_set(json_object *o, const char *key, json_object *value)
{
	if (json_object_object_add(o, key, value) != 0)
		sbx_must(NULL);
}

void
sbx_json_append(json_object *array, json_object *value)
{
	if (json_object_array_add(array, value) != 0)
		sbx_must(NULL);
}

void
sbx_json_set_str(json_object *o, const char *key, const char *value)
{
	if (value != NULL)
		sbx_json_set_bytes(o, key, value, strlen(value));
}

void
sbx_json_set_int(json_object *o, const char *key, int64_t value)
{
	sbx_json_set(o, key, sbx_must(json_object_new_int64(value)));
}

void
sbx_json_set_bool(json_object *o, const char *key, bool value)
{
	sbx_json_set(o, key, sbx_must(json_object_new_boolean(value)));
}

void
sbx_json_set_time(json_object *o, const char *key, int64_t seconds)
{
	char text[SBX_TIME_SIZE];

	sbx_format_time(text, seconds);
	sbx_json_set_str(o, key, text);
}

static json_object *
new_string(const char *bytes, size_t len)
{
	return sbx_must(json_object_new_string_len(len > 0 ? bytes : "", (int)len));
}

json_object *
sbx_json_string(const char *text)
{
	return text != NULL ? new_string(text, strlen(text)) : NULL;
}

json_object *
sbx_json_of(const struct sbx_member *members)
{
	json_object *o = sbx_json_object();

	for (; members->key != NULL; members++)
		if (members->value != NULL)
			sbx_json_set(o, members->key, members->value);
	return o;
}

static json_object *
new_base64(const char *bytes, size_t len)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	sbx_base64_encode(&text, bytes, len);
	return new_string(text.data, text.len);
}

void
sbx_json_set_base64(json_object *o, const char *key, const char *bytes, size_t len)
{
	char twin[TWIN_SIZE];

	sbx_json_set(o, twin_of(key, twin), new_base64(bytes, len));
}

void
sbx_json_set_bytes(json_object *o, const char *key, const char *bytes, size_t len)
{
	if (sbx_utf8_valid(bytes, len))
		sbx_json_set(o, key, new_string(bytes, len));
	else
		sbx_json_set_base64(o, key, bytes, len);
}

void
sbx_json_unset(json_object *o, const char *key)
{
	char twin[TWIN_SIZE];

	json_object_object_del(o, key);
	json_object_object_del(o, twin_of(key, twin));
}

void
sbx_json_copy(json_object *to, json_object *from, const char *key)
{
	json_object *value;

	if (json_object_object_get_ex(from, key, &value))
		sbx_json_set(to, key, json_object_get(value));
}

void
sbx_json_merge(json_object *to, json_object *from)
{
	SBX_JSON_EACH(from, member)
		sbx_json_set(to, member.key, json_object_get(member.val));
}

json_object *
sbx_json_get(json_object *o, const char *key)
{
	json_object *value = NULL;

	json_object_object_get_ex(o, key, &value);
	return value;
}

const char *
sbx_json_as_str(json_object *value)
{
	if (!json_object_is_type(value, json_type_string))
		return NULL;

	const char *s = json_object_get_string(value);
	return strlen(s) == (size_t)json_object_get_string_len(value) ? s : NULL;
}

const char *
sbx_json_str(json_object *o, const char *key)
{
	return sbx_json_as_str(sbx_json_get(o, key));
}

bool
sbx_json_is(json_object *o, const char *key, const char *text)
{
	const char *value = sbx_json_str(o, key);

	return value != NULL && strcmp(value, text) == 0;
}

int64_t
sbx_json_int(json_object *o, const char *key, int64_t otherwise)
{
	json_object *value = sbx_json_get(o, key);

	return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : otherwise;
}

double
sbx_json_real(json_object *value)
{
	bool number = json_object_is_type(value, json_type_double) ||
	    json_object_is_type(value, json_type_int);

	return number && isfinite(json_object_get_double(value)) ? json_object_get_double(value) : 0;
}

bool
sbx_json_bool(json_object *o, const char *key)
{
	json_object *value = sbx_json_get(o, key);

	return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

bool
sbx_json_as_base64(json_object *value, struct sbx_buf *out)
{
	const char *text = sbx_json_as_str(value);

	return text != NULL && sbx_base64_decode(out, text, strlen(text));
}

int
sbx_json_bytes(json_object *o, const char *key, struct sbx_buf *out, struct sbx_error *e)
{
	json_object *value = sbx_json_get(o, key);
	char twin[TWIN_SIZE];

	if (value != NULL) {
		if (!json_object_is_type(value, json_type_string))
			return sbx_refuse(e, SBX_INVALID, "\"%s\" must be a string", key);
		sbx_buf_add(out, json_object_get_string(value), (size_t)json_object_get_string_len(value));
		return 1;
	}
	if ((value = sbx_json_get(o, twin_of(key, twin))) == NULL)
		return 0;
	return sbx_json_as_base64(value, out) ? 1 : sbx_refuse(e, SBX_INVALID, "\"%s\" is not base64", twin);
}

int
sbx_json_path(json_object *o, const char *key, struct sbx_buf *out, struct sbx_error *e)
{
	if (sbx_json_bytes(o, key, out, e) == -1)
		return -1;
	if (out->len == 0 || strlen(out->data) != out->len)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is empty or holds a NUL", key);
	return 0;
}

void
sbx_json_add_word(json_object *array, const char *word)
{
	size_t len = strlen(word);

	if (sbx_utf8_valid(word, len)) {
		sbx_json_append(array, new_string(word, len));
		return;
	}

	json_object *wrapped = sbx_json_object();
	sbx_json_set(wrapped, "b64", new_base64(word, len));
	sbx_json_append(array, wrapped);
}

json_object *
sbx_json_words_of(const struct sbx_list *list)
{
	json_object *words = sbx_json_array();

	for (size_t i = 0; i < list->len; i++)
		sbx_json_add_word(words, list->items[i]);
	return words;
}

int
sbx_json_words(json_object *o, const char *key, struct sbx_list *out, struct sbx_error *e)
{
	json_object *array = sbx_json_get(o, key);

	if (array != NULL && !json_object_is_type(array, json_type_array))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" must be an array of strings", key);
	for (size_t i = 0; i < sbx_json_length(array); i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 };
		json_object *item = json_object_array_get_idx(array, i);
		const char *word = sbx_json_as_str(item);

		if (word == NULL && sbx_json_as_base64(sbx_json_get(item, "b64"), &bytes) &&
		    strlen(bytes.data) == bytes.len)
			word = bytes.data;
		if (word == NULL)
			return sbx_refuse(e, SBX_INVALID,
			    "item %zu of \"%s\" is not a string, or holds a NUL", i + 1, key);
		sbx_list_add(out, word);
	}
	return 0;
}

void
sbx_json_set_error(json_object *o, const struct sbx_error *e)
{
	json_object *error = sbx_json_object();

	sbx_json_set_str(error, "code", sbx_code_name(e->code));
	sbx_json_set_str(error, "message", e->msg);
	sbx_json_set(o, "error", error);
}

int
sbx_json_error(json_object *o, struct sbx_error *e)
{
	json_object *error = sbx_json_get(o, "error");

	if (error == NULL)
		return 0;

	const char *message = sbx_json_str(error, "message");
	return sbx_refuse(e, sbx_code_parse(sbx_json_str(error, "code")), "%s",
	    message != NULL && message[0] != '\0' ? message : "failed without a message");
}
