/*
 * All that a root file system keeps of a file beyond its content: owner, set-id bits, times and extended
 * attributes. These run in a user namespace, as its root.
 */
#pragma once

#include <archive_entry.h>
#include <stdbool.h>
#include <sys/stat.h>

/* What overlayfs puts on a directory that hides the layers below. */
#define SBX_OPAQUE "user.overlay.opaque"

/* Whether an attribute belongs to a file, and not to overlayfs or the host's security modules. */
bool sbx_xattr_is_content(const char *name);
/* Fills entry from st, and from fd unless that is -1. Returns -1 with errno set. */
int sbx_attrs_read(struct archive_entry *entry, const struct stat *st, int fd);
/* Gives them to a file that nobody else can reach. Returns -1 with errno set. */
int sbx_attrs_apply(struct archive_entry *entry, int dir, const char *name);
/* What overlayfs leaves in place of a file that was deleted. */
bool sbx_is_whiteout(const struct stat *st);
