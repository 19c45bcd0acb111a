#pragma once

#include "base/error.h"

/* Links the image, as a read-only ext4 disk that is made on first use, to a name in dir. It is then in use.
 */
int sbx_image_disk(const char *image, int dir, const char *name, struct sbx_error *e);
