/* What the history adds to a listing. */
#pragma once

#include "json/json.h"

/* Returns an object with a record for each sandbox, by id. One that has ended has the state "ended". */
json_object *sbx_past_records(struct sbx_error *e);
/* The same for the sandboxes with these ids or names, whose records have only "command". */
json_object *sbx_past_commands(const struct sbx_list *names);
