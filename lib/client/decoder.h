/*
 * A guest's JSON is parsed by a confined program, which answers with the values in a form that takes no
 * parsing. It is a program and not a fork, as another thread may hold a lock that json-c needs.
 */
#pragma once

#include "json/json.h"

/* The only argument of sbx-exec in that role. */
#define SBX_DECODER_OPTION "--decode"

/* From now on, that goes for all that agents send to this process. */
void sbx_distrust_agents(void);
_Noreturn void sbx_decoder_main(void);

/* The two halves of the answer's form. */
void sbx_values_encode(json_object *value, struct sbx_buf *out);
json_object *sbx_values_decode(const struct sbx_buf *answer, struct sbx_error *e);
