#pragma once

#include "json/json.h"

/* Runs one of sbx's own tools. Returns the one record that it prints, or an empty one if it succeeds without.
 */
json_object *sbx_tool_run(char *const argv[], struct sbx_error *e);
