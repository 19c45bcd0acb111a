#include "archive/acl.h"

#include <archive.h>
#include <archive_entry.h>
#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

static uint16_t
kernel_tag(int tag)
{
	switch (tag) {
	case ARCHIVE_ENTRY_ACL_USER_OBJ:
		return ACL_USER_OBJ;
	case ARCHIVE_ENTRY_ACL_USER:
		return ACL_USER;
	case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
		return ACL_GROUP_OBJ;
	case ARCHIVE_ENTRY_ACL_GROUP:
		return ACL_GROUP;
	case ARCHIVE_ENTRY_ACL_MASK:
		return ACL_MASK;
	default:
		return ACL_OTHER;
	}
}

static uint64_t
rank(const struct posix_acl_xattr_entry *rule)
{
	return (uint64_t)le16toh(rule->e_tag) << 32 | le32toh(rule->e_id);
}

static int
compare(const void *a, const void *b)
{
	return (rank(a) > rank(b)) - (rank(a) < rank(b));
}

static void
convert(struct archive_entry *entry, int wanted, const char *key)
{
	struct posix_acl_xattr_header header = { htole32(POSIX_ACL_XATTR_VERSION) };
	SBX_AUTOBUF struct sbx_buf value = { 0 };
	struct posix_acl_xattr_entry rule;
	int type, permissions, tag, id, mask = -1;
	const char *name;
	size_t count = 0;

	if (archive_entry_acl_reset(entry, wanted) == 0)
		return;
	sbx_buf_add(&value, &header, sizeof(header));
	for (; archive_entry_acl_next(entry, wanted, &type, &permissions, &tag, &id, &name) == ARCHIVE_OK;
	     count++) {
		bool named = tag == ARCHIVE_ENTRY_ACL_USER || tag == ARCHIVE_ENTRY_ACL_GROUP;

		if (named && id < 0)
			return;
		mask = tag == ARCHIVE_ENTRY_ACL_MASK ? permissions & 7 : mask;
		rule = (struct posix_acl_xattr_entry){ htole16(kernel_tag(tag)),
			htole16((uint16_t)(permissions & 7)),
			htole32((uint32_t)(named ? id : ACL_UNDEFINED_ID)) };
		sbx_buf_add(&value, &rule, sizeof(rule));
	}
	qsort(value.data + sizeof(header), count, sizeof(rule), compare);
	archive_entry_xattr_add_entry(entry, key, value.data, value.len);
	/* libarchive puts the group's rights in the mode, where Linux has the mask. */
	if (wanted == ARCHIVE_ENTRY_ACL_TYPE_ACCESS && mask != -1)
		archive_entry_set_perm(entry, (archive_entry_perm(entry) & ~070U) | (mode_t)mask << 3);
}

void
sbx_acl_to_xattrs(struct archive_entry *entry)
{
	convert(entry, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, SBX_ACL_ACCESS);
	convert(entry, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, SBX_ACL_DEFAULT);
}
