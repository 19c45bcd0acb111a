/* Reaching a sandbox's record, its keeper and its agent. */
#include <poll.h>
#include <string.h>

#include "admission.h"
#include "base/units.h"
#include "client/connect.h"
#include "client/fs.h"
#include "record/record.h"
#include "wire/message.h"

/* Parsed JSON can be hundreds of times its size, and this process serves everyone. */
#define TOO_LARGE "the sandbox sent an object of %zu bytes"

enum { MAX_REPLY = 16 << 10, MAX_OBJECT = 128 << 10 };

/* A volume's porter, or the sandbox that fetches a build's base. */
static bool
is_gateways_own(json_object *record)
{
	const char *name = sbx_json_str(record, "name");

	return name != NULL && sbx_catalog_is_store_name(name);
}

json_object *
sandbox_load(const char *id, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_sandbox_describe(id, e);

	if (!is_gateways_own(record) &&
	    (sbx_json_is(record, "state", "running") || sbx_json_is(record, "state", "paused")))
		return json_object_get(record);
	if (record != NULL)
		sbx_error_set(e, SBX_NOT_FOUND, "no such sandbox: %s", id);
	return NULL;
}

bool
is_teams(const struct exchange *x, json_object *record)
{
	return record != NULL && strcmp(sbx_team_of(record), x->team) == 0;
}

json_object *
team_sandboxes(struct exchange *x)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (sbx_sandbox_list(&ids, true, &x->e) == -1)
		return NULL;

	json_object *records = sbx_json_array();
	for (size_t i = 0; i < ids.len; i++) {
		SBX_AUTOPUT json_object *record = sandbox_load(ids.items[i], &x->e);

		if (is_teams(x, record))
			sbx_json_append(records, json_object_get(record));
	}
	return records;
}

/* A sandbox that the tools made has none, so whatever opens something is a setting that must be true. */
json_object *
settings_of(json_object *record)
{
	return sbx_json_get(record, "gateway");
}

bool
has_public_ports(json_object *record)
{
	return sbx_json_bool(settings_of(record), "public_ports");
}

int
ask_keeper(const char *id, json_object *request, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *owned = request, *record = sbx_record_new(id);
	AUTOCLAIM struct claim claim = { 0 };
	bool resumes = sbx_json_is(request, "op", "resume");

	if ((resumes || sbx_json_is(request, "op", "pause")) && claim_state(&claim, id, resumes, e) == -1)
		return -1;
	if ((resumes || sbx_json_is(request, "op", "ttl")) && fit_lifetime(id, request, e) == -1)
		return -1;

	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, false, e);
	if (reply == NULL && e->code == SBX_DISCONNECTED)
		e->code = SBX_NOT_FOUND;
	return reply != NULL ? sbx_json_bool(reply, "changed") : -1;
}

/* The SDKs look for this status and these words. */
int
sandbox_lost(struct exchange *x)
{
	return refuse(x, MHD_HTTP_BAD_GATEWAY, "The sandbox was not found");
}

static int
agent_failed(struct exchange *x)
{
	return x->e.code == SBX_DISCONNECTED ? sandbox_lost(x) : -1;
}

int
agent_dial(struct exchange *x)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(x->id);
	const struct timeval stall = { STALL_MS / 1000, 0 };

	sbx_closep(&x->agent);
	sbx_json_putp(&x->items);
	if ((x->agent = sbx_connect(record, &x->e)) == -1)
		return x->e.code == SBX_NOT_FOUND || x->e.code == SBX_DENIED ? sandbox_lost(x) :
									       agent_failed(x);
	setsockopt(x->agent, SOL_SOCKET, SO_RCVTIMEO, &stall, sizeof(stall));
	setsockopt(x->agent, SOL_SOCKET, SO_SNDTIMEO, &stall, sizeof(stall));
	return 0;
}

/* The sandbox may have been paused since its record was read, which says "running" until a pause is complete.
 */
static int
dial_awake(struct exchange *x)
{
	if (agent_dial(x) == 0)
		return 0;
	if (x->status != MHD_HTTP_BAD_GATEWAY || wake(x) == -1)
		return -1;
	x->status = 0;
	return agent_dial(x);
}

int
agent_call(struct exchange *x, json_object *request, json_object **reply)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (request == NULL || dial_awake(x) == -1)
		return -1;

	/* A sandbox that was made here has all of its files within --fs-root. */
	SBX_AUTOPUT json_object *record = sbx_record_new(x->id);
	if (sbx_json_get(settings_of(x->record), "template") == NULL &&
	    sbx_fs_check_reach(record, request, &x->e) == -1)
		return agent_failed(x);
	if ((sbx_message_send(x->agent, request, -1, &x->e) == -1 && x->e.code != SBX_DISCONNECTED) ||
	    sbx_line_read(x->agent, &line, MAX_REPLY, sbx_now() + SBX_REPLY_MS, NULL, &x->e) == -1)
		return agent_failed(x);

	SBX_AUTOPUT json_object *answer = sbx_agent_parser(line.data, line.len, &x->e);
	if (answer == NULL || sbx_json_error(answer, &x->e) == -1)
		return -1;
	if (reply != NULL)
		*reply = json_object_get(answer);
	return 0;
}

int
agent_frame(struct exchange *x, struct sbx_frame *f, int64_t deadline)
{
	int ready = connection_wait(x, x->agent, POLLIN, deadline);

	if (ready != 1)
		return ready;
	return sbx_frame_next(x->agent, f, &x->e) == 0 ? 1 : -1;
}

json_object *
agent_object(struct exchange *x, const struct sbx_frame *f)
{
	if (f->len <= MAX_OBJECT)
		return sbx_frame_object(x->agent, f, f->type == SBX_FRAME_END ? f->type : SBX_FRAME_ITEM,
		    &x->e);
	sbx_error_set(&x->e, SBX_CORRUPT, TOO_LARGE, f->len);
	return NULL;
}

static bool
item_has_arrived(int agent)
{
	char type;

	return recv(agent, &type, 1, MSG_PEEK | MSG_DONTWAIT) == 1 && type == SBX_FRAME_ITEM;
}

/* Each parse is a process, so the item that f begins takes along those that have arrived behind it. */
static int
read_items(struct exchange *x, struct sbx_frame *f)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	for (const char *before = "{\"items\":[";; before = ",") {
		if (f->len > MAX_OBJECT)
			return sbx_refuse(&x->e, SBX_CORRUPT, TOO_LARGE, f->len);
		sbx_buf_puts(&text, before);
		if (sbx_frame_read(x->agent, f, &text, &x->e) == -1)
			return -1;
		if (text.len > MAX_OBJECT || !item_has_arrived(x->agent))
			break;
		if (sbx_frame_next(x->agent, f, &x->e) == -1)
			return -1;
	}
	sbx_buf_puts(&text, "]}");

	SBX_AUTOPUT json_object *batch = sbx_agent_parser(text.data, text.len, &x->e);
	sbx_json_putp(&x->items);
	x->items = json_object_get(sbx_json_get(batch, "items"));
	x->items_taken = 0;
	return batch != NULL ? 0 : sbx_refuse(&x->e, SBX_CORRUPT, "bad frame: %s", x->e.msg);
}

int
agent_next(struct exchange *x, json_object **object)
{
	sbx_json_putp(object);
	if (x->items_taken >= sbx_json_length(x->items)) {
		struct sbx_frame f = { 0 };
		int ready = agent_frame(x, &f, sbx_now() + LONG_STALL_MS);

		if (ready == 0)
			return sbx_wire_lost(&x->e, ETIMEDOUT);
		if (ready == 1 && f.type != SBX_FRAME_ITEM)
			return (*object = agent_object(x, &f)) != NULL ? 0 : agent_failed(x);
		if (ready == -1 || read_items(x, &f) == -1)
			return agent_failed(x);
	}
	if (x->items_taken < sbx_json_length(x->items))
		*object = json_object_get(json_object_array_get_idx(x->items, x->items_taken++));
	if (json_object_is_type(*object, json_type_object))
		return 1;
	sbx_error_set(&x->e, SBX_CORRUPT, "bad frame: expected one JSON object");
	return agent_failed(x);
}
