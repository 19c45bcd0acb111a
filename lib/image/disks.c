#include "image/disks.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "image/builtin.h"
#include "image/store.h"
#include "state/home.h"

#define STORE "images/" SBX_VERSIONS

static int
list_all(int home, struct sbx_list *paths, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (sbx_list_dir(home, STORE, &ids, e) == -1)
		return e->errnum == ENOENT ? 0 : -1;
	for (size_t i = 0; i < ids.len; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), STORE "/%s", ids.items[i]);

		SBX_AUTODIR DIR *d = sbx_is_id(ids.items[i]) ? sbx_open_dir(home, path) : NULL;
		for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;) {
			snprintf(path, sizeof(path), STORE "/%s/%s/" SBX_IMAGE_DISK, ids.items[i],
			    entry->d_name);
			if (faccessat(home, path, F_OK, 0) == 0)
				sbx_list_add(paths, path);
		}
	}
	return 0;
}

static void
version_of(const char *disk, char version[SBX_VERSION_PATH_SIZE])
{
	snprintf(version, SBX_VERSION_PATH_SIZE, "%.*s", (int)strlen(STORE "/") + SBX_ID_LENGTH, disk);
}

static int
find_tops(int home, json_object *tops, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (sbx_image_names(&names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOLIST struct sbx_list versions = { 0 };

		if (sbx_image_versions(home, names.items[i], &versions, e) == -1)
			return -1;
		for (size_t k = 0; k < versions.len; k++) {
			SBX_AUTOCLOSE int dir = openat(home, versions.items[k], SBX_O_DIR);
			SBX_AUTOPUT json_object *record = sbx_stored_load(dir, SBX_IMAGE_FILE, "an image", e);
			struct sbx_stack below = { 0 };

			if (record == NULL || sbx_stack_read(&below, record, e) == -1)
				return -1;
			sbx_json_set_bool(tops, versions.items[k], true);
			if (sbx_json_bool(record, SBX_IMAGE_EMPTY) && below.count > 0)
				sbx_json_set_bool(tops, below.versions[below.count - 1], true);
		}
	}
	return 0;
}

int
sbx_disks_list(bool spare, struct sbx_list *paths, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	SBX_AUTOPUT json_object *tops = sbx_json_object();
	SBX_AUTOLIST struct sbx_list all = { 0 };
	char version[SBX_VERSION_PATH_SIZE];

	if (home == -1 || list_all(home, &all, e) == -1)
		return -1;
	/* An image that cannot be read may have any of them. */
	if (spare && all.len > 0 && find_tops(home, tops, e) == -1)
		return 0;
	for (size_t i = 0; i < all.len; i++) {
		version_of(all.items[i], version);
		if (!sbx_json_bool(tops, version))
			sbx_list_add(paths, all.items[i]);
	}
	return 0;
}

int
sbx_disks_find(const struct stat *file, char version[SBX_VERSION_PATH_SIZE], struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	SBX_AUTOLIST struct sbx_list all = { 0 };
	struct stat st;

	version[0] = '\0';
	if (home == -1 || list_all(home, &all, e) == -1)
		return -1;
	for (size_t i = 0; i < all.len; i++)
		if (fstatat(home, all.items[i], &st, 0) == 0 && st.st_dev == file->st_dev &&
		    st.st_ino == file->st_ino)
			version_of(all.items[i], version);
	return 0;
}

/* Whoever makes a disk, or a link to one, holds a lock on the tree beside it. */
void
sbx_disks_tidy(void)
{
	SBX_AUTOLIST struct sbx_list spare = { 0 };
	struct sbx_error e;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &e);

	sbx_disks_list(true, &spare, &e);
	for (size_t i = 0; i < spare.len; i++) {
		*strrchr(spare.items[i], '/') = '\0';

		SBX_AUTOCLOSE int variant = openat(home, spare.items[i], SBX_O_DIR);
		SBX_AUTOCLOSE int turn = openat(variant, "root", SBX_O_DIR);
		struct stat st;

		if (flock(turn, LOCK_EX | LOCK_NB) == 0 && fstatat(variant, SBX_IMAGE_DISK, &st, 0) == 0 &&
		    st.st_nlink == 1)
			unlinkat(variant, SBX_IMAGE_DISK, 0);
	}
}
