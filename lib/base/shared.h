/* Memory in which a child can leave its results. It starts as zeros. */
#pragma once

#include <stddef.h>

#include "base/scope.h"

#define SBX_AUTOSHARED SBX_AUTO(sbx_shared_free)
void *sbx_shared_new(size_t size);
void sbx_shared_free(void **shared);
