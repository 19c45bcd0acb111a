/* From a pool's member to somebody's sandbox. The keeper is one process, so this happens once. */
#include "base/units.h"
#include "pool/pool.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "spec/labels.h"

static int
check(const struct sbx_keeper *k, json_object *request, json_object *labels, struct sbx_error *e)
{
	const char *name = sbx_json_str(request, "name");
	int64_t ms = 0;

	if (sbx_keeper_duration(request, "ms", &ms, e) == -1)
		return -1;
	if (json_object_object_length(labels) > SBX_MAX_LABELS)
		return sbx_refuse(e, SBX_INVALID, "with the pool's own, there are more than %d labels",
		    SBX_MAX_LABELS);
	if (name != NULL &&
	    (sbx_name_check(name, e) == -1 || sbx_leftover_note(k->machine.dir, "name", name, e) == -1))
		return -1;
	return name != NULL ? sbx_name_reserve(name, k->machine.id, e) : 0;
}

static void
leave_pool(struct sbx_keeper *k, struct sbx_visit *v)
{
	sbx_pool_leave(sbx_json_str(k->machine.record, "pool"), k->machine.id);
	sbx_keeper_set_state(k, SBX_KEEPER_RUNNING);
	v->holds = true;
}

/* The pool's labels, variables and policy lie between the snapshot's settings and the taker's. */
static int
find_machine(const struct sbx_keeper *k, json_object *request, struct sbx_boot *found, struct sbx_error *e)
{
	const struct sbx_boot *own = k->start->boot;
	const char *provider = k->machine.provider->name;

	if (own->empty != (sbx_json_str(request, "from") != NULL))
		return sbx_refuse(e, SBX_INVALID, own->empty ? SBX_POOL_IS_EMPTY : SBX_POOL_HAS_STARTED);
	if (!own->empty)
		return 0;
	sbx_json_set_str(found->spec, "provider", provider);
	sbx_json_copy(found->spec, request, "from");
	sbx_json_copy(found->spec, own->spec, "labels");
	sbx_json_copy(found->spec, own->spec, "env");
	sbx_json_copy(found->spec, own->spec, "policy");
	sbx_json_copy(found->spec, own->spec, "mounts");
	sbx_json_copy(found->spec, own->spec, "hide");
	if (sbx_boot_resolve(found, e) == -1)
		return -1;
	if (!sbx_json_is(found->snapshot.meta, "provider", provider) ||
	    !sbx_snapshot_has_memory(found->snapshot.meta))
		return sbx_refuse(e, SBX_UNSUPPORTED, "the snapshot is for provider %s, not for %s",
		    sbx_json_str(found->snapshot.meta, "provider"), provider);
	return 0;
}

static int
restore(struct sbx_keeper *k, struct sbx_boot *found, struct sbx_error *e)
{
	struct sbx_boot *own = k->start->boot;

	sbx_boot_free(own);
	*own = *found;
	*found = sbx_boot_new(NULL);
	json_object_put(k->settings);
	k->settings = sbx_spec_select(own->spec, SBX_INHERITED, 0);
	sbx_keeper_note_origin(k->machine.record, own);
	if (k->machine.provider->restore(&k->machine, own, e) == 0 && sbx_keeper_claim(k, e) == 0 &&
	    sbx_keeper_fill_mounts(k, e) == 0)
		return 0;
	return sbx_pool_tries_next(e) ? sbx_refuse(e, SBX_INTERNAL, "%s", e->msg) : -1;
}

int
sbx_keeper_take(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *labels = sbx_json_object();
	SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;
	SBX_AUTO(sbx_boot_free) struct sbx_boot found = sbx_boot_new(sbx_spec_new());
	json_object *record = k->machine.record;

	/* Nothing is stored for a member that is about to end, so a full disk does not keep it. */
	if (sbx_json_bool(v->request, "retire")) {
		leave_pool(k, v);
		return 0;
	}
	if (find_machine(k, v->request, &found, e) == -1)
		return -1;
	if (sbx_json_get(v->request, "policy") == NULL)
		sbx_json_copy(v->request, found.spec, "policy");

	json_object *policy = sbx_json_get(v->request, "policy");
	sbx_json_merge(labels, sbx_json_get(found.spec, "labels"));
	sbx_json_merge(labels, sbx_json_get(record, "labels"));
	sbx_json_merge(labels, sbx_json_get(v->request, "labels"));
	if (sbx_keeper_take_room(k, v->request, &room, e) == -1 || check(k, v->request, labels, e) == -1 ||
	    sbx_sandbox_set_team(k->machine.dir, record, sbx_json_str(v->request, "team"), e) == -1)
		return -1;
	k->owner = sbx_take_fd(&v->passed);
	sbx_json_set_str(record, "name", sbx_json_str(v->request, "name"));
	sbx_json_set_int(record, "created_ms", sbx_wall_clock());
	sbx_json_set_time(record, "created", sbx_json_int(record, "created_ms", 0) / 1000);
	sbx_json_set(record, "labels", json_object_get(labels));
	k->ttl_left = sbx_json_int(v->request, "ms", k->ttl_left);
	leave_pool(k, v);
	if (found.snapshot.dir != -1 && restore(k, &found, e) == -1)
		return -1;
	if (policy != NULL)
		sbx_keeper_stand_in();
	if ((policy != NULL && sbx_keeper_set_policy(k, policy, v->request, room.policy, e) == -1) ||
	    sbx_keeper_store_in(k, room.record, e) == -1)
		return -1;
	sbx_events_start(&k->machine);
	sbx_keeper_hand_over(k, v, sbx_json_bool(v->request, "connect"));
	return 0;
}
