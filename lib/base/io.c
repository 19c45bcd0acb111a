#include "base/io.h"

#include <err.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/units.h"

int
sbx_wait_fd(int fd, short events, int64_t deadline)
{
	struct pollfd p = { .fd = fd, .events = events };

	for (;;) {
		int n = poll(&p, 1, sbx_poll_timeout(deadline));

		if (n > 0)
			return 0;
		if (n == -1 && errno != EINTR)
			return -1;
		if (sbx_now() >= deadline) {
			errno = ETIMEDOUT;
			return -1;
		}
	}
}

bool
sbx_should_retry(int fd, short events)
{
	/* From a blocking socket, EAGAIN means that its own timeout has run out. */
	if (errno == EAGAIN && !(fcntl(fd, F_GETFL) & O_NONBLOCK))
		errno = ETIMEDOUT;
	return errno == EINTR || (errno == EAGAIN && sbx_wait_fd(fd, events, SBX_NEVER) == 0);
}

ssize_t
sbx_read_some(int fd, void *dst, size_t len)
{
	ssize_t n;

	while ((n = read(fd, dst, len)) == -1 && sbx_should_retry(fd, POLLIN))
		continue;
	return n;
}

ssize_t
sbx_read_full(int fd, void *dst, size_t len)
{
	size_t have = 0;

	while (have < len) {
		ssize_t n = sbx_read_some(fd, (char *)dst + have, len - have);

		if (n == -1)
			return -1;
		if (n == 0)
			break;
		have += (size_t)n;
	}
	return (ssize_t)have;
}

int
sbx_write_all(int fd, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t n = write(fd, (const char *)data + done, len - done);

		if (n >= 0)
			done += (size_t)n;
		else if (!sbx_should_retry(fd, POLLOUT))
			return -1;
	}
	return 0;
}

int
sbx_read_fd(int fd, const char *what, size_t max, struct sbx_buf *out, struct sbx_error *e)
{
	for (;;) {
		size_t step = out->len + 4096;
		ssize_t n = read(fd, sbx_buf_room(out, step), step);

		if (n == -1)
			return sbx_fail(e, errno, "read %s", what);
		if (n == 0)
			return 0;
		sbx_buf_resize(out, out->len + (size_t)n);
		if (out->len > max)
			return sbx_refuse(e, SBX_LIMIT, "%s is larger than %zu bytes", what, max);
	}
}

int
sbx_read_file(int dir, const char *path, size_t max, struct sbx_buf *out, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd == -1)
		return sbx_fail(e, errno, "open %s", path);
	return sbx_read_fd(fd, path, max, out, e);
}

int64_t
sbx_read_figure(int dir, const char *path_fmt, ...)
{
	char path[PATH_MAX], text[32] = "";
	va_list ap;

	va_start(ap, path_fmt);
	int len = vsnprintf(path, sizeof(path), path_fmt, ap);
	va_end(ap);

	SBX_AUTOCLOSE int fd = len >= 0 && len < PATH_MAX ? openat(dir, path, SBX_O_FILE) : -1;
	return fd != -1 && read(fd, text, sizeof(text) - 1) > 0 ? strtoll(text, NULL, 10) : 0;
}

int
sbx_memory_file(const char *text, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = memfd_create("sbx", MFD_CLOEXEC);

	if (fd == -1 || sbx_write_all(fd, text, strlen(text)) == -1 || lseek(fd, 0, SEEK_SET) == -1)
		return sbx_fail(e, errno, "make a file in memory");
	return sbx_take_fd(&fd);
}

int
sbx_memory_file_read(int fd, size_t max, struct sbx_buf *out, struct sbx_error *e)
{
	if (lseek(fd, 0, SEEK_SET) == -1)
		return sbx_fail(e, errno, "read a program's output");
	return sbx_read_fd(fd, "a program's output", max, out, e);
}

int
sbx_write_control(int dir, const char *path, struct sbx_error *e, const char *fmt, ...)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
	char text[256];
	va_list ap;

	if (fd == -1)
		return sbx_fail(e, errno, "open %s", path);
	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	if (write(fd, text, strlen(text)) == -1)
		return sbx_fail(e, errno, "write %s", path);
	return 0;
}

static int
create(int dir, const char *path, mode_t mode, const char *text, bool sync)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

	if (fd == -1)
		return -1;
	if (fchmod(fd, mode) == -1 || sbx_write_all(fd, text, strlen(text)) == -1 ||
	    (sync && fsync(fd) == -1)) {
		int saved = errno;

		unlinkat(dir, path, 0);
		errno = saved;
		return -1;
	}
	return 0;
}

int
sbx_create_file(int dir, const char *path, mode_t mode, const char *text, struct sbx_error *e)
{
	return create(dir, path, mode, text, false) == 0 ? 0 : sbx_fail(e, errno, "write %s", path);
}

int
sbx_publish(int dir, const char *name, const char *text, int flags, struct sbx_error *e)
{
	char temp[] = SBX_PUBLISH_DRAFT "0123456789";
	bool fresh = flags & SBX_PUBLISH_NEW, sync = flags & SBX_PUBLISH_SYNC;
	int result, tries = 100;

	sbx_random_name(temp + strlen(SBX_PUBLISH_DRAFT), sizeof(temp) - sizeof(SBX_PUBLISH_DRAFT));
	do {
		if (create(dir, temp, 0600, text, sync) == -1)
			return sbx_fail(e, errno, "write %s", name);
		result = renameat2(dir, temp, dir, name, fresh ? RENAME_NOREPLACE : 0);
	} while (result == -1 && errno == ENOENT && --tries > 0);
	if (result == -1) {
		sbx_error_sys(e, errno, "publish %s", name);
		unlinkat(dir, temp, 0);
		return -1;
	}
	if (sync && fsync(dir) == -1)
		return sbx_fail(e, errno, "sync %s", name);
	return 0;
}

int
sbx_make_dirs(int dir, const char *path, mode_t mode, struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(path));
	struct stat st;

	for (char *end = copy; *end != '\0';) {
		end += strspn(end, "/");
		end += strcspn(end, "/");

		char saved = *end;
		*end = '\0';
		if (fstatat(dir, copy, &st, 0) == 0) {
			if (!S_ISDIR(st.st_mode))
				return sbx_fail(e, saved != '\0' ? ENOTDIR : EEXIST, "mkdir %s", copy);
		} else if (mkdirat(dir, copy, mode) == -1) {
			int why = errno;

			if (why != EEXIST || fstatat(dir, copy, &st, 0) == -1)
				return sbx_fail(e, why, "mkdir %s", copy);
		}
		*end = saved;
	}
	return 0;
}

DIR *
sbx_open_dir(int dir, const char *path)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, SBX_O_DIR);
	DIR *d = fd == -1 ? NULL : fdopendir(fd);

	if (d != NULL)
		sbx_take_fd(&fd);
	return d;
}

struct dirent *
sbx_next_entry(DIR *d)
{
	struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(d);
	} while (entry != NULL && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
	return entry;
}

int
sbx_list_dir(int dir, const char *path, struct sbx_list *out, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, path);

	if (d == NULL)
		return sbx_fail(e, errno, "open %s", path);
	for (struct dirent *entry; (entry = sbx_next_entry(d)) != NULL;)
		sbx_list_add(out, entry->d_name);
	if (errno != 0)
		return sbx_fail(e, errno, "read %s", path);
	sbx_list_sort(out);
	return 0;
}

int
sbx_lock(int fd, int operation, struct sbx_error *e)
{
	while (flock(fd, operation) == -1)
		if (errno != EINTR)
			return sbx_fail(e, errno, "take a lock");
	return 0;
}

void
sbx_set_nonblocking(int fd)
{
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static bool
is_among(int fd, const int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (fds[i] == fd)
			return true;
	return false;
}

/* Without close_range(2), /proc says which are open. Failing that, every possible one is tried. */
static void
close_each(const int *keep, size_t count)
{
	SBX_AUTODIR DIR *open = sbx_open_dir(AT_FDCWD, "/proc/self/fd");

	for (int fd = open == NULL ? (int)sysconf(_SC_OPEN_MAX) : 0; --fd >= 3;)
		if (!is_among(fd, keep, count))
			close(fd);
	for (struct dirent *entry; open != NULL && (entry = sbx_next_entry(open)) != NULL;) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (fd >= 3 && fd != dirfd(open) && !is_among(fd, keep, count))
			close(fd);
	}
}

void
sbx_close_others(const int *keep, size_t count)
{
	for (int from = 3;;) {
		int next = INT_MAX;

		for (size_t i = 0; i < count; i++)
			if (keep[i] >= from && keep[i] < next)
				next = keep[i];
		if (from < next && close_range((unsigned)from, (unsigned)next - 1, 0) == -1) {
			close_each(keep, count);
			return;
		}
		if (next == INT_MAX)
			return;
		from = next + 1;
	}
}

int64_t
sbx_allow_many_files(void)
{
	struct rlimit files = { 0 };

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	return (int64_t)SBX_MIN(files.rlim_max, INT_MAX);
}

void
sbx_reserve_stdio(void)
{
	for (int fd = 0; fd <= 2; fd++)
		if (fcntl(fd, F_GETFD) == -1 && open("/dev/null", O_RDWR) != fd)
			err(125, "open /dev/null");
}

int
sbx_drop_stdio(struct sbx_error *e)
{
	SBX_AUTOCLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = 0; fd <= 2; fd++)
		if (null == -1 || dup2(null, fd) == -1)
			return sbx_fail(e, errno, "open /dev/null");
	return 0;
}
