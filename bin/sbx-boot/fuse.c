#include "sbx-boot/fuse.h"

#include <stdio.h>
#include <sys/uio.h>

#include "base/io.h"
#include "jail/mount.h"

static int
mount_device(int device, bool tree, unsigned attributes, struct sbx_error *e)
{
	char fd[16], user[16], group[16];
	const char *options[] = { "fd", fd, "rootmode", tree ? "040000" : "0100000", "user_id", user,
		"group_id", group, tree ? "allow_other" : NULL, "", "default_permissions", "", "ro", "",
		NULL };

	snprintf(fd, sizeof(fd), "%d", device);
	snprintf(user, sizeof(user), "%u", getuid());
	snprintf(group, sizeof(group), "%u", getgid());
	return sbx_mount_new("fuse", options, MOUNT_ATTR_NODEV | attributes, e);
}

int
sbx_fuse_mount_file(int device, struct sbx_error *e)
{
	return mount_device(device, false, MOUNT_ATTR_NOEXEC, e);
}

int
sbx_fuse_mount_tree(int device, struct sbx_error *e)
{
	return mount_device(device, true, MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY, e);
}

/* Neither server counts its nodes' users, or gives a request up. ENOENT is for one that was withdrawn. */
int
sbx_fuse_receive(int device, struct fuse_in_header *request, size_t room)
{
	for (;;) {
		if (read(device, request, room) == -1) {
			if (errno != EINTR && errno != ENOENT)
				return -1;
		} else if (request->opcode != FUSE_FORGET && request->opcode != FUSE_BATCH_FORGET &&
		    request->opcode != FUSE_INTERRUPT) {
			return 0;
		}
	}
}

void
sbx_fuse_answer(int device, const struct fuse_in_header *request, int errnum, const void *body, size_t len)
{
	struct fuse_out_header head = { .len = (uint32_t)(sizeof(head) + (errnum == 0 ? len : 0)),
		.error = -errnum,
		.unique = request->unique };
	struct iovec parts[] = { { &head, sizeof(head) }, { (void *)body, head.len - sizeof(head) } };

	(void)!writev(device, parts, SBX_COUNT(parts));
}
