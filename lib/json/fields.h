/* What an object from a client may hold. */
#pragma once

#include "json/json.h"

enum sbx_field_type {
	SBX_FIELD_BOOL,
	SBX_FIELD_TRUE,	 /* false is an option that is not implemented */
	SBX_FIELD_FALSE, /* and here true is */
	SBX_FIELD_COUNT, /* from 0 to INT32_MAX */
	SBX_FIELD_NUMBER,
	SBX_FIELD_TEXT, /* without NUL */
	SBX_FIELD_TEXTS,
	SBX_FIELD_MAP, /* of texts */
	SBX_FIELD_OBJECT,
	SBX_FIELD_ARRAY,
};

struct sbx_field {
	const char *key; /* NULL ends a table */
	enum sbx_field_type type;
};

/* A null counts as absent. With strict, any other key is refused unless its value is empty. */
int sbx_fields_check(json_object *o, const struct sbx_field *fields, bool strict, struct sbx_error *e);
/* Returns a map of variables as an array of NAME=VALUE. */
json_object *sbx_fields_env(json_object *map, struct sbx_error *e);
