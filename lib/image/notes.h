/*
 * Owners and attributes that a tree cannot hold, because they name ids that it lacks. They are noted beside
 * it, a line of JSON for each file: "path", "uid", "gid", and "xattrs" with values in base64. Of several
 * for one path the last counts, from the bottom layer up. The file may be gone.
 */
#pragma once

#include <stdio.h>

#include "layer/view.h"
#include "json/json.h"

#define SBX_NOTES_FILE "notes"

typedef int sbx_note_reader(void *arg, const char *path, json_object *note, struct sbx_error *e);
/* Reads the notes of a variant, if it has any. */
int sbx_notes_each(int variant, sbx_note_reader *fn, void *arg, struct sbx_error *e);
/* Puts the text of each under its path in *notes, which is made if it is NULL. */
int sbx_notes_gather(int variant, json_object **notes, struct sbx_error *e);
/* The same for each variant of a stack, from the bottom up. */
int sbx_notes_gather_all(const struct sbx_view *variants, json_object **notes, struct sbx_error *e);

FILE *sbx_notes_append(int variant, struct sbx_error *e);
int sbx_note_write(FILE *out, json_object *note, struct sbx_error *e);
