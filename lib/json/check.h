/*
 * The strict check that precedes json-c, which accepts duplicate keys, cuts keys at a NUL, clamps
 * integers and repairs bad Unicode, all silently.
 */
#pragma once

#include <json-c/json_object.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define SBX_JSON_MAX_DEPTH 32
#define SBX_JSON_MAX_BYTES ((size_t)64 << 20)
/* json-c takes up to 800 bytes for a value that is written in three. */
#define SBX_JSON_MAX_VALUES ((size_t)2 << 20)
/* Those are objects and arrays, so a record may have only this many. */
#define SBX_RECORD_MAX_CONTAINERS ((size_t)128 << 10)
/* All of a record's parts together, by the reckoning that sbx-records(5) states. */
#define SBX_RECORD_MAX_MEMORY ((size_t)288 << 20)

/* Text that may still be arriving. */
struct sbx_json_source {
	const char *data;
	size_t len;
	size_t pos;
	/* Makes len grow, and may move data. Returns false at the end. May be NULL. */
	bool (*more)(struct sbx_json_source *);
	size_t max_values; /* 0 for SBX_JSON_MAX_VALUES */
	bool is_record;	   /* and so has the limits of one */

	/* After a refusal: where the fault is, and whether pos nevertheless passed the whole value. */
	size_t fault;
	bool complete;
};

/* Checks the value at src->pos and moves past it, reading no further than it must. */
int sbx_json_check(struct sbx_json_source *src, struct sbx_error *e);
/* The same, and builds the value. JSON's null is a NULL *out. */
int sbx_json_read(struct sbx_json_source *src, json_object **out, struct sbx_error *e);
