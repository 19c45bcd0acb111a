#include "client/save.h"

#include "client/connect.h"
#include "state/history.h"
#include "state/home.h"
#include "wire/message.h"

static int
save(json_object *record, const char *kind, struct sbx_snapshot *s, json_object *spec, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("save");

	sbx_json_set_str(request, "kind", kind);
	if (sbx_snapshot_draft(s, e) == -1)
		return -1;
	sbx_json_set_str(request, "draft", s->id);
	sbx_json_set_bool(request, "fork", spec != NULL);

	/* The lock goes along with the descriptor, so gc leaves the draft alone even if we are killed. */
	SBX_AUTOPUT json_object *reply = sbx_order_keeper(record,
	    (struct sbx_order){ .request = request, .with_token = true, .passed = s->dir }, NULL, e);
	if (reply == NULL) {
		sbx_history_explain(record, e);
		return -1;
	}
	if (spec != NULL) {
		sbx_json_copy(spec, reply, "team");
		sbx_json_copy(spec, reply, "policy");
		sbx_json_copy(spec, reply, "secrets");
		sbx_json_copy(spec, reply, "authority");
		sbx_json_merge(spec, sbx_json_get(reply, "unsaved"));
	}
	s->meta = sbx_stored_load(s->dir, SBX_SNAPSHOT_FILE, "the new snapshot", e);
	return s->meta != NULL ? 0 : -1;
}

int
sbx_save(json_object *record, struct sbx_snapshot *s, json_object *spec, struct sbx_error *e)
{
	return save(record, NULL, s, spec, e);
}

int
sbx_save_files(json_object *record, struct sbx_snapshot *s, struct sbx_error *e)
{
	if (save(record, SBX_KIND_FILES, s, NULL, e) == -1)
		return -1;
	return sbx_snapshot_has_memory(s->meta) ?
	    sbx_refuse(e, SBX_UNSUPPORTED, "this machine cannot be saved without its memory") :
	    0;
}
