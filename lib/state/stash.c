#include "state/stash.h"

#include <string.h>
#include <sys/resource.h>

#include "base/io.h"
#include "state/home.h"

static bool
write_file(const struct sbx_stash *s, size_t at, const char *bytes, size_t len)
{
	struct rlimit limit;

	/* Past "ulimit -f" the write would kill the tool. */
	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && at + len <= limit.rlim_cur &&
	    (len == 0 || pwrite(s->file, bytes, len, (off_t)at) == (ssize_t)len);
}

static void
move_to_file(struct sbx_stash *s)
{
	s->spills = false;
	if (sbx_home_path() == NULL ||
	    (s->file = open(sbx_home_path(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)) == -1)
		return;
	s->in_file = write_file(s, 0, s->memory.data, s->len);
	if (s->in_file)
		sbx_buf_free(&s->memory);
	else
		close(s->file);
}

static void
move_to_memory(struct sbx_stash *s)
{
	s->lost = pread(s->file, sbx_buf_room(&s->memory, s->len), s->len, 0) != (ssize_t)s->len;
	sbx_buf_resize(&s->memory, s->len);
	close(s->file);
	s->in_file = false;
}

void
sbx_stash_write(struct sbx_stash *s, size_t at, const char *bytes, size_t len)
{
	if (s->spills && at + len > SBX_STASH_SMALL)
		move_to_file(s);
	if (s->in_file && !write_file(s, at, bytes, len))
		move_to_memory(s);
	if (!s->in_file) {
		size_t over = SBX_MIN(len, s->len - at);

		if (over > 0)
			memcpy(s->memory.data + at, bytes, over);
		sbx_buf_add(&s->memory, bytes + over, len - over);
	}
	if (at + len > s->len)
		s->len = at + len;
}

int
sbx_stash_take(struct sbx_stash *s, struct sbx_buf *out, struct sbx_error *e)
{
	if (s->in_file)
		move_to_memory(s);

	bool lost = s->lost;
	if (!lost) {
		*out = s->memory;
		s->memory = (struct sbx_buf){ 0 };
	}
	sbx_stash_free(s);
	return lost ? sbx_fail(e, EIO, "read back what was kept in SBX_HOME") : 0;
}

void
sbx_stash_free(struct sbx_stash *s)
{
	if (s->in_file)
		close(s->file);
	sbx_buf_free(&s->memory);
	*s = (struct sbx_stash){ 0 };
}
