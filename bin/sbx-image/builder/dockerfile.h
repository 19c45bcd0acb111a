/* A Dockerfile as steps. */
#pragma once

#include "json/json.h"

#define SBX_DOCKERFILE_MAX_BYTES (1 << 20)

/* Returns steps that are yet to be checked. An error names its line. */
json_object *sbx_dockerfile_parse(const char *text, size_t len, struct sbx_error *e);
