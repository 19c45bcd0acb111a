#pragma once

#include "json/json.h"

/* Adds Prometheus's text format for an array of sandbox records, with their "stats" if present, and for the
 * team's pools, or with NULL for all. */
int sbx_metrics_format(json_object *records, const char *team, struct sbx_buf *out, struct sbx_error *e);
