/* Gives the files of a new tree their owners and attributes, and notes those that it cannot hold. */
#pragma once

#include <stdio.h>

#include "archive/attrs.h"
#include "base/map.h"
#include "image/notes.h"
#include "image/tree.h"

struct sbx_notes {
	struct sbx_map by_inode; /* 1 + an index of texts */
	struct sbx_list texts;
	json_object *by_text;
	size_t bytes;
	json_object *earlier; /* those of the layers below, as sbx_notes_gather has them, or NULL */
};

/* Gives a file this owner, mode, time and attributes in place of any it had, or notes them. */
int sbx_notes_apply(struct sbx_notes *n, const struct sbx_attrs *attrs, int dir, const char *name, bool fresh,
    struct sbx_error *e);
/* Once the tree is complete: writes the file's line, if it needs one. */
int sbx_notes_write(const struct sbx_notes *n, int root, const struct sbx_visit *file, FILE *out,
    struct sbx_error *e);
void sbx_notes_free(struct sbx_notes *n);

/* Puts a note, which may be NULL, back into a file's attributes. */
void sbx_note_restore(const char *text, struct sbx_attrs *attrs);
