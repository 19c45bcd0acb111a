/* Typed access to json-c objects. Getters treat a field of another type as absent. */
#pragma once

#include <json-c/json_object.h>
#include <json-c/linkhash.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

#define SBX_AUTOPUT SBX_AUTO(sbx_json_putp)
void sbx_json_putp(json_object **o);

/* Loops over an object's members as it.key and it.val. */
#define SBX_JSON_EACH(object, it) \
	for (struct json_object_iter it = { .entry = sbx_json_first(object) }; sbx_json_next(&(it));)
struct lh_entry *sbx_json_first(json_object *o);
bool sbx_json_next(struct json_object_iter *it);

/* Parses exactly one object, strictly. */
json_object *sbx_json_parse(const char *text, size_t len, struct sbx_error *e);
json_object *sbx_json_parse_within(const char *text, size_t len, size_t max_values, struct sbx_error *e);
/* Turns each escape of an unpaired surrogate, which the parser would refuse, into that of U+FFFD. */
void sbx_json_mend(char *text, size_t len);
/* The value on one line. The text belongs to o and lasts until o changes. len may be NULL. */
const char *sbx_json_text(json_object *o, size_t *len);

json_object *sbx_json_object(void);
json_object *sbx_json_array(void);
/* The length of an array, and 0 for anything else. */
size_t sbx_json_length(json_object *array);

/* These take over value. NULL is JSON's null. */
void sbx_json_set(json_object *o, const char *key, json_object *value);
void sbx_json_append(json_object *array, json_object *value);

/* An object from its members, as in SBX_OBJECT(SBX_STR("url", url), SBX_INT("depth", 1)). */
#define SBX_OBJECT(...) sbx_json_of((const struct sbx_member[]){ __VA_ARGS__, { NULL, NULL } })
/* clang-format off */
#define SBX_STR(key, text) { key, sbx_json_string(text) }
#define SBX_INT(key, number) { key, sbx_must(json_object_new_int64(number)) }
#define SBX_REAL(key, number) { key, sbx_must(json_object_new_double(number)) }
#define SBX_BOOL(key, truth) { key, sbx_must(json_object_new_boolean(truth)) }
/* clang-format on */
struct sbx_member {
	const char *key;
	json_object *value; /* is taken over. With NULL the member is left out. */
};
json_object *sbx_json_of(const struct sbx_member *members);
/* text is UTF-8, or NULL for NULL. */
json_object *sbx_json_string(const char *text);

/* Does nothing if value is NULL. */
void sbx_json_set_str(json_object *o, const char *key, const char *value);
void sbx_json_set_int(json_object *o, const char *key, int64_t value);
void sbx_json_set_bool(json_object *o, const char *key, bool value);
/* Sets RFC 3339 text from seconds since 1970. */
void sbx_json_set_time(json_object *o, const char *key, int64_t seconds);
/* Sets key, or its _b64 twin if the bytes are not UTF-8. */
void sbx_json_set_bytes(json_object *o, const char *key, const char *bytes, size_t len);
/* Sets only the twin. */
void sbx_json_set_base64(json_object *o, const char *key, const char *bytes, size_t len);
/* Removes key and its _b64 twin. */
void sbx_json_unset(json_object *o, const char *key);
/* Shares from's value for key with to, if there is one. */
void sbx_json_copy(json_object *to, json_object *from, const char *key);
void sbx_json_merge(json_object *to, json_object *from);

json_object *sbx_json_get(json_object *o, const char *key);
/* A string that holds a NUL counts as absent. */
const char *sbx_json_as_str(json_object *value);
const char *sbx_json_str(json_object *o, const char *key);
bool sbx_json_is(json_object *o, const char *key, const char *text);
int64_t sbx_json_int(json_object *o, const char *key, int64_t otherwise);
/* Any finite number, and otherwise 0. */
double sbx_json_real(json_object *value);
bool sbx_json_bool(json_object *o, const char *key);
/* Decodes a string of base64 into out. Returns false for any other value. */
bool sbx_json_as_base64(json_object *value, struct sbx_buf *out);
/* Adds the bytes of key or of its _b64 twin to out. Returns 1, or 0 if absent, or -1. */
int sbx_json_bytes(json_object *o, const char *key, struct sbx_buf *out, struct sbx_error *e);
/* The same for what must be a C string, such as a path: absence and NUL are errors. */
int sbx_json_path(json_object *o, const char *key, struct sbx_buf *out, struct sbx_error *e);

/* Arrays of words. A word is a string, or {"b64":...} if it is not UTF-8. */
void sbx_json_add_word(json_object *array, const char *word);
json_object *sbx_json_words_of(const struct sbx_list *list);
/* Adds the words of o's key, if it is there, to out. */
int sbx_json_words(json_object *o, const char *key, struct sbx_list *out, struct sbx_error *e);

/* Sets "error":{"code","message"}. */
void sbx_json_set_error(json_object *o, const struct sbx_error *e);
/* Returns -1 with e set if o has an error. */
int sbx_json_error(json_object *o, struct sbx_error *e);
