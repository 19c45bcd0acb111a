/* What is in use is read from the records. Only the claims of requests under way are in memory. */
#include "admission.h"

#include <bsd/string.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/room.h"
#include "base/units.h"
#include "host.h"
#include "state/home.h"
#include "turn.h"

/* Harbor waits for its turn after a 429 only if the message has these words. */
#define CROWDED "the maximum number of concurrent sandboxes is reached: "
#define CROWDED_ERRNO EUSERS

#define START_BYTES (64 * SBX_MIB)
enum { PATIENCE_MS = 60000, RESERVE_DIVISOR = 20, AMOUNT_SIZE = 32 };

static const struct {
	const char *name;
	bool bytes;
} measures[MEASURES] = {
	[SBX_RUNNING] = { "the team's quota of running sandboxes", false },
	[SBX_PAUSED] = { "the team's quota of sandboxes that are paused or will pause by themselves", false },
	[SBX_MEMORY] = { "the team's quota of memory", true },
	[SBX_DISK] = { "the team's quota of disk", true },
	[HOST_SANDBOXES] = { "the server's limit on sandboxes", false },
	[HOST_MEMORY] = { "the host's memory for limits beyond the default", true },
	[HOST_DISK] = { "the host's disk for limits beyond the default", true },
	[SPARE_MEMORY] = { "the host's free memory", true },
	[SPARE_DISK] = { "the host's free disk", true },
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static struct claim *claims;
static int64_t last_release;

struct ledger {
	const char *team;
	const char *id; /* of a sandbox that is among the used already, or NULL */
	struct footprint need, bound, used, claimed;
	int64_t available; /* of the host's memory */
};

static bool
counts(const struct ledger *l, size_t m)
{
	return l->need.of[m] > 0 && l->bound.of[m] != SBX_NO_QUOTA;
}

/* Another team's counts only for the host. */
static void
add(struct footprint *sum, const struct footprint *more, bool same_team)
{
	for (size_t m = same_team ? 0 : SBX_RESOURCES; m < MEASURES; m++)
		sum->of[m] += more->of[m];
}

static int64_t
overcommitted(int64_t bytes)
{
	return SBX_MIN(bytes / SBX_MIB, INT32_MAX) * config.overcommit / 1000 * SBX_MIB;
}

static int
read_bounds(struct ledger *l, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	struct sbx_amounts quota;

	if (home == -1 || sbx_quota_load(l->team, &quota, e) == -1)
		return -1;

	struct host_memory memory = host_memory();
	int64_t reserve = memory.total / RESERVE_DIVISOR;
	memcpy(l->bound.of, quota.of, sizeof(quota.of));
	l->available = memory.available;
	l->bound.of[HOST_SANDBOXES] = config.max_sandboxes;
	l->bound.of[HOST_MEMORY] = overcommitted(memory.total);
	l->bound.of[SPARE_MEMORY] = memory.available > reserve ? memory.available - reserve : 0;
	l->bound.of[SPARE_DISK] = sbx_free_space(home);
	l->bound.of[HOST_DISK] = overcommitted(l->bound.of[SPARE_DISK]);
	return 0;
}

/* Reading records is slow, so it is done only for those that can matter. Each directory may be a sandbox. */
static int
read_use(struct ledger *l, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char team[SBX_NAME_SIZE];
	bool own = false;

	if (sbx_sandbox_list(&ids, false, e) == -1 ||
	    (counts(l, SBX_DISK) && add_stored(l->team, &l->used.of[SBX_DISK], e) == -1))
		return -1;
	for (size_t m = 0; m < SBX_RESOURCES; m++)
		own |= counts(l, m);

	bool all = counts(l, HOST_MEMORY) || counts(l, HOST_DISK) ||
	    (counts(l, HOST_SANDBOXES) &&
		(int64_t)ids.len + l->need.of[HOST_SANDBOXES] > config.max_sandboxes);
	for (size_t i = 0; i < ids.len && (all || own); i++) {
		if ((l->id != NULL && strcmp(ids.items[i], l->id) == 0) ||
		    (!all && strcmp(sbx_sandbox_team(ids.items[i], team), l->team) != 0))
			continue;

		SBX_AUTOPUT json_object *record = sandbox_load(ids.items[i], e);
		if (record == NULL && e->errnum != 0 && !sbx_stored_is_lost(e))
			return -1;
		if (record == NULL)
			continue;

		struct footprint f = footprint_of(record, sbx_json_is(record, "state", "running"));
		add(&l->used, &f, strcmp(sbx_team_of(record), l->team) == 0);
	}
	if (!all)
		l->used.of[HOST_SANDBOXES] = (int64_t)ids.len;
	return 0;
}

static const char *
amount(size_t m, int64_t n, char text[AMOUNT_SIZE])
{
	snprintf(text, AMOUNT_SIZE, "%lld%s", (long long)(measures[m].bytes ? n / SBX_MIB : n),
	    measures[m].bytes ? " MiB" : "");
	return text;
}

static int
refuse_for(const struct ledger *l, size_t m, bool for_good, struct sbx_error *e)
{
	char need[AMOUNT_SIZE], bound[AMOUNT_SIZE];

	amount(m, l->need.of[m], need);
	amount(m, l->bound.of[m], bound);
	if (for_good)
		return sbx_refuse(e, SBX_INVALID, "this needs %s, and %s is %s in all", need,
		    measures[m].name, bound);
	/* Waiting frees nothing that is stored. */
	if (l->need.of[SBX_RUNNING] == 0 && l->need.of[SBX_PAUSED] == 0)
		return sbx_refuse(e, SBX_LIMIT, "%s, which is %s, has no room for %s more", measures[m].name,
		    bound, need);
	sbx_error_set(e, SBX_LIMIT, CROWDED "%s, which is %s, has no room for %s more", measures[m].name,
	    bound, need);
	e->errnum = CROWDED_ERRNO;
	return -1;
}

bool
is_crowded(const struct sbx_error *e)
{
	return e->code == SBX_LIMIT && e->errnum == CROWDED_ERRNO;
}

/*
 * Returns 1 if there is room, or -1 if not. What has been claimed may be among the records already, or may
 * fail, so a close call is 0, with the refusal in e.
 */
static int
judge(struct ledger *l, struct sbx_error *e)
{
	int verdict = 1;

	for (const struct claim *c = claims; c != NULL; c = c->next)
		add(&l->claimed, &c->held, strcmp(c->team, l->team) == 0);
	if (read_bounds(l, e) == -1)
		return -1;
	for (size_t m = 0; m < MEASURES; m++)
		if ((m < SBX_RESOURCES || m == HOST_MEMORY) && l->need.of[m] > l->bound.of[m])
			return refuse_for(l, m, true, e);
	if (read_use(l, e) == -1)
		return -1;
	/* Memory that is in use by anything else cannot be set aside. */
	l->bound.of[HOST_MEMORY] = SBX_MIN(l->bound.of[HOST_MEMORY],
	    l->used.of[HOST_MEMORY] + overcommitted(l->available));
	for (size_t m = 0; m < MEASURES; m++) {
		int64_t left = l->bound.of[m] - l->used.of[m] - l->need.of[m];

		if (!counts(l, m) || left >= l->claimed.of[m])
			continue;
		refuse_for(l, m, false, e);
		if (left < 0)
			return -1;
		verdict = 0;
	}
	return verdict;
}

/*
 * Only what a sandbox gains is judged, so one that has what it asks for is never refused. Its record is read
 * once, as another request may be changing it.
 */
static int
plan_change(struct claim *c, bool running, struct ledger *l, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sandbox_load(l->id, e);

	if (record == NULL)
		return -1;

	l->used = footprint_of(record, sbx_json_is(record, "state", "running"));
	strlcpy(c->team, sbx_team_of(record), sizeof(c->team));
	c->held = footprint_of(record, running);
	c->held.of[SBX_DISK] = c->held.of[HOST_DISK] = c->held.of[HOST_SANDBOXES] = 0;
	for (size_t m = 0; m < MEASURES; m++)
		l->need.of[m] = c->held.of[m] > l->used.of[m] ? c->held.of[m] - l->used.of[m] : 0;
	if (l->need.of[SBX_RUNNING] > 0)
		l->need.of[SPARE_MEMORY] = c->held.of[SPARE_MEMORY] = START_BYTES;
	return 0;
}

/* With an id, the claim is for that sandbox's next state. Returns as judge does. */
static int
try_to_take(struct claim *c, const char *id, bool running, struct sbx_error *e)
{
	struct ledger l = { .team = c->team, .id = id, .need = c->held };
	int verdict = id == NULL || plan_change(c, running, &l, e) == 0 ? judge(&l, e) : -1;

	if (verdict == 1) {
		c->next = claims;
		claims = c;
	}
	return verdict;
}

/* Returns false once nothing has been released for long, counting from since at the earliest. */
static bool
await_release(int64_t since)
{
	int64_t until = (last_release > since ? last_release : since) + PATIENCE_MS;

	return pthread_cond_clockwait(&released, &lock, CLOCK_MONOTONIC,
		   &(struct timespec){ until / 1000, until % 1000 * 1000000 }) == 0;
}

/*
 * Close calls stand in a queue, so that a release wakes a few of them and not a thousand. Each team has its
 * own, as the outcome that one waits for may be a start of many minutes.
 */
static int
take(struct claim *c, const char *id, bool running, struct sbx_error *e)
{
	int64_t since = sbx_now();

	pthread_mutex_lock(&lock);

	int verdict = try_to_take(c, id, running, e);
	pthread_mutex_unlock(&lock);
	if (verdict == 0) {
		char team[SBX_NAME_SIZE];
		AUTOTURN struct turn turn = { 0 };

		strlcpy(team, c->team, sizeof(team));
		turn_await(&turn, team);
		pthread_mutex_lock(&lock);
		while ((verdict = try_to_take(c, id, running, e)) == 0 && await_release(since))
			continue;
		pthread_mutex_unlock(&lock);
	}
	return verdict == 1 ? 0 : -1;
}

void
claim_release(struct claim *c)
{
	if (c->team[0] == '\0')
		return;
	pthread_mutex_lock(&lock);
	for (struct claim **at = &claims; *at != NULL; at = &(*at)->next) {
		if (*at == c) {
			*at = c->next;
			last_release = sbx_now();
			pthread_cond_broadcast(&released);
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	*c = (struct claim){ 0 };
}

int
claim_sandboxes(struct claim *c, const char *team, json_object *record, int64_t count, struct sbx_error *e)
{
	strlcpy(c->team, team, sizeof(c->team));
	c->held = footprint_of(record, true);
	for (size_t m = 0; m < MEASURES; m++)
		c->held.of[m] *= count;
	c->held.of[SPARE_MEMORY] = c->held.of[SPARE_DISK] = START_BYTES;
	return take(c, NULL, true, e);
}

int
claim_state(struct claim *c, const char *id, bool running, struct sbx_error *e)
{
	return take(c, id, running, e);
}

int
check_room_to_resume(const char *id, struct sbx_error *e)
{
	AUTOCLAIM struct claim c = { 0 };

	return claim_state(&c, id, true, e);
}

int
claim_disk(struct claim *c, const char *team, int64_t bytes, struct sbx_error *e)
{
	strlcpy(c->team, team, sizeof(c->team));
	c->held.of[SBX_DISK] = bytes;
	c->held.of[SPARE_DISK] = START_BYTES;
	return take(c, NULL, false, e);
}
