/* How much a sandbox counts for. */
#include "admission.h"
#include "client/call.h"
#include "pool/take.h"
#include "snapshot/snapshot.h"
#include "spec/limits.h"
#include "spec/spec.h"

static int64_t
beyond(int64_t limit, int64_t usual)
{
	return limit > usual ? limit - usual : 0;
}

/*
 * One that is to pause by itself has its place among the paused from the start, so that its TTL never has to
 * choose between the quota and its files.
 */
struct footprint
footprint_of(json_object *record, bool running)
{
	struct sbx_limits usual = sbx_limits_of(NULL);
	int64_t memory = sbx_json_int(sbx_json_get(record, "limits"), "memory", usual.memory.value);
	int64_t disk = sbx_json_int(sbx_json_get(record, "limits"), "disk", usual.disk.value);
	bool in_memory = running ||
	    !(sbx_json_get(record, "kernel") != NULL ||
		(sbx_json_is(record, "state", "paused") && sbx_json_bool(record, "processes_gone")));

	return (struct footprint){ { [SBX_RUNNING] = running,
	    [SBX_PAUSED] = !running || sbx_json_int(record, "auto_pause_ms", 0) > 0,
	    [SBX_MEMORY] = running ? memory : 0,
	    [SBX_DISK] = disk,
	    [HOST_SANDBOXES] = 1,
	    [HOST_MEMORY] = in_memory ? beyond(memory, usual.memory.value) : 0,
	    [HOST_DISK] = beyond(disk, usual.disk.value) } };
}

/* A pool or a snapshot that cannot be read adds nothing, and fails the start itself. */
static json_object *
whole_spec(json_object *spec, const char *pool)
{
	SBX_AUTOPOOL struct sbx_pool p = SBX_NO_POOL;
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	json_object *whole = pool != NULL ? sbx_spec_new() : sbx_spec_select(spec, 0, 0);
	struct sbx_error ignored;

	if (pool != NULL && sbx_pool_open(&p, pool, 0, &ignored) == 0)
		sbx_pool_fill_spec(whole, p.config, &ignored);
	if (sbx_spec_has(whole, "from") && sbx_snapshot_open(&s, sbx_json_str(whole, "from"), &ignored) == 0)
		sbx_spec_fill(whole, sbx_json_get(s.meta, "settings"), SBX_INHERITED, &ignored);
	return whole;
}

static bool
starts_a_machine(json_object *spec)
{
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *choice = sbx_call_with((char *[]){ "sbx-boot", "--spec=-", "--check", NULL },
	    spec, &ignored);

	/* An emulated one has only the isolation of a container. */
	return sbx_json_is(choice, "isolation", "vm") || sbx_json_is(choice, "provider", "qemu");
}

json_object *
foresee_record(const char *team, json_object *spec, const char *pool, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *whole = whole_spec(spec, pool);
	struct sbx_limits limits = sbx_limits_of(whole);
	struct sbx_amounts quota;

	if (sbx_quota_load(team, &quota, e) == -1)
		return NULL;

	bool memory_counts = quota.of[SBX_MEMORY] != SBX_NO_QUOTA;
	if (memory_counts && (!limits.memory.asked || limits.memory.value == 0) && starts_a_machine(whole))
		limits.memory.value = SBX_USUAL_VM_MEMORY;
	if ((memory_counts && limits.memory.value == 0) ||
	    (quota.of[SBX_DISK] != SBX_NO_QUOTA && limits.disk.value == 0)) {
		sbx_error_set(e, SBX_INVALID,
		    "the team has a quota of memory or disk, and this template has no limit on it");
		return NULL;
	}

	json_object *record = SBX_OBJECT({ "limits", sbx_json_object() });
	sbx_limits_describe(&limits, sbx_json_get(record, "limits"));
	return record;
}
