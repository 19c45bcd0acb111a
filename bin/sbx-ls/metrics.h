#pragma once

#include "json/json.h"

/* Adds Prometheus's text format for an array of sandbox records, with their "stats" if present, and for all
 * pools. */
int sbx_metrics_format(json_object *records, struct sbx_buf *out, struct sbx_error *e);
