#include "team/quota.h"

#define KIND "settings"
#define NAME "quota"

const char *const sbx_resources[SBX_RESOURCES] = { [SBX_RUNNING] = "sandboxes",
	[SBX_PAUSED] = "paused",
	[SBX_MEMORY] = "memory",
	[SBX_DISK] = "disk",
	[SBX_LIFETIME] = "lifetime_ms" };

int
sbx_quota_load(const char *team, struct sbx_amounts *quota, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_catalog_get((struct sbx_catalog){ team, KIND }, NAME, e);

	if (stored == NULL && e->code != SBX_NOT_FOUND)
		return -1;
	for (size_t i = 0; i < SBX_RESOURCES; i++) {
		bool given = sbx_json_get(stored, sbx_resources[i]) != NULL;

		if ((quota->of[i] = given ? sbx_json_int(stored, sbx_resources[i], -1) : SBX_NO_QUOTA) < 0)
			return sbx_refuse(e, SBX_CORRUPT, "team %s's quota of %s is not a number", team,
			    sbx_resources[i]);
	}
	return 0;
}

json_object *
sbx_amounts_describe(const struct sbx_amounts *amounts)
{
	json_object *o = sbx_json_object();

	for (size_t i = 0; i < SBX_RESOURCES; i++)
		if (amounts->of[i] != SBX_NO_QUOTA)
			sbx_json_set_int(o, sbx_resources[i], amounts->of[i]);
	return o;
}

int
sbx_quota_change(const char *team, const struct sbx_amounts *changes, struct sbx_error *e)
{
	struct sbx_catalog settings = { team, KIND };
	SBX_AUTOCLOSE int lock = sbx_catalog_lock(settings, e);
	struct sbx_amounts quota;

	if (lock == -1 || sbx_quota_load(team, &quota, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_RESOURCES; i++)
		if (changes->of[i] >= 0)
			quota.of[i] = changes->of[i];

	SBX_AUTOPUT json_object *record = sbx_amounts_describe(&quota);
	return sbx_catalog_put(settings, NAME, record, true, e);
}
