/* The accessibility tree of a tab, with a reference for each element that can be acted on. */
#pragma once

#include "sbx-browser/tab.h"

/* Returns an array with an object for each node, in the page's order. Past max bytes it sets *truncated. */
json_object *sbx_outline_take(struct sbx_tab *t, size_t max, bool *truncated, struct sbx_error *e);
/* Adds a node's line. What comes from the page is in JSON's quotes, so it cannot pass for a line or a
 * reference. */
void sbx_outline_format(json_object *node, struct sbx_buf *out);
