/* Keeps the host image's layer, and tells when it is out of date. host/current is a link to the newest. */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>

#include "base/io.h"
#include "base/text.h"
#include "image/builtin.h"
#include "image/host.h"
#include "image/tree.h"
#include "jail/mount.h"
#include "state/home.h"

#define CURRENT "current"
/* Texts that each end in a NUL: the maker, and then each source's path and its stamp. */
#define SOURCES "sources"

/* To be raised with each change to what a layer holds. */
enum { RULE_VERSION = 3 };
enum { STAMP_SIZE = 64, MAX_SOURCES = 64 << 20, MAX_GROUPS = 65536 };

/* Besides dpkg's. The first changes when the image is removed. */
static const char *const databases[] = { ("images/host/" SBX_VERSION_LINK), "/var/lib/rpm/rpmdb.sqlite",
	"/var/lib/pacman/local", "/lib/apk/db/installed" };

struct build {
	int draft;
	const struct sbx_idmap *ids;
	const char *maker;
	bool own; /* whether the survey is to look for the caller's private files */
};

static void
describe_maker(const struct sbx_idmap *ids, bool own, struct sbx_buf *out)
{
	static gid_t groups[MAX_GROUPS];

	sbx_buf_printf(out, "%d %d %u %u", RULE_VERSION, ids->several, ids->uid, ids->gid);
	if (!own)
		return;
	/* A new mode or owner of a public file changes no directory, so /usr is surveyed again each day. */
	sbx_buf_printf(out, " %lld", (long long)time(NULL) / 86400);
	for (int i = getgroups(MAX_GROUPS, groups); i > 0; i--)
		sbx_buf_printf(out, " %u", groups[i - 1]);
}

static void
stamp(const char *path, char text[STAMP_SIZE])
{
	struct stat st = { 0 };

	lstat(path, &st);
	snprintf(text, STAMP_SIZE, "%llx %llx.%lx", (unsigned long long)st.st_ino,
	    (unsigned long long)st.st_ctim.tv_sec, (unsigned long)st.st_ctim.tv_nsec);
}

static bool
is_current(int dir, const char *maker)
{
	SBX_AUTOBUF struct sbx_buf sources = { 0 };
	struct sbx_error unread;
	char now[STAMP_SIZE];

	if (sbx_read_file(dir, SOURCES, MAX_SOURCES, &sources, &unread) == -1 || sources.len == 0 ||
	    strcmp(sources.data, maker) != 0)
		return false;

	const char *end = sources.data + sources.len;
	for (const char *path = sources.data + strlen(maker) + 1, *then; path < end;
	     path = then + strlen(then) + 1) {
		stamp(path, now);
		if ((then = path + strlen(path) + 1) >= end || strcmp(then, now) != 0)
			return false;
	}
	return true;
}

static int
write_list(int dir, const char *name, const struct sbx_list *list, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	SBX_AUTOBUF struct sbx_buf all = { 0 };

	for (size_t i = 0; i < list->len; i++)
		sbx_buf_add(&all, list->items[i], strlen(list->items[i]) + 1);
	return fd != -1 && sbx_write_all(fd, all.data, all.len) == 0 ?
	    0 :
	    sbx_fail(e, errno, "write the host image's layer");
}

static void
free_survey(struct sbx_host_survey *s)
{
	sbx_list_free(&s->links);
	sbx_list_free(&s->own);
	sbx_list_free(&s->sources);
}

/* With several ids this runs as the sandbox's root, to whom the host's files are those of a stranger. */
static int
fill(void *arg, struct sbx_error *e)
{
	const struct build *b = arg;
	SBX_AUTO(free_survey) struct sbx_host_survey survey = { 0 };
	SBX_AUTOCLOSE int root = -1;

	if (mkdirat(b->draft, SBX_LAYER_EMPTY_DIR, 0755) == -1 ||
	    mknodat(b->draft, SBX_LAYER_EMPTY_FILE, S_IFREG | 0644, 0) == -1 ||
	    mkdirat(b->draft, SBX_LAYER_TREE, 0755) == -1 ||
	    (root = openat(b->draft, SBX_LAYER_TREE, SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "write the host image's layer");
	sbx_host_survey(&survey, b->own);
	if (sbx_host_copy_etc(root, &survey, e) == -1 ||
	    write_list(b->draft, SBX_LAYER_OWN, &survey.own, e) == -1)
		return -1;
	return write_list(b->draft, SOURCES, &survey.sources, e);
}

/* A source that has changed since began may have been read before that, so its stamp is to match nothing. */
static void
add_source(struct sbx_list *stamped, const char *path, const struct timespec *began)
{
	char text[STAMP_SIZE];
	struct timespec now;
	struct stat st = { 0 };

	stamp(path, text);
	lstat(path, &st);
	clock_gettime(CLOCK_REALTIME, &now);

	bool after = st.st_ctim.tv_sec != began->tv_sec ? st.st_ctim.tv_sec > began->tv_sec :
							  st.st_ctim.tv_nsec > began->tv_nsec;
	sbx_list_add(stamped, path);
	sbx_list_add(stamped, path[0] == '/' && after && st.st_ctim.tv_sec <= now.tv_sec ? "" : text);
}

/* The caller takes the stamps, since it may see more than the sandbox's root, and it will compare them. */
static int
stamp_sources(const struct build *b, const struct timespec *began, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf paths = { 0 };
	SBX_AUTOLIST struct sbx_list stamped = { 0 };

	if (sbx_read_file(b->draft, SOURCES, MAX_SOURCES, &paths, e) == -1)
		return -1;
	sbx_list_add(&stamped, b->maker);
	for (size_t i = 0; i < SBX_COUNT(databases); i++)
		add_source(&stamped, databases[i], began);
	for (size_t at = 0; at < paths.len; at += strlen(paths.data + at) + 1)
		add_source(&stamped, paths.data + at, began);
	unlinkat(b->draft, SOURCES, 0);
	return write_list(b->draft, SOURCES, &stamped, e);
}

static int
make_layer(int store, const struct sbx_idmap *ids, const char *maker, bool own, struct sbx_error *e)
{
	SBX_AUTOCLOSE int draft = sbx_variant_begin(store, e);
	struct build b = { draft, ids, maker, own };
	struct timespec began;
	char id[SBX_NAME_SIZE];

	clock_gettime(CLOCK_REALTIME_COARSE, &began);
	if (draft == -1 || sbx_idmap_run(ids, fill, &b, e) == -1 || stamp_sources(&b, &began, e) == -1)
		return -1;
	if (syncfs(draft) == -1)
		return sbx_fail(e, errno, "write the host image's layer");
	sbx_random_name(id, SBX_ID_LENGTH);
	if (sbx_variant_commit(store, draft, id, e) == -1)
		return -1;
	unlinkat(store, CURRENT, 0);
	return symlinkat(id, store, CURRENT) == 0 ? 0 : sbx_fail(e, errno, "publish the host image's layer");
}

/* Removes the layers that no sandbox uses. What cannot be removed now is left to the next time. */
static void
sweep(int store)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error ignored;

	sbx_list_dir(store, ".", &names, &ignored);
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOCLOSE int dir = openat(store, names.items[i], SBX_O_DIR | O_NOFOLLOW);

		if (dir != -1 && flock(dir, LOCK_EX | LOCK_NB) == 0)
			sbx_idmap_remove(store, names.items[i], -1, 0, &ignored);
	}
}

/* Only for the holder of a lock on the store. */
static int
take_current(int store, struct sbx_host_layer *layer, struct sbx_error *e)
{
	char id[SBX_ID_LENGTH + 1] = "";

	sbx_closep(&layer->dir);
	if (readlinkat(store, CURRENT, id, SBX_ID_LENGTH) == -1 ||
	    (layer->dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return sbx_fail(e, errno, "open the host image's layer");
	snprintf(layer->path, sizeof(layer->path), "host/%s", id);
	return sbx_lock(layer->dir, LOCK_SH, e);
}

int
sbx_host_layer_open(const struct sbx_idmap *ids, struct sbx_host_layer *layer, struct sbx_error *e)
{
	static const int locks[] = { LOCK_SH, LOCK_EX };
	SBX_AUTOCLOSE int store = sbx_home_open("host", e);
	SBX_AUTOBUF struct sbx_buf maker = { 0 };
	bool mirrored = !ids->several && sbx_has_fuse(), own = !ids->several && !mirrored;

	*layer = (struct sbx_host_layer){ .dir = -1, .mirrored = mirrored };
	describe_maker(ids, own, &maker);
	for (size_t i = 0; i < SBX_COUNT(locks); i++) {
		if (store == -1 || sbx_lock(store, locks[i], e) == -1)
			return -1;
		if (take_current(store, layer, e) == 0 && is_current(layer->dir, maker.data))
			return 0;
	}
	if (make_layer(store, ids, maker.data, own, e) == -1 || take_current(store, layer, e) == -1)
		return -1;
	sweep(store);
	return 0;
}
