#pragma once

#include "json/json.h"

/* Adds Prometheus's text format for an array of sandbox records, with their "stats" if present. */
void sbx_metrics_format(json_object *records, struct sbx_buf *out);
