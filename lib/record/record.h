/* What a record means, and how it is printed. */
#pragma once

#include "json/json.h"

/* Whether it has an error or an exit_code other than 0. */
bool sbx_record_failed(json_object *record);
/* The signal that cancelled the work on it, if that was no earlier than since by the wall clock, or else 0.
 */
int sbx_record_cancelled(json_object *record, int64_t since);
/* A record with nothing but this id. */
json_object *sbx_record_new(const char *id);

/* Adds the bytes of a field such as "labels.team" to out. Returns false if there is none. */
bool sbx_record_field(json_object *record, const char *path, struct sbx_buf *out);
/*
 * Replaces each {FIELD} in a host path by one path component from the record. Unless strict,
 * a field that the record lacks stays as it is written.
 */
int sbx_record_expand(json_object *record, const char *pattern, bool strict, struct sbx_buf *out,
    struct sbx_error *e);

/* Whether fields is a list that -o can take. */
bool sbx_fields_valid(const char *fields);
/*
 * Adds the record's line to out: JSON if fields is NULL, else one field's bytes, or CSV. A record
 * too large to be read back is first cut down to its identity and an error.
 */
void sbx_record_format(json_object *record, const char *fields, struct sbx_buf *out);
/* Whether stdout is a terminal. */
bool sbx_record_to_terminal(void);
