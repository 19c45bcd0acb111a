#include "sbx-batch/key.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "token/token.h"

enum { HASH_DIGITS = 32 };

struct seen {
	char hash[HASH_DIGITS + 1];
	size_t count;
};

/* json-c keeps a text with the value that it is asked for, so it is asked for an array that then goes. */
static void
add_scalar(json_object *value, struct sbx_buf *out)
{
	SBX_AUTOPUT json_object *alone = sbx_json_array();
	size_t len;

	sbx_json_append(alone, json_object_get(value));

	const char *text = sbx_json_text(alone, &len);
	sbx_buf_add(out, text + strlen("["), len - strlen("[]"));
	sbx_buf_puts(out, ",");
}

/* Neither the order of an object's members nor the way that it was written counts. Stored keys rely on this.
 */
static void
add_canonical(json_object *value, struct sbx_buf *out)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (json_object_is_type(value, json_type_array)) {
		sbx_buf_printf(out, "[%zu:", sbx_json_length(value));
		for (size_t i = 0; i < sbx_json_length(value); i++)
			add_canonical(json_object_array_get_idx(value, i), out);
	} else if (json_object_is_type(value, json_type_object)) {
		SBX_JSON_EACH(value, member)
			sbx_list_add(&names, member.key);
		sbx_list_sort(&names);
		sbx_buf_printf(out, "{%zu:", names.len);
		for (size_t i = 0; i < names.len; i++) {
			sbx_buf_printf(out, "%zu:%s", strlen(names.items[i]), names.items[i]);
			add_canonical(sbx_json_get(value, names.items[i]), out);
		}
	} else if (json_object_is_type(value, json_type_double)) {
		sbx_buf_printf(out, "%.17g,", json_object_get_double(value));
	} else {
		add_scalar(value, out);
	}
}

int
sbx_job_key_compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

void
sbx_job_keys_assign(struct sbx_job_keys *keys, json_object *job)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct seen *fresh = sbx_must(calloc(1, sizeof(*fresh)));
	char hash[SBX_TOKEN_SIZE], key[SBX_JOB_KEY_SIZE];

	add_canonical(keys->defaults, &text);
	add_canonical(job, &text);
	sbx_text_sign("sbx-batch", text.data, hash);
	memcpy(fresh->hash, hash, HASH_DIGITS);

	struct seen *seen = *(struct seen **)sbx_must(tsearch(fresh, &keys->seen, sbx_job_key_compare));
	snprintf(key, sizeof(key), "%s-%zu", seen->hash, ++seen->count);
	sbx_json_set_str(job, "job_key", key);
	if (seen != fresh)
		free(fresh);
}

void
sbx_job_keys_free(struct sbx_job_keys *keys)
{
	tdestroy(keys->seen, free);
	keys->seen = NULL;
}
