#include "client/save.h"

#include "client/connect.h"
#include "state/ended.h"
#include "state/home.h"
#include "wire/message.h"

int
sbx_save(json_object *record, struct sbx_snapshot *s, json_object **policy, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("save");

	if (sbx_snapshot_draft(s, e) == -1)
		return -1;

	/* The lock goes along with the descriptor, so gc leaves the draft alone even if we are killed. */
	SBX_AUTOPUT json_object *reply = sbx_order_keeper(record, (struct sbx_order){ request, true, s->dir },
	    NULL, e);
	if (reply == NULL) {
		sbx_ended_explain(sbx_json_str(record, "id"), e);
		return -1;
	}
	if (policy != NULL)
		*policy = json_object_get(sbx_json_get(reply, "policy"));
	s->meta = sbx_stored_load(s->dir, SBX_SNAPSHOT_FILE, "the new snapshot", e);
	return s->meta != NULL ? 0 : -1;
}
