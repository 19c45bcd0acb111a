/* Ids, and the names of sandboxes, images, snapshots and pools. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define SBX_ID_LENGTH 20
#define SBX_NAME_SIZE 64
#define SBX_REFERENCE_SIZE 256
#define SBX_IMPORT_HINT "'sbx-image import NAME FILE' makes an image of an archive or a directory"

bool sbx_is_id(const char *s);
int sbx_name_check(const char *s, struct sbx_error *e);
/* An image is given by its name or, if it is a container engine's, as in python:3.12-slim. */
int sbx_image_reference_check(const char *s, struct sbx_error *e);
