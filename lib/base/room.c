#include "base/room.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/sparse.h"
#include "base/text.h"

int64_t
sbx_free_space(int fd)
{
	struct statvfs fs;

	return fstatvfs(fd, &fs) == 0 && fs.f_blocks != 0 ? (int64_t)(fs.f_bavail * fs.f_frsize) : INT64_MAX;
}

int
sbx_room_take(int dir, const char *name, size_t size, int *room, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	int result = -1;

	while (fd != -1 && (result = fallocate(fd, 0, 0, (off_t)size)) == -1 && errno == EINTR)
		continue;
	if (result == -1 && errno != EOPNOTSUPP)
		return sbx_fail(e, errno, "write %s", name);
	*room = result == 0 ? sbx_take_fd(&fd) : -1;
	return 0;
}

static bool
fill(int room, const char *text, bool sync)
{
	struct stat st;

	return fstat(room, &st) == 0 && st.st_nlink == 0 && fchmod(room, 0600) == 0 &&
	    sbx_write_at(room, 0, text, strlen(text)) == 0 && ftruncate(room, (off_t)strlen(text)) == 0 &&
	    (!sync || fsync(room) == 0);
}

int
sbx_room_publish(int room, int dir, const char *name, const char *text, int flags, struct sbx_error *e)
{
	char path[32], draft[] = SBX_PUBLISH_DRAFT "0123456789";
	bool sync = flags & SBX_PUBLISH_SYNC;

	if (room == -1 || !fill(room, text, sync))
		return sbx_publish(dir, name, text, flags, e);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", room);
	sbx_random_name(draft + strlen(SBX_PUBLISH_DRAFT), sizeof(draft) - sizeof(SBX_PUBLISH_DRAFT));
	if (linkat(AT_FDCWD, path, dir, draft, AT_SYMLINK_FOLLOW) == -1 ||
	    renameat2(dir, draft, dir, name, flags & SBX_PUBLISH_NEW ? RENAME_NOREPLACE : 0) == -1) {
		unlinkat(dir, draft, 0);
		return sbx_publish(dir, name, text, flags, e);
	}
	return sync && fsync(dir) == -1 ? sbx_fail(e, errno, "sync %s", name) : 0;
}
