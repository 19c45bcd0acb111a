/* The disks of virtual machines. Each lies beside the top layer of the image that it was made of. */
#pragma once

#include <sys/stat.h>

#include "state/versions.h"

#define SBX_IMAGE_DISK "disk.ext4"

/* Adds the path of each, relative to $SBX_HOME. With spare, only of those whose layer tops no named image. */
int sbx_disks_list(bool spare, struct sbx_list *paths, struct sbx_error *e);
/* Stores the version whose disk this file is, or "". */
int sbx_disks_find(const struct stat *file, char version[SBX_VERSION_PATH_SIZE], struct sbx_error *e);
/* Removes the spare ones that no machine or snapshot has a link to. What fails is left to the next time. */
void sbx_disks_tidy(void);
