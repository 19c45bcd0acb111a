/* The parts of a request that say where it goes. */
#pragma once

#include "state/sandbox.h"

/* Adds text to out with its escapes undone. In a form a plus is a space. The result must be UTF-8 without
 * NUL. */
int sbx_query_decode(const char *text, size_t len, bool form, struct sbx_buf *out, struct sbx_error *e);
/* Returns an object of strings. A key may come only once, so that no two readers can disagree on its value.
 */
json_object *sbx_query_parse(const char *text, struct sbx_error *e);
/* Whether a Host header is PORT-ID.DOMAIN. */
bool sbx_host_route(const char *host, int *port, char id[SBX_NAME_SIZE]);
