#include "state/versions.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "jail/idmap.h"
#include "state/home.h"

int
sbx_versions_open(const struct sbx_versions *v, struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open(v->kind, e);

	return names == -1 ? -1 : sbx_private_dir(names, SBX_VERSIONS, O_NOFOLLOW, e);
}

int
sbx_versions_resolve(const struct sbx_versions *v, const char *name, char id[SBX_NAME_SIZE],
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open(v->kind, e);
	char target[SBX_NAME_SIZE];

	id[0] = '\0';
	if (names == -1 || sbx_stored_link(names, name, target, sizeof(target), e) == -1)
		return -1;

	const char *found = sbx_after(target, SBX_VERSIONS "/");
	if (found != NULL && sbx_is_id(found))
		memcpy(id, found, SBX_ID_LENGTH + 1);
	return 0;
}

/* Returns an object with a key for each id in a link, so also for one in a link that we did not write. */
static json_object *
named_versions(const struct sbx_versions *v, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOPUT json_object *named = sbx_json_object();
	SBX_AUTOCLOSE int dir = sbx_home_open(v->kind, e);
	char target[PATH_MAX];

	if (dir == -1 || sbx_list_dir(dir, ".", &names, e) == -1)
		return NULL;
	for (size_t i = 0; i < names.len; i++) {
		if (names.items[i][0] == '.')
			continue;
		if (sbx_stored_link(dir, names.items[i], target, sizeof(target), e) == -1)
			return NULL;
		for (char *rest = target, *part; (part = strsep(&rest, "/")) != NULL;)
			if (sbx_is_id(part))
				sbx_json_set_bool(named, part, true);
	}
	return json_object_get(named);
}

/* Only a holder of the lock can give it a name, so once we have the lock, the names tell the truth. */
int
sbx_versions_collect(const struct sbx_versions *v, const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_versions_open(v, e);

	if (store == -1)
		return -1;

	SBX_AUTOCLOSE int dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW);
	if (dir == -1 || flock(dir, LOCK_EX | LOCK_NB) == -1)
		return errno == ENOENT || errno == ENOTDIR || errno == EWOULDBLOCK ?
		    0 :
		    sbx_fail(e, errno, "lock %s/" SBX_VERSIONS "/%s", v->kind, id);

	SBX_AUTOPUT json_object *named = named_versions(v, e);
	if (named == NULL || sbx_json_bool(named, id))
		return named == NULL ? -1 : 0;

	/* A newer release may have other ways than a name to keep one. */
	SBX_AUTOPUT json_object *record = sbx_stored_load(dir, v->record, id, e);
	if (record == NULL && !sbx_stored_is_lost(e))
		return e->errnum == 0 ? 0 : -1;
	return sbx_idmap_remove(store, id, -1, 0, e);
}

int
sbx_versions_sweep(const struct sbx_versions *v, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char path[SBX_NAME_SIZE];
	struct sbx_error later;
	int result = 0;

	snprintf(path, sizeof(path), "%s/" SBX_VERSIONS, v->kind);
	if (sbx_home_lacks(path))
		return 0;

	SBX_AUTOCLOSE int store = sbx_versions_open(v, e);
	SBX_AUTOPUT json_object *named = store == -1 ? NULL : named_versions(v, e);
	if (named == NULL || sbx_list_dir(store, ".", &ids, e) == -1)
		return -1;
	for (size_t i = 0; i < ids.len; i++)
		if (sbx_is_id(ids.items[i]) && !sbx_json_bool(named, ids.items[i]) &&
		    sbx_versions_collect(v, ids.items[i], result == 0 ? e : &later) == -1)
			result = -1;
	return result;
}
