/* A sandbox's labels: an object of strings. */
#pragma once

#include "json/json.h"

#define SBX_MAX_LABELS 64

/* Takes an argument of --label: K=V, or with optional_value also K, which is stored as null. */
int sbx_label_option(json_object *labels, const char *argument, bool optional_value, struct sbx_error *e);
/* Adds the stored ones whose keys labels lacks. */
int sbx_labels_inherit(json_object *labels, json_object *stored, struct sbx_error *e);
/* Whether --label could have given all of these. */
int sbx_labels_check(json_object *labels, struct sbx_error *e);
