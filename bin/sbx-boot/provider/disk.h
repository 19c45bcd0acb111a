#pragma once

#include <stdint.h>

#include "base/error.h"
#include "jail/idmap.h"

/* Opens a sparse image of an empty file system of this size, to be copied. */
int sbx_disk_template(int64_t size, struct sbx_error *e);

/*
 * For root: returns a detached mount of an empty file system of this size, which belongs to the
 * sandbox's root. It lives in a sparse file without a name in dir, and so is gone with its last
 * user, however that ends. backing.h watches it. SBX_UNSUPPORTED means that the host cannot do this.
 */
int sbx_disk_loop(int dir, int64_t size, const struct sbx_idmap *ids, struct sbx_error *e);
