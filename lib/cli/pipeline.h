/* Which sandboxes a pipeline has started, as far as one of its tools can tell. */
#pragma once

#include "json/json.h"

/* When it began, by the wall clock. The first call settles that, and must come as the tool starts. */
int64_t sbx_pipeline_began(void);
/* Whether the sandbox is known to be older. */
bool sbx_pipeline_inherited(json_object *record);
