/* Whether a team's quotas and the host have room for more. sbx-key(1) states the rules. */
#pragma once

#include "serve.h"
#include "team/quota.h"

/* A team's resources, and after them the host's. */
enum {
	HOST_SANDBOXES = SBX_RESOURCES,
	HOST_MEMORY, /* these two are set aside: what limits have beyond the defaults */
	HOST_DISK,
	SPARE_MEMORY, /* these two are what a start needs to find unused */
	SPARE_DISK,
	MEASURES
};

struct footprint {
	int64_t of[MEASURES];
};

/* Room that is held for something until the records show it. It starts as zeros. */
struct claim {
	char team[SBX_NAME_SIZE];
	struct footprint held;
	struct claim *next;
};
#define AUTOCLAIM SBX_AUTO(claim_release)
void claim_release(struct claim *c);

/* Each of these may wait a little for other claims, whose outcome decides. */
/* For count new sandboxes, each like this record, of which "limits" and "auto_pause_ms" count. */
int claim_sandboxes(struct claim *c, const char *team, json_object *record, int64_t count,
    struct sbx_error *e);
/* For a sandbox that is about to be resumed, or paused. */
int claim_state(struct claim *c, const char *id, bool running, struct sbx_error *e);
/* Claims nothing. It is for what would be a loss if the resume were then refused. */
int check_room_to_resume(const char *id, struct sbx_error *e);
/* For a volume or a snapshot that may store this much. */
int claim_disk(struct claim *c, const char *team, int64_t bytes, struct sbx_error *e);
/* Whether e is their refusal for want of room just now, which is status 429. */
bool is_crowded(const struct sbx_error *e);

/* footprint.c */
struct footprint footprint_of(json_object *record, bool running);
/*
 * Returns as much of a record as claim_sandboxes reads, for a sandbox that starts with this spec, and from
 * the pool unless that is NULL.
 */
json_object *foresee_record(const char *team, json_object *spec, const char *pool, struct sbx_error *e);

/* stored.c */
/* Adds the bytes of the team's volumes, snapshots and templates. */
int add_stored(const char *team, int64_t *bytes, struct sbx_error *e);

/* lifetime.c */
/* Refuses a new sandbox's TTL that is longer than the team's quota. */
int check_lifetime(const char *team, int64_t ms, struct sbx_error *e);
/* Shortens the "ms" of a request to the sandbox's keeper to what is left of that quota. */
int fit_lifetime(const char *id, json_object *request, struct sbx_error *e);
