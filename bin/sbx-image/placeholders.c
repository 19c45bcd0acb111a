#include "sbx-image/placeholders.h"

#include <string.h>

#include "base/io.h"
#include "image/store.h"

/* An image that cannot be read has no layers to share. */
static int
lay_for(int layout, const char *name, struct sbx_error *e)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };
	char path[SBX_BLOB_PATH_SIZE];

	if (sbx_version_open(&v, name, e) == -1)
		return 0;

	json_object *blobs = sbx_json_get(v.record, SBX_IMAGE_BLOBS);
	for (size_t i = 0; i < sbx_json_length(blobs); i++) {
		const char *digest = sbx_json_as_str(json_object_array_get_idx(blobs, i));

		if (!sbx_is_digest(digest))
			continue;
		sbx_blob_path(digest, path);
		if (sbx_create_file(layout, path, 0644, "", e) == -1 && e->errnum != EEXIST)
			return -1;
	}
	return 0;
}

int
sbx_placeholders_lay(const char *layout, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (sbx_make_dirs(AT_FDCWD, layout, 0700, e) == -1)
		return -1;

	SBX_AUTOCLOSE int dir = open(layout, SBX_O_DIR);
	if (sbx_make_dirs(dir, "blobs/sha256", 0700, e) == -1 || sbx_image_names(&names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (lay_for(dir, names.items[i], e) == -1)
			return -1;
	return 0;
}

void
sbx_placeholders_note(json_object *record, const struct sbx_manifest *m)
{
	json_object *blobs = sbx_json_array();

	for (size_t i = 0; i < m->count; i++)
		if (m->layers[i].digest[0] != '\0')
			sbx_json_add_word(blobs, m->layers[i].digest);
	sbx_json_set(record, SBX_IMAGE_BLOBS, blobs);
}

bool
sbx_is_placeholder(const struct sbx_blob *blob)
{
	static const char of_nothing[] =
	    "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

	return blob->size == 0 && blob->digest[0] != '\0' && strcmp(blob->digest, of_nothing) != 0;
}

int
sbx_placeholders_remove(const struct sbx_layout *l, const struct sbx_manifest *m, size_t first,
    struct sbx_error *e)
{
	char path[SBX_BLOB_PATH_SIZE];
	int found = 0;

	for (size_t i = first; i < m->count; i++) {
		if (!sbx_is_placeholder(&m->layers[i]))
			continue;
		sbx_blob_path(m->layers[i].digest, path);
		if (unlinkat(l->fd, path, 0) == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "remove %s", path);
		found = 1;
	}
	return found;
}
