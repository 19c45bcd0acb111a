#include "archive/edits.h"

#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"

/* A virtual machine's clock can run a little ahead. */
enum { MAX_SKEW_S = 10 };
/* A ledger that would grow past this starts over. */
enum { MAX_LEDGER_BYTES = 32 << 20 };

static bool
is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* An edit changes the time, and another file has another number. */
static uint64_t
key_of(const struct stat *st)
{
	return (st->st_ino * 0x9e3779b97f4a7c15U) ^
	    ((uint64_t)st->st_mtim.tv_sec * 1000000000 + (uint64_t)st->st_mtim.tv_nsec);
}

static int
compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(uint64_t));
}

static bool
was_delivered(struct sbx_edits *edits, const struct stat *st)
{
	struct sbx_buf *keys = &edits->earlier;
	uint64_t key = key_of(st);
	struct sbx_error ignored;

	if (keys->data == NULL) {
		sbx_buf_puts(keys, "");
		if (lseek(edits->ledger, 0, SEEK_SET) == 0)
			sbx_read_fd(edits->ledger, "the ledger", 2 * (size_t)MAX_LEDGER_BYTES, keys,
			    &ignored);
		qsort(keys->data, keys->len / sizeof(key), sizeof(key), compare_keys);
	}
	return bsearch(&key, keys->data, keys->len / sizeof(key), sizeof(key), compare_keys) != NULL;
}

void
sbx_edits_note(struct sbx_edits *edits, int dir, const char *name)
{
	struct stat st;

	if (edits->ledger != -1 && fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		sbx_buf_add(&edits->delivered, &(uint64_t){ key_of(&st) }, sizeof(uint64_t));
}

/* A ledger that cannot be written only makes later copies more careful. */
void
sbx_edits_finish(struct sbx_edits *edits)
{
	size_t len = edits->delivered.len;

	if (len > 0 &&
	    (lseek(edits->ledger, 0, SEEK_END) + (off_t)len <= MAX_LEDGER_BYTES ||
		ftruncate(edits->ledger, 0) == 0))
		sbx_write_all(edits->ledger, edits->delivered.data, len);
	sbx_buf_free(&edits->earlier);
	sbx_buf_free(&edits->delivered);
}

void
sbx_edits_look(struct sbx_edits *edits, const struct stat *st, struct timespec incoming, const char *shown)
{
	struct timespec since = { edits->since_ms / 1000, edits->since_ms % 1000 * 1000000 };
	time_t horizon = sbx_wall_clock() / 1000 + MAX_SKEW_S;

	/* Replacing one name of a file changes the status of its others. */
	if (!is_later(st->st_ctim, since) || (edits->rehearsed && !is_later(st->st_mtim, since)))
		return;
	/* A time that has not come yet proves nothing, except against a file that is dated like that too. */
	if (!is_later(st->st_mtim, incoming) && (incoming.tv_sec <= horizon || st->st_mtime > horizon))
		return;
	if (!was_delivered(edits, st) && edits->count++ == 0)
		sbx_escape(edits->first, sizeof(edits->first), shown, strlen(shown));
}

int
sbx_edits_refuse(const struct sbx_edits *edits, struct sbx_error *e)
{
	if (edits->count > 1)
		return sbx_refuse(e, SBX_EXISTS,
		    "%s and %lld more were changed on the host after the sandbox started, and are newer than "
		    "its copies; --force replaces them",
		    edits->first, (long long)edits->count - 1);
	if (edits->count == 1)
		return sbx_refuse(e, SBX_EXISTS,
		    "%s was changed on the host after the sandbox started, and is newer than its copy; "
		    "--force replaces it",
		    edits->first);
	return 0;
}
