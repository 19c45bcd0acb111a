#pragma once

#include "json/json.h"

/* If a stronger provider was passed over for this sandbox, says so on stderr, once for each process. */
void sbx_record_warn_of_choice(json_object *record);
