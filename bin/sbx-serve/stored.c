/* How much of the disk a team's snapshots, templates and volumes take. */
#include <string.h>

#include "admission.h"
#include "built.h"
#include "snapshot/snapshot.h"
#include "volume/volume.h"
#include "volumes.h"

/* One that has just been removed counts for nothing. */
static int64_t
snapshot_bytes(const char *name)
{
	struct sbx_error absent;
	SBX_AUTOPUT json_object *snapshot = name != NULL ? sbx_snapshot_describe(name, &absent) : NULL;

	return sbx_json_int(snapshot, "bytes", 0);
}

static int64_t
of_snapshot(json_object *entry)
{
	return snapshot_bytes(sbx_json_str(entry, "store"));
}

static int64_t
of_template(json_object *entry)
{
	json_object *builds = sbx_json_get(entry, "builds");
	int64_t bytes = 0;

	for (size_t i = 0; i < sbx_json_length(builds); i++) {
		json_object *build = json_object_array_get_idx(builds, i);

		bytes += sbx_json_int(build, "added_bytes", 0) +
		    (sbx_json_bool(build, "saved") ? snapshot_bytes(sbx_json_str(build, "image")) : 0);
	}
	return bytes;
}

static int64_t
of_volume(json_object *entry)
{
	const char *id = sbx_json_str(entry, "id");
	char name[SBX_NAME_SIZE];
	struct sbx_error absent;
	SBX_AUTOPUT json_object *volume = id != NULL && volume_store_name(id, name, &absent) == 0 ?
	    sbx_volume_describe(name, false, &absent) :
	    NULL;

	return sbx_json_int(volume, "size", 0);
}

/* Takes over entries, which is NULL after a failure. */
static int
add_each(json_object *entries, int64_t (*size)(json_object *), int64_t *bytes)
{
	SBX_AUTOPUT json_object *owned = entries;

	for (size_t i = 0; i < sbx_json_length(entries); i++)
		*bytes += size(json_object_array_get_idx(entries, i));
	return entries != NULL ? 0 : -1;
}

/* The first team's snapshots have their plain names in the store. */
int
add_stored(const char *team, int64_t *bytes, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (strcmp(team, SBX_FIRST_TEAM) == 0 && sbx_snapshot_names(&names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (!sbx_catalog_is_store_name(names.items[i]))
			*bytes += snapshot_bytes(names.items[i]);
	if (add_each(sbx_catalog_list((struct sbx_catalog){ team, "snapshots" }, e), of_snapshot, bytes) ==
		-1 ||
	    add_each(sbx_catalog_list((struct sbx_catalog){ team, "volumes" }, e), of_volume, bytes) == -1)
		return -1;
	return add_each(built_list(team, e), of_template, bytes);
}
