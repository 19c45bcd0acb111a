/* What the history adds to a listing. */
#pragma once

#include "json/json.h"

/*
 * Returns an object with a record for each sandbox, by id. Unless with_ends, those have only "command". One
 * that has ended has the state "ended".
 */
json_object *sbx_past_records(bool with_ends, struct sbx_error *e);
