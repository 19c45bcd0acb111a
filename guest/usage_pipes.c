/* The data that waits in pipes, which is memory that no process shows. */
#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/io.h"
#include "usage.h"

enum { DEFAULT_PAGES = 16 };

static bool
is_anonymous(const struct stat *st)
{
	static struct stat sample;
	int ends[2];

	if (sample.st_dev == 0 && pipe2(ends, O_CLOEXEC) == 0) {
		fstat(ends[0], &sample);
		close(ends[0]);
		close(ends[1]);
	}
	return st->st_dev == sample.st_dev;
}

/* To open a FIFO would wake a process that waits for a reader, so that is taken to be full. */
int64_t
pipe_bytes(const struct descriptor *d)
{
	SBX_AUTOCLOSE int fd = is_anonymous(&d->st) ?
	    openat(d->table, d->name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) :
	    -1;
	int64_t page = sysconf(_SC_PAGESIZE);
	struct stat st;
	int unread;

	/* The workload may have put something else in its place. */
	if (fd == -1 || fstat(fd, &st) == -1 || !is_anonymous(&st) || ioctl(fd, FIONREAD, &unread) == -1)
		return DEFAULT_PAGES * page;
	/* The first and the last page can each be part full, and an empty pipe keeps a page for later. */
	return unread + 2 * page;
}
