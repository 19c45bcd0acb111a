#pragma once

#include "base/error.h"

/*
 * An overlay copies a lower file up by one name at a time, which would part its hard links at the first
 * write. This moves each file that has several names below path up now, with all of those.
 */
int relink(const char *path, struct sbx_error *e);
