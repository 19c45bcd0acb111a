/*
 * A sandbox whose writes the host could not store does not run on, as some of its files may be damaged. It
 * stays for as long as it would have, so that the others can be fetched.
 */
#include "sbx-boot/keeper/internal.h"
#include "wire/message.h"

/* A machine may stand still until the host has room, so the agent's answer is not waited for. */
bool
sbx_keeper_keep_for_salvage(struct sbx_keeper *k, const struct sbx_error *cause)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("expire");
	struct sbx_error ignored;

	if (k->state != SBX_KEEPER_RUNNING || k->reprieve == SBX_REPRIEVE_BEGUN)
		return false;
	sbx_events_end("disk", cause->msg);
	sbx_error_set(&k->damage, SBX_DISCONNECTED,
	    "the sandbox has ended: %s; until it is stopped, 'sbx-fs get --salvage' fetches its files",
	    cause->msg);
	k->reprieve = SBX_REPRIEVE_BEGUN;
	sbx_keeper_stop_proxy(k);
	sbx_json_set_bool(k->machine.record, "damaged", true);
	sbx_keeper_store(k, &ignored);

	/* It stays open, since the agent drops the request of a client that has left. */
	int agent = sbx_machine_dial(&k->machine, SBX_ROLE_KEEPER, &ignored);
	return agent != -1 && sbx_message_send(agent, request, -1, &ignored) == 0;
}

int
sbx_keeper_check_damage(const struct sbx_keeper *k, json_object *request, struct sbx_error *e)
{
	if (!sbx_keeper_is_damaged(k) || sbx_json_is(request, "op", "ttl") ||
	    (sbx_json_is(request, "op", "connect") && sbx_json_bool(request, "salvage")))
		return 0;
	*e = k->damage;
	return -1;
}
