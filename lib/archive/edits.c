#include "archive/edits.h"

#include <string.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"

/* A virtual machine's clock can run a little ahead. */
enum { MAX_SKEW_S = 10 };
/* A ledger that has grown to this starts over. */
enum { MAX_LEDGER_BYTES = 8 << 20, SLOTS = 2 * MAX_LEDGER_BYTES / sizeof(uint64_t) };

static bool
is_later(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Never 0 for a file that is there. Its ctime is no part of it, since renaming and linking change that. */
static uint64_t
key_of(int dir, const char *name)
{
	struct statx st;
	uint64_t key = 0;

	if (statx(dir, name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME, &st) == -1)
		return 0;

	const uint64_t parts[] = { st.stx_ino, (uint64_t)st.stx_btime.tv_sec, st.stx_btime.tv_nsec,
		(uint64_t)st.stx_mtime.tv_sec, st.stx_mtime.tv_nsec, st.stx_size, st.stx_mode, st.stx_uid,
		st.stx_gid };
	for (size_t i = 0; i < SBX_COUNT(parts); i++) {
		key = (key ^ parts[i]) * 0x9e3779b97f4a7c15U;
		key ^= key >> 32;
	}
	return key | (uint64_t)1 << 63;
}

static uint64_t *
slot_of(uint64_t *table, uint64_t key)
{
	size_t i = key % SLOTS;

	while (table[i] != 0 && table[i] != key)
		i = (i + 1) % SLOTS;
	return &table[i];
}

/* Other copies add to the ledger while this one runs. */
static bool
was_delivered(struct sbx_edits *edits, uint64_t key)
{
	uint64_t keys[1024];
	ssize_t n;

	if (edits->known == NULL)
		edits->known = sbx_must(calloc(SLOTS, sizeof(key)));
	while (edits->known_bytes < MAX_LEDGER_BYTES &&
	    (n = pread(edits->ledger, keys, sizeof(keys), edits->known_bytes)) >= (ssize_t)sizeof(key))
		for (size_t i = 0; i < (size_t)n / sizeof(key); i++, edits->known_bytes += (off_t)sizeof(key))
			*slot_of(edits->known, keys[i]) = keys[i];
	return *slot_of(edits->known, key) != 0;
}

/* A ledger that cannot be written only makes later copies more careful. */
void
sbx_edits_flush(struct sbx_edits *edits)
{
	size_t len = edits->noted_count * sizeof(edits->noted[0]);

	edits->noted_count = 0;
	if (len > 0 &&
	    (lseek(edits->ledger, 0, SEEK_END) <= MAX_LEDGER_BYTES - (off_t)len ||
		ftruncate(edits->ledger, 0) == 0))
		sbx_write_all(edits->ledger, edits->noted, len);
}

void
sbx_edits_note(struct sbx_edits *edits, int dir, const char *name)
{
	if (edits->noted_count == SBX_COUNT(edits->noted))
		sbx_edits_flush(edits);
	if (edits->ledger != -1)
		edits->noted[edits->noted_count++] = key_of(dir, name);
}

struct sbx_incoming
sbx_incoming_of(const struct sbx_entry *entry)
{
	bool hard = entry->hardlink != NULL, soft = !hard && S_ISLNK(entry->attrs.mode);

	return (struct sbx_incoming){ .mtime = entry->attrs.mtime,
		.mode = soft ? S_IFLNK | 0777 : S_IFREG | (entry->attrs.mode & 0777),
		.size = hard || soft ? -1 : entry->size };
}

bool
sbx_incoming_matches(const struct sbx_incoming *incoming, const struct stat *st)
{
	return !is_later(st->st_mtim, incoming->mtime) && !is_later(incoming->mtime, st->st_mtim) &&
	    st->st_mode == incoming->mode && (incoming->size == -1 || st->st_size == incoming->size);
}

static bool
would_undo(const struct sbx_edits *edits, const struct stat *st, const struct sbx_incoming *incoming)
{
	struct timespec since = { edits->since_ms / 1000, edits->since_ms % 1000 * 1000000 };
	time_t horizon = sbx_wall_clock() / 1000 + MAX_SKEW_S;
	/* Replacing one name of a file changes the status of its others. */
	struct timespec changed = edits->rehearsed && is_later(st->st_ctim, st->st_mtim) ? st->st_mtim :
											   st->st_ctim;

	if (!is_later(changed, since) || sbx_incoming_matches(incoming, st))
		return false;
	/* A time that has not come yet proves nothing, except against a file that is dated like that too. */
	return is_later(changed, incoming->mtime) || is_later(st->st_mtim, incoming->mtime) ||
	    (incoming->mtime.tv_sec > horizon && st->st_mtime <= horizon);
}

int
sbx_edits_look(struct sbx_edits *edits, int dir, const char *name, const struct sbx_incoming *incoming,
    const char *shown, struct sbx_error *e)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return 0;
	if (sbx_draft_may_replace(&st, shown, e) == -1)
		return -1;
	if (would_undo(edits, &st, incoming) && !was_delivered(edits, key_of(dir, name)) &&
	    edits->count++ == 0)
		sbx_escape(edits->first, sizeof(edits->first), shown, strlen(shown));
	return 0;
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
