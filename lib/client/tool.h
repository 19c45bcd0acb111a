#pragma once

#include "json/json.h"

/* Runs one of sbx's own tools, and adds what it prints to out. It fails only if that is nothing. */
int sbx_tool_output(char *const argv[], struct sbx_buf *out, struct sbx_error *e);
/* The same for one that prints one record. Returns that, or an empty one if the tool succeeds without. */
json_object *sbx_tool_run(char *const argv[], struct sbx_error *e);
