#include "json/fields.h"

#include <string.h>

static bool
all_texts(json_object *value)
{
	SBX_JSON_EACH(value, it)
		if (sbx_json_as_str(it.val) == NULL)
			return false;
	for (size_t i = 0; i < sbx_json_length(value); i++)
		if (sbx_json_as_str(json_object_array_get_idx(value, i)) == NULL)
			return false;
	return true;
}

/* Returns what the value should have been, or NULL. */
static const char *
fault(json_object *value, enum sbx_field_type type)
{
	switch (type) {
	case SBX_FIELD_COUNT:
		return json_object_is_type(value, json_type_int) && json_object_get_int64(value) >= 0 &&
			json_object_get_int64(value) <= INT32_MAX ?
		    NULL :
		    "a whole number from 0 to 2147483647";
	case SBX_FIELD_NUMBER:
		return json_object_is_type(value, json_type_int) ||
			json_object_is_type(value, json_type_double) ?
		    NULL :
		    "a number";
	case SBX_FIELD_TEXT:
		return sbx_json_as_str(value) != NULL ? NULL : "a string without NUL";
	case SBX_FIELD_TEXTS:
		return json_object_is_type(value, json_type_array) && all_texts(value) ?
		    NULL :
		    "an array of strings without NUL";
	case SBX_FIELD_MAP:
		return json_object_is_type(value, json_type_object) && all_texts(value) ?
		    NULL :
		    "an object of strings without NUL";
	case SBX_FIELD_OBJECT:
		return json_object_is_type(value, json_type_object) ? NULL : "an object";
	case SBX_FIELD_ARRAY:
		return json_object_is_type(value, json_type_array) ? NULL : "an array";
	default:
		return json_object_is_type(value, json_type_boolean) ? NULL : "true or false";
	}
}

static bool
is_empty(json_object *value)
{
	return json_object_is_type(value, json_type_array) ?
	    sbx_json_length(value) == 0 :
	    json_object_is_type(value, json_type_object) && json_object_object_length(value) == 0;
}

int
sbx_fields_check(json_object *o, const struct sbx_field *fields, bool strict, struct sbx_error *e)
{
	SBX_JSON_EACH(o, it) {
		const struct sbx_field *f = fields;

		while (f->key != NULL && strcmp(f->key, it.key) != 0)
			f++;
		if (it.val == NULL || (f->key == NULL && (!strict || is_empty(it.val))))
			continue;
		if (f->key == NULL)
			return sbx_refuse(e, SBX_UNSUPPORTED, "the option \"%.64s\" is not implemented",
			    it.key);
		if (fault(it.val, f->type) != NULL)
			return sbx_refuse(e, SBX_INVALID, "\"%s\" must be %s", f->key,
			    fault(it.val, f->type));
		if (f->type == (json_object_get_boolean(it.val) ? SBX_FIELD_FALSE : SBX_FIELD_TRUE))
			return sbx_refuse(e, SBX_UNSUPPORTED, "\"%s\": %s is not implemented", f->key,
			    sbx_json_text(it.val, NULL));
	}
	return 0;
}

json_object *
sbx_fields_env(json_object *map, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *words = sbx_json_array();

	SBX_JSON_EACH(map, it) {
		SBX_AUTOBUF struct sbx_buf word = { 0 };

		if (it.key[0] == '\0' || strchr(it.key, '=') != NULL) {
			sbx_error_set(e, SBX_INVALID, "\"%.64s\" is no name for a variable", it.key);
			return NULL;
		}
		sbx_buf_printf(&word, "%s=%s", it.key, sbx_json_as_str(it.val));
		sbx_json_add_word(words, word.data);
	}
	return json_object_get(words);
}
