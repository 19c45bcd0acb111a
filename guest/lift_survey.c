/*
 * What comes before a lift. A tree with a mount that cannot move, or with more than the disk has room for, is
 * refused before any file is copied. And since the overlay would copy each name of a file apart, such a file
 * is copied once here, and given its other names anew.
 */
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "base/map.h"
#include "lift.h"

/* Each of the links starts with this much text that tells its file, and goes on with its path. */
enum { KEY_LENGTH = 32 };
/* What the overlay and a relink take for a moment. */
enum { SPARE_INODES = 4 };

struct survey {
	const struct lifter *lifter;
	int top;
	struct sbx_buf path;
	/* A file's links are chained, by places that count from 1. qsort(3) would call sysinfo(2), and so the
	 * supervisor. */
	struct sbx_list links;
	struct sbx_map latest, before;
	uint64_t bytes; /* to be copied */
};

static void
survey_free(struct survey *s)
{
	sbx_buf_free(&s->path);
	sbx_list_free(&s->links);
	sbx_map_free(&s->latest);
	sbx_map_free(&s->before);
}

static void
key_of(const struct statx *st, char key[KEY_LENGTH + 1])
{
	snprintf(key, KEY_LENGTH + 1, "%08x%08x%016llx", st->stx_dev_major, st->stx_dev_minor,
	    (unsigned long long)st->stx_ino);
}

static void
note_file(struct survey *s, const char *name, const struct statx *st)
{
	const struct timespec *started = &s->lifter->started;
	char key[KEY_LENGTH + 1];

	if (st->stx_ctime.tv_sec > started->tv_sec ||
	    (st->stx_ctime.tv_sec == started->tv_sec && st->stx_ctime.tv_nsec > started->tv_nsec))
		return;
	/* Too little for a file with names outside the tree. Then the lift itself finds the disk full. */
	s->bytes += st->stx_blocks * 512 / (st->stx_nlink > 1 ? st->stx_nlink : 1);
	if (st->stx_nlink > 1) {
		key_of(st, key);
		sbx_list_printf(&s->links, "%s%s/%s", key, s->path.data, name);

		uint64_t file = sbx_map_key(&s->latest, key, KEY_LENGTH);
		sbx_map_set(&s->before, s->links.len, sbx_map_get(&s->latest, file));
		sbx_map_set(&s->latest, file, (uint32_t)s->links.len);
	}
}

static int walk(struct survey *s, int dir, int depth);

static int
visit(struct survey *s, int dir, const char *name, int depth)
{
	size_t len = s->path.len;
	struct statx st;

	if (lift_go_on(s->lifter) == -1 || !lift_stat(dir, name, &st))
		return -1;
	if (st.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return lift_is_mount(s->lifter, dir, name) == -1 ? -1 : 0;
	if (!S_ISDIR(st.stx_mode)) {
		note_file(s, name, &st);
		return 0;
	}

	SBX_AUTOCLOSE int fd = lift_open_lower(dir, name);
	if (fd == -1)
		return errno == 0 ? 0 : -1;
	sbx_buf_printf(&s->path, "/%s", name);

	int result = walk(s, fd, depth);
	sbx_buf_resize(&s->path, len);
	return result;
}

static int
walk(struct survey *s, int dir, int depth)
{
	errno = ELOOP;

	SBX_AUTODIR DIR *d = depth <= LIFT_MAX_DEPTH ? sbx_open_dir(dir, ".") : NULL;
	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;)
		if (visit(s, dir, entry->d_name, depth + 1) == -1 && errno != ENOENT)
			return -1;
	return errno == 0 ? 0 : -1;
}

/* Returns the link's file and opens its directory, unless the workload has put something else there. */
static int
open_link(const struct survey *s, const char *link, int *dir, const char **name)
{
	struct open_how how = { .flags = SBX_O_PATH | O_DIRECTORY,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
	const char *path = link + KEY_LENGTH;
	char key[KEY_LENGTH + 1];
	struct statx st;

	*name = strrchr(path, '/') + 1;

	SBX_AUTOFREE char *parent = sbx_must(strndup(path, (size_t)(*name - path)));
	*dir = (int)syscall(SYS_openat2, s->top, parent, &how, sizeof(how));

	SBX_AUTOCLOSE int fd = openat(*dir, *name, SBX_O_PATH | O_NOFOLLOW);
	if (fd == -1 || !lift_stat(fd, "", &st))
		return -1;
	key_of(&st, key);
	return memcmp(key, link, KEY_LENGTH) == 0 ? sbx_take_fd(&fd) : -1;
}

/* To link a file copies it up, once. */
static int
relink(const struct survey *s, int file, const char *link)
{
	char source[48], spare[LIFT_NAME_SIZE];
	SBX_AUTOCLOSE int dir = -1;
	const char *name;
	SBX_AUTOCLOSE int old = open_link(s, link, &dir, &name);
	struct statx times;

	if (old == -1 || !lift_stat(dir, "", &times))
		return 0;
	snprintf(source, sizeof(source), "thread-self/fd/%d", file);
	lift_spare_name(spare);
	if (linkat(s->lifter->proc, source, dir, spare, AT_SYMLINK_FOLLOW) == -1)
		return -1;

	int why = lift_rename(dir, spare, dir, name, 0) == 0 ? 0 : errno;
	/* It also stays where both names were one file already. */
	unlinkat(dir, spare, 0);
	lift_restore_times(dir, &times);
	errno = why;
	return why == 0 ? 0 : -1;
}

static int
join_chain(const struct survey *s, uint32_t place)
{
	SBX_AUTOCLOSE int file = -1;
	SBX_AUTOCLOSE int dir = -1;
	const char *name;

	for (; place != 0; place = sbx_map_get(&s->before, place)) {
		const char *link = s->links.items[place - 1];

		if (file == -1)
			file = open_link(s, link, &dir, &name);
		else if (relink(s, file, link) == -1)
			return -1;
		sbx_closep(&dir);
	}
	return 0;
}

static int
join_links(struct survey *s)
{
	for (uint32_t place = 1; place <= s->links.len; place++) {
		uint64_t file = sbx_map_key(&s->latest, s->links.items[place - 1], KEY_LENGTH);

		if (sbx_map_get(&s->latest, file) == place &&
		    (lift_go_on(s->lifter) == -1 || join_chain(s, place) == -1))
			return -1;
	}
	return 0;
}

int
lift_survey(const struct lifter *l, int top)
{
	SBX_AUTO(survey_free) struct survey s = { .lifter = l, .top = top };
	struct statvfs disk;

	sbx_buf_puts(&s.path, ".");
	if (walk(&s, top, 0) == -1 || fstatvfs(top, &disk) == -1)
		return -1;
	errno = ENOSPC;
	if (disk.f_blocks != 0 && s.bytes > disk.f_bavail * disk.f_frsize)
		return -1;
	/* A file whose names were left half joined would stay two. On tmpfs each name takes an inode. */
	if (disk.f_files != 0 && s.links.len > 0 && s.links.len + SPARE_INODES > disk.f_favail)
		return -1;
	return join_links(&s);
}
