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

int
sbx_keeper_take(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *labels = sbx_json_object();
	SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;
	json_object *record = k->machine.record, *policy = sbx_json_get(v->request, "policy");

	/* Nothing is stored for a member that is about to end, so a full disk does not keep it. */
	if (sbx_json_bool(v->request, "retire")) {
		leave_pool(k, v);
		return 0;
	}
	sbx_json_merge(labels, sbx_json_get(record, "labels"));
	sbx_json_merge(labels, sbx_json_get(v->request, "labels"));
	if (sbx_keeper_take_room(k, v->request, &room, e) == -1 || check(k, v->request, labels, e) == -1)
		return -1;
	k->owner = sbx_take_fd(&v->passed);
	sbx_json_set_str(record, "name", sbx_json_str(v->request, "name"));
	sbx_json_set_int(record, "created_ms", sbx_wall_clock());
	sbx_json_set_time(record, "created", sbx_json_int(record, "created_ms", 0) / 1000);
	sbx_json_set(record, "labels", json_object_get(labels));
	k->ttl_left = sbx_json_int(v->request, "ms", k->ttl_left);
	leave_pool(k, v);
	if (policy != NULL)
		sbx_keeper_stand_in();
	if ((policy != NULL && sbx_keeper_set_policy(k, policy, room.policy, e) == -1) ||
	    sbx_keeper_store_in(k, room.record, e) == -1)
		return -1;
	sbx_events_start(&k->machine);
	sbx_keeper_hand_over(k, v, sbx_json_bool(v->request, "connect"));
	return 0;
}
