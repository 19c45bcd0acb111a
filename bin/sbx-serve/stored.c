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

static void
add_snapshot(json_object *entry, void *bytes)
{
	*(int64_t *)bytes += snapshot_bytes(sbx_json_str(entry, "store"));
}

static void
add_template(json_object *entry, void *bytes)
{
	json_object *builds = sbx_json_get(entry, "builds");

	for (size_t i = 0; i < sbx_json_length(builds); i++) {
		json_object *build = json_object_array_get_idx(builds, i);

		*(int64_t *)bytes += sbx_json_int(build, "added_bytes", 0) +
		    (sbx_json_bool(build, "saved") ? snapshot_bytes(sbx_json_str(build, "image")) : 0);
	}
}

static void
add_volume(json_object *entry, void *bytes)
{
	const char *id = sbx_json_str(entry, "id");
	char name[SBX_NAME_SIZE];
	struct sbx_error absent;
	SBX_AUTOPUT json_object *volume = id != NULL && volume_store_name(id, name, &absent) == 0 ?
	    sbx_volume_describe(name, false, &absent) :
	    NULL;

	*(int64_t *)bytes += sbx_json_int(volume, "size", 0);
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
	if (sbx_catalog_each((struct sbx_catalog){ team, "snapshots" }, add_snapshot, bytes, e) == -1 ||
	    sbx_catalog_each((struct sbx_catalog){ team, "volumes" }, add_volume, bytes, e) == -1)
		return -1;
	return built_each(team, add_template, bytes, e);
}
