/* An image as an OCI archive. */
#pragma once

#include "base/error.h"

int sbx_image_export(const char *name, int fd, struct sbx_error *e);
