/* Finding what has changed in a tree. The steps share this state. */
#pragma once

#include <nettle/umac.h>

#include "base/map.h"
#include "change/applied.h"
#include "change/baseline.h"
#include "fs.h"
#include "sbx-fs/survey.h"

/* What is known of a path, beside the bits of sbx_git_part for its entries now and in the baseline. */
enum {
	MARK_PARTS = 0xff,
	MARK_OLD_PARTS_SHIFT = 8,
	MARK_PRUNED = 1 << 16,	  /* nothing below it was listed, as nothing has changed */
	MARK_GITIGNORE = 1 << 17, /* it is a file of that name inside */
	MARK_HIDDEN = 1 << 18,	  /* whatever it is now, it is not reported, nor is what it holds */
};

/* Unless they say otherwise, paths are relative to the directory that was asked about. */
struct diff {
	const struct options *o;
	bool wants_bytes; /* of every change, and not only of those that are in doubt */
	struct survey survey;
	int sandbox;

	int baseline;
	json_object *about;
	struct sbx_buf below; /* the way from the baseline's top to that directory */
	struct sbx_list mounts;
	uint8_t key[UMAC_KEY_SIZE];

	/* The rest is for one attempt. */
	bool whole;		 /* untouched directories are listed too */
	struct sbx_buf unsteady; /* a path that has changed too much meanwhile, so the attempt is void */
	struct sbx_map marks;
	struct sbx_buf entries; /* the baseline's, each with its path */
	size_t *order, count;	/* their places, sorted */
	struct sbx_buf found;	/* holds changes.all */
	struct sbx_list added, skipped;
	int64_t fetched_bytes;

	struct sbx_changes changes;
};

#define NO_DIFF \
	((struct diff){ .survey = NO_SURVEY, \
	    .sandbox = -1, \
	    .baseline = -1, \
	    .changes = { .kept = -1, .fetched = -1, .source = -1 } })

/* Only what counts as a change. */
static inline uint32_t
plain_mode(uint32_t mode)
{
	return S_ISLNK(mode) ? S_IFLNK | 0777 : mode & (S_IFMT | 0777);
}

/* diff.c */

/* Fills d->changes. */
int diff_take(struct diff *d, json_object *record, struct sbx_error *e);
/* Its second half, once the survey has begun and the sandbox's directory is open. */
int diff_over(struct diff *d, struct sbx_error *e);
/* The same from a file of change/saved.h. */
int diff_load(struct diff *d, const char *path, struct sbx_error *e);
bool diff_hides(struct diff *d, const char *path);
void diff_free(struct diff *d);

/* Returns a temporary file with no name. */
int open_scratch(const struct diff *d, struct sbx_error *e);
uint32_t marks_of(struct diff *d, const char *path, size_t len);
void mark(struct diff *d, const char *path, size_t len, uint32_t bits);
size_t parent_length(const char *path);
const struct sbx_change *find_change(const struct sbx_changes *changes, const char *path);
/* Voids the attempt. */
void note_unsteady(struct diff *d, const char *path);

/* base.c */

/* Once the survey has begun. */
int base_choose(struct diff *d, struct sbx_error *e);
/* Once the tree has been listed, since that makes a mount's baseline grow. */
int base_load(struct diff *d, struct sbx_error *e);
const struct sbx_base_entry *base_at(const struct diff *d, size_t i);
const char *base_path(const struct sbx_base_entry *entry);
const struct sbx_base_entry *base_find(const struct diff *d, const char *path);

/* compare.c: makes a change of each path that may differ. listing is at its start. */
int compare(struct diff *d, FILE *listing, struct sbx_error *e);

/* since.c: drops the changes that a file of change/saved.h has too. */
int diff_drop_earlier(struct diff *d, const char *file, struct sbx_error *e);

/* stored.c: gives the new files of loaded changes the bytes that they have in dir, where it has them. */
int diff_amend(struct diff *d, const char *dir, struct sbx_error *e);

/* contents.c */

/* Fetches what is needed, and drops the changes that are none. */
int settle_contents(struct diff *d, struct sbx_error *e);
int fetch_text(struct diff *d, const char *path, size_t max, struct sbx_buf *text, struct sbx_error *e);
int refuse_unreadable(const char *path, struct sbx_error *e);
