/* Whether ordinary programs work in a sandbox. */
#pragma once

#include "json/json.h"

/* Fails unless the shell code succeeds there. user may be NULL, and so may printed, which takes its output.
 */
int run_script(json_object *record, const char *user, const char *script, struct sbx_buf *printed,
    struct sbx_error *e);
/* The error names the first program that works on the host and not there. */
int try_programs(json_object *record, struct sbx_error *e);
