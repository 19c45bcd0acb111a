#include "sbx-boot/collector/usage.h"

#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/shared.h"
#include "jail/idmap.h"
#include "state/versions.h"

/* A sandbox chooses how deep its tree is, and each level holds a directory open. */
enum { MAX_DEPTH = 1000, DEEPEST_SHARE = 6 };

void
sbx_usage_free(struct sbx_usage *u)
{
	while (u->count > 0)
		free(u->shares[--u->count].path);
	free(u->shares);
	sbx_map_free(&u->by_path);
}

const struct sbx_share *
sbx_usage_find(struct sbx_usage *u, const char *path)
{
	uint32_t number = sbx_map_get(&u->by_path, sbx_map_key(&u->by_path, path, strlen(path)));

	return number != 0 ? &u->shares[number - 1] : NULL;
}

void
sbx_usage_claim(struct sbx_usage *u, const char *path, size_t owner, bool garbage)
{
	if (sbx_usage_find(u, path) != NULL)
		return;
	u->shares = sbx_must(reallocarray(u->shares, u->count + 1, sizeof(*u->shares)));
	u->shares[u->count++] = (struct sbx_share){ sbx_must(strdup(path)), owner, garbage, 0 };
	sbx_map_set(&u->by_path, sbx_map_key(&u->by_path, path, strlen(path)), (uint32_t)u->count);
}

/* Shared with the child. */
struct survey {
	struct sbx_usage *usage;
	int home;
	bool failed;
	struct sbx_error first;
	int64_t bytes[];
};

struct walk {
	struct survey *survey;
	struct sbx_map linked;
	struct sbx_buf path;
};

/* Running sandboxes change their files meanwhile. */
static void
note_failure(const struct walk *w, int errnum)
{
	if (errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP || errnum == ESTALE || w->survey->failed)
		return;
	w->survey->failed = true;
	sbx_error_sys(&w->survey->first, errnum, "some files are not counted, such as %.200s", w->path.data);
}

static bool
is_counted(struct walk *w, const struct stat *st)
{
	uint64_t identity[] = { st->st_dev, st->st_ino };

	if (S_ISDIR(st->st_mode) || st->st_nlink < 2)
		return false;

	uint64_t key = sbx_map_key(&w->linked, (const char *)identity, sizeof(identity));
	bool seen = sbx_map_get(&w->linked, key) != 0;
	sbx_map_set(&w->linked, key, 1);
	return seen;
}

static int64_t
measure(struct walk *w, int dir, const char *name, int depth)
{
	size_t len = w->path.len;
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1) {
		note_failure(w, errno);
		return 0;
	}

	int64_t bytes = is_counted(w, &st) ? 0 : st.st_blocks * 512;
	if (!S_ISDIR(st.st_mode))
		return bytes;

	errno = ENAMETOOLONG;
	int fd = depth < MAX_DEPTH ? openat(dir, name, SBX_O_DIR | O_NOFOLLOW) : -1;
	SBX_AUTODIR DIR *d = fd != -1 ? sbx_must(fdopendir(fd)) : NULL;
	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;
	     sbx_buf_resize(&w->path, len)) {
		bool store = depth == 1 && strcmp(entry->d_name, SBX_SHELTER) == 0;

		sbx_buf_printf(&w->path, "%s%s", len > 0 ? "/" : "", store ? SBX_VERSIONS : entry->d_name);
		if (depth >= DEEPEST_SHARE || sbx_usage_find(w->survey->usage, w->path.data) == NULL)
			bytes += measure(w, fd, entry->d_name, depth + 1);
	}
	if (errno != 0)
		note_failure(w, errno);
	return bytes;
}

static int
measure_all(void *arg, struct sbx_error *e)
{
	struct survey *s = arg;
	struct walk w = { .survey = s };

	for (int garbage = 0; garbage < 2; garbage++)
		for (size_t i = 0; i < s->usage->count; i++) {
			const struct sbx_share *share = &s->usage->shares[i];

			if (share->garbage != garbage)
				continue;
			w.path.len = 0;
			sbx_buf_puts(&w.path, strcmp(share->path, ".") != 0 ? share->path : "");
			s->bytes[i] = measure(&w, s->home, share->path, 0);
		}
	sbx_map_free(&w.linked);
	sbx_buf_free(&w.path);
	return 0;
}

int
sbx_usage_measure(struct sbx_usage *u, int home, struct sbx_error *e)
{
	SBX_AUTOSHARED void *shared = sbx_shared_new(sizeof(struct survey) + u->count * sizeof(int64_t));
	struct survey *s = shared;

	s->usage = u;
	s->home = home;
	sbx_allow_many_files();
	/* Without user namespaces, there may well be no file that needs one. */
	if (geteuid() == 0 || sbx_idmap_oversee(measure_all, s, e) == -1)
		measure_all(s, e);
	for (size_t i = 0; i < u->count; i++)
		u->shares[i].bytes = s->bytes[i];
	if (s->failed)
		*e = s->first;
	return s->failed ? -1 : 0;
}
