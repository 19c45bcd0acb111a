/* POSIX access control lists, which tar(1) stores as text and Linux as extended attributes. */
#pragma once

#define SBX_ACL_ACCESS "system.posix_acl_access"
#define SBX_ACL_DEFAULT "system.posix_acl_default"

struct archive_entry;
/* Adds an attribute for each of the entry's lists, unless that knows some account by its name alone. */
void sbx_acl_to_xattrs(struct archive_entry *entry);
