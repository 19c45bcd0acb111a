/*
 * With --keep-files, a sandbox whose guest has died is stored as a pause would store it, less its processes.
 * All of that is the host's work, so it does not depend on the agent, or on what has killed it.
 */
#include "sbx-boot/keeper/internal.h"
#include "sbx-boot/provider/volumes.h"
#include "wire/message.h"

bool
sbx_keeper_keeps_files(const struct sbx_keeper *k)
{
	return sbx_json_bool(k->settings, "keep_files") && k->state != SBX_KEEPER_POOLED &&
	    !sbx_keeper_is_stored(k) && k->machine.provider->end_guest != NULL;
}

/* The request changes nothing in a sandbox that runs. */
int
sbx_keeper_check_life(struct sbx_keeper *k, struct sbx_error *e)
{
	if (k->state != SBX_KEEPER_RUNNING || !sbx_keeper_keeps_files(k))
		return 0;

	SBX_AUTOPUT json_object *request = sbx_request_new("hold");
	sbx_json_set_bool(request, "held", false);
	return sbx_machine_call(&k->machine, request, e) == -1 && e->code == SBX_DISCONNECTED ? -1 : 0;
}

int
sbx_keeper_keep_files(struct sbx_keeper *k, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	struct sbx_error ignored;
	int ended = m->provider->end_guest(m, e);

	/* Clients are waiting for a reason, and this is none if the provider has given one. */
	sbx_events_end("crash", NULL);
	sbx_keeper_stop_proxy(k);
	sbx_volumes_keep();
	k->lifeless = true;
	k->damage = (struct sbx_error){ 0 };
	sbx_json_set_bool(m->record, SBX_KEPT_FILES, true);
	sbx_json_unset(m->record, "not_stored");
	if (ended == 0 && sbx_keeper_store_remains(k, e) == 0)
		return 0;
	sbx_keeper_set_state(k, SBX_KEEPER_PAUSED);
	sbx_json_set_str(m->record, "not_stored", e->msg);
	sbx_keeper_store(k, &ignored);
	return sbx_refuse(e, e->code, "the sandbox has ended, and its files cannot be stored yet: %s",
	    e->msg);
}
