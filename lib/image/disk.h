#pragma once

#include <limits.h>

#include "base/error.h"

/* Finds or makes an image's file system for virtual machines. path is relative to $SBX_HOME. */
int sbx_image_disk(const char *name, char path[PATH_MAX], struct sbx_error *e);
