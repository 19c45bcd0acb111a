/*
 * For sbx-pull. skopeo does not fetch a blob that its OCI layout has a file for, so an empty file stands for
 * each blob that a stored image was made of. An image's record lists those under "blobs".
 */
#pragma once

#include "sbx-image/layout.h"

/* As the first argument, and followed by a layout's directory, this puts them there. */
#define SBX_PLACEHOLDERS_OPTION "--lay-placeholders"
/* The status of an import that has removed some which it needs, so that skopeo fetches them. */
enum { SBX_EXIT_LACKING = 3 };

int sbx_placeholders_lay(const char *layout, struct sbx_error *e);
void sbx_placeholders_note(json_object *record, const struct sbx_manifest *m);
bool sbx_is_placeholder(const struct sbx_blob *blob);
/* Removes those of m's layers from first on. Returns 1 if there were any, or 0. */
int sbx_placeholders_remove(const struct sbx_layout *l, const struct sbx_manifest *m, size_t first,
    struct sbx_error *e);
