/*
 * A guest's JSON is parsed by a confined program, which answers with the values in a form that takes no
 * parsing. It is a program and not a fork, as another thread may hold a lock that json-c needs.
 */
#pragma once

#include "json/check.h"
#include "json/json.h"

/* The only argument of sbx-exec in that role. */
#define SBX_DECODER_OPTION "--decode"

/* From now on, that goes for all that agents send to this process. */
void sbx_distrust_agents(void);
_Noreturn void sbx_decoder_main(void);

/* No JSON that passes the strict check is longer in the answer's form: a value and its key take 32 bytes. */
#define SBX_VALUES_MAX_BYTES (SBX_JSON_MAX_BYTES + 32 * (SBX_JSON_MAX_VALUES + 1) + 64)

/* The two halves of that form. The answer is an object or a failure. */
void sbx_values_encode(json_object *value, struct sbx_buf *out);
void sbx_values_encode_failure(const struct sbx_error *why, struct sbx_buf *out);
json_object *sbx_values_decode(const struct sbx_buf *answer, struct sbx_error *e);
