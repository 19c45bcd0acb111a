/*
 * Owners and attributes that a tree cannot hold, because they name ids that it lacks. They are noted beside
 * it, a line of JSON for each file: "path", "uid", "gid", and "xattrs" with values in base64.
 */
#pragma once

#include <archive_entry.h>
#include <stdio.h>

#include "base/map.h"
#include "image/tree.h"

#define SBX_NOTES_FILE "notes"

struct sbx_notes {
	struct sbx_map by_inode; /* 1 + an index of texts */
	struct sbx_list texts;
	json_object *by_text;
	size_t bytes;
};

/* Gives a file the entry's owner, mode, time and attributes in place of any it had, or notes them. */
int sbx_notes_apply(struct sbx_notes *n, struct archive_entry *entry, int dir, const char *name, bool fresh,
    struct sbx_error *e);
/* Once the tree is complete: writes the file's line, if it needs one. */
int sbx_notes_write(const struct sbx_notes *n, const struct sbx_visit *file, FILE *out, struct sbx_error *e);
void sbx_notes_free(struct sbx_notes *n);

typedef int sbx_note_reader(void *arg, const char *path, json_object *note, struct sbx_error *e);
/* Reads the notes of a variant, if it has any. */
int sbx_notes_each(int variant, sbx_note_reader *fn, void *arg, struct sbx_error *e);
/* Returns the text of each by its path. */
json_object *sbx_notes_load(int variant, struct sbx_error *e);
/* Puts a note, which may be NULL, back into an entry. */
void sbx_note_restore(const char *text, struct archive_entry *entry);
/* Adds the value of one of a note's "xattrs" to out. */
bool sbx_note_value(json_object *encoded, struct sbx_buf *out);
