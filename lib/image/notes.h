/*
 * Owners and attributes that a tree cannot hold, because they name ids that it lacks. They are noted beside
 * it, a line of JSON for each file: "path", "uid", "gid", and "xattrs" with values in base64.
 */
#pragma once

#include "json/json.h"

#define SBX_NOTES_FILE "notes"

typedef int sbx_note_reader(void *arg, const char *path, json_object *note, struct sbx_error *e);
/* Reads the notes of a variant, if it has any. */
int sbx_notes_each(int variant, sbx_note_reader *fn, void *arg, struct sbx_error *e);
