/* The most that a team may have. A change takes effect with the next request. */
#pragma once

#include "team/catalog.h"

#define SBX_NO_QUOTA INT64_MAX

enum sbx_resource {
	SBX_RUNNING,  /* sandboxes */
	SBX_PAUSED,   /* sandboxes */
	SBX_MEMORY,   /* bytes */
	SBX_DISK,     /* bytes */
	SBX_LIFETIME, /* milliseconds */
	SBX_RESOURCES
};

/* The key of each in a record. */
extern const char *const sbx_resources[SBX_RESOURCES];

struct sbx_amounts {
	int64_t of[SBX_RESOURCES];
};

/* What a team has no quota of is SBX_NO_QUOTA. */
int sbx_quota_load(const char *team, struct sbx_amounts *quota, struct sbx_error *e);
/* Stores those of changes that are not negative, and leaves the rest. */
int sbx_quota_change(const char *team, const struct sbx_amounts *changes, struct sbx_error *e);
/* Leaves out what is SBX_NO_QUOTA. */
json_object *sbx_amounts_describe(const struct sbx_amounts *amounts);
