/* The cgroups that the calling process is in. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/buf.h"

#define SBX_CGROUP_MOUNT "/sys/fs/cgroup"

/* Whether a list of the kernel's, with commas or spaces, has this word. */
bool sbx_list_has_word(const char *list, const char *word);

/* Adds the lines of /proc/self/cgroup, or none if there is no such file. */
void sbx_membership_read(struct sbx_list *lines);
/* The group's path within the v1 hierarchy that has this controller, or for NULL within v2. May be NULL. */
const char *sbx_membership_group(const struct sbx_list *lines, const char *controller);
/* The directory of that v1 group. */
bool sbx_membership_directory(const struct sbx_list *lines, const char *controller, char path[PATH_MAX]);
