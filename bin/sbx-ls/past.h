/* What the history adds to a listing. */
#pragma once

#include "json/json.h"

/* Returns an object with a record for each sandbox, by id. One that has ended has the state "ended". */
json_object *sbx_past_records(struct sbx_error *e);
/* Gives each record in the array the "command" that its sandbox last started, if any. */
void sbx_past_add_commands(json_object *records);
