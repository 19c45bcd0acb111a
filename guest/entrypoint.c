#include "entrypoint.h"

#include "wire/message.h"

static json_object *kept;

void
entrypoint_keep(json_object *config)
{
	json_object_put(kept);
	kept = json_object_get(config);
}

int
op_entrypoint(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	if (kept != NULL && sbx_json_get(kept, "entrypoint") == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED, "the image's ENTRYPOINT is not known");
	sbx_json_copy(reply, kept, "entrypoint");
	sbx_json_copy(reply, kept, "cmd");
	/* Without a WORKDIR, relative paths in these were written for the root directory. */
	sbx_json_set_bool(reply, "at_root", agent.workdir == NULL && !agent.fs_root_given);
	sbx_reply(call->conn, reply);
	return 0;
}
