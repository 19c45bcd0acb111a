#pragma once

#include "json/json.h"

/*
 * Links the image, as a read-only ext4 disk that is made on first use, to a name in dir. It is then in use.
 * config, unless it is NULL, gets the image's, which is then the caller's.
 */
int sbx_image_disk(const char *image, int dir, const char *name, json_object **config, struct sbx_error *e);
