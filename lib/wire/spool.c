#include "wire/spool.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/progress.h"
#include "wire/message.h"

enum { FIRST_SIZE = 16 << 10 };

struct sbx_spool
sbx_spool_new(bool blocking)
{
	return (struct sbx_spool){ .pipe = { -1, -1 }, .wait = blocking ? 0 : SPLICE_F_NONBLOCK };
}

void
sbx_spool_free(struct sbx_spool *s)
{
	sbx_closep(&s->pipe[0]);
	sbx_closep(&s->pipe[1]);
	free(s->buffer);
	*s = sbx_spool_new(s->wait == 0);
}

void
sbx_pipe_widen(int fd)
{
	int size = fcntl(fd, F_GETPIPE_SZ);

	if (size != -1 && size < SBX_SPOOL_BULK)
		fcntl(fd, F_SETPIPE_SZ, SBX_SPOOL_BULK);
}

/*
 * Never a file. Its pages would travel by reference, and show the reader whatever is written to them
 * later; and splice(2) does not lock the offset, so writers that share a file would overwrite each other.
 */
static bool
can_splice(int fd)
{
	struct stat st;

	return fstat(fd, &st) == 0 && (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode));
}

static void
use_buffer(struct sbx_spool *s)
{
	size_t size = s->bulk ? SBX_SPOOL_BULK : FIRST_SIZE;

	if (s->size < size) {
		free(s->buffer);
		s->buffer = sbx_must(malloc(size));
		s->size = size;
	}
	s->in_pipe = false;
	s->offset = 0;
}

void
sbx_spool_hold(struct sbx_spool *s, const void *bytes, size_t len)
{
	use_buffer(s);
	s->len = SBX_MIN(len, s->size);
	memcpy(s->buffer, bytes, s->len);
}

static ssize_t
fill_buffer(struct sbx_spool *s, int fd, size_t max)
{
	use_buffer(s);

	ssize_t n = read(fd, s->buffer, SBX_MIN(max, s->size));
	s->len = n > 0 ? (size_t)n : 0;
	return n;
}

ssize_t
sbx_spool_fill(struct sbx_spool *s, int fd, size_t max)
{
	s->copies |= s->bulk && !can_splice(fd);
	if (s->bulk && !s->copies && s->pipe[0] == -1) {
		s->copies = pipe2(s->pipe, O_CLOEXEC) == -1;
		sbx_pipe_widen(s->pipe[0]);
	}
	if (s->bulk && !s->copies) {
		ssize_t n = splice(fd, NULL, s->pipe[1], NULL, SBX_MIN(max, SBX_SPOOL_BULK), s->wait);

		if (n != -1 || (errno != EINVAL && errno != ENOSYS)) {
			s->in_pipe = true;
			s->len = n > 0 ? (size_t)n : 0;
			return n;
		}
		s->copies = true;
	}

	ssize_t n = fill_buffer(s, fd, max);
	s->bulk |= n == FIRST_SIZE;
	return n;
}

ssize_t
sbx_spool_drain(struct sbx_spool *s, int fd)
{
	ssize_t n;

	if (s->in_pipe) {
		s->copies |= !can_splice(fd);
		n = s->copies ? -1 : splice(s->pipe[0], NULL, fd, NULL, s->len, s->wait);
		if (n >= 0)
			s->len -= (size_t)n;
		if (n >= 0 || (!s->copies && errno != EINVAL && errno != ENOSYS))
			return n;
		s->copies = true;
		if (fill_buffer(s, s->pipe[0], s->len) == -1)
			return -1;
	}
	if ((n = write(fd, s->buffer + s->offset, s->len)) > 0) {
		s->offset += (size_t)n;
		s->len -= (size_t)n;
	}
	return n;
}

static ssize_t
fill_waiting(struct sbx_spool *s, int fd, size_t max)
{
	ssize_t n;

	while ((n = sbx_spool_fill(s, fd, max)) == -1 && sbx_should_retry(fd, POLLIN))
		continue;
	return n;
}

static int
drain_all(struct sbx_spool *s, int fd)
{
	while (s->len > 0)
		if (sbx_spool_drain(s, fd) == -1 && !sbx_should_retry(fd, POLLOUT))
			return -1;
	return 0;
}

int
sbx_spool_send(struct sbx_spool *s, int fd, const char *what, int sock, int type, struct sbx_error *e)
{
	for (;;) {
		unsigned char header[SBX_FRAME_HEADER];
		bool was_bulk = s->bulk;
		ssize_t n = fill_waiting(s, fd, SBX_SPOOL_BULK);

		if (n <= 0)
			return n == 0 ? 0 : sbx_fail(e, errno, "read %s", what);
		if (s->bulk && !was_bulk)
			sbx_pipe_widen(fd);
		sbx_progress_add((size_t)n);
		sbx_frame_encode(header, type, (size_t)n);
		sbx_frame_bytes += n;
		if (sbx_write_all(sock, header, sizeof(header)) == -1 || drain_all(s, sock) == -1)
			return sbx_wire_lost(e, errno);
	}
}

int
sbx_spool_receive(struct sbx_spool *s, int sock, const struct sbx_frame *f, int fd, const char *what,
    struct sbx_error *e)
{
	for (size_t left = f->len; left > 0;) {
		bool was_bulk = s->bulk;
		ssize_t n = fill_waiting(s, sock, left);

		if (n <= 0)
			return sbx_wire_lost(e, n == 0 ? 0 : errno);
		if (s->bulk && !was_bulk)
			sbx_pipe_widen(fd);
		if (drain_all(s, fd) == -1)
			return sbx_fail(e, errno, "write %s", what);
		sbx_progress_add((size_t)n);
		left -= (size_t)n;
	}
	return 0;
}
