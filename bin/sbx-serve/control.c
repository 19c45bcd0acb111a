/* The control plane's routes, and the calls that are one request to a keeper. */
#include <string.h>

#include "admission.h"
#include "base/units.h"
#include "client/connect.h"
#include "settings.h"
#include "upkeep.h"
#include "wire/message.h"

int
read_options(struct exchange *x, const struct sbx_field *fields)
{
	if (x->body.len == 0)
		sbx_buf_puts(&x->body, "{}");
	if (parse_body(x) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "the body: %s", x->e.msg);
	if (sbx_fields_check(x->json, fields, true, &x->e) == -1)
		return -1;
	return x->id[0] == '\0' || (x->record = sandbox_load(x->id, &x->e)) != NULL ? 0 : -1;
}

/* To a keeper 0 means never, and here it means now. */
int
read_timeout(struct exchange *x, const char *key, int64_t seconds, int64_t *ms)
{
	if ((*ms = sbx_json_int(x->json, key, seconds) * 1000) < 0)
		return sbx_refuse(&x->e, SBX_INVALID, "\"%s\" is missing", key);
	if (*ms > SBX_DURATION_MAX)
		return sbx_refuse(&x->e, SBX_INVALID, "\"%s\" is more than ten years", key);
	*ms += *ms == 0;
	return 0;
}

int
read_count(struct exchange *x, const char *key, int64_t most, int64_t *n)
{
	const char *text = sbx_json_str(x->query, key);

	if (text == NULL || sbx_parse_int(text, 0, most, n, &x->e) == 0)
		return 0;
	return sbx_refuse(&x->e, SBX_INVALID, "%s: %s", key, x->e.msg);
}

static const struct sbx_field no_fields[] = { { 0 } };

static int
get_sandbox(struct exchange *x)
{
	SBX_AUTOPUT json_object *access = read_options(x, no_fields) == 0 ?
	    describe_access(x->record, &x->e) :
	    NULL;

	if (access == NULL)
		return -1;

	json_object *detail = describe_detail(x->record);
	sbx_json_copy(detail, access, "envdAccessToken");
	return reply_json(x, MHD_HTTP_OK, detail);
}

static int
kill_sandbox(struct exchange *x)
{
	if (read_options(x, no_fields) == -1 || sbx_stop(x->record, false, &x->e) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

static int
ask_with_time(struct exchange *x, const char *op, int64_t ms, bool extend)
{
	json_object *request = sbx_request_new(op);

	sbx_json_set_int(request, "ms", ms);
	sbx_json_set_bool(request, "extend", extend);
	return ask_keeper(x->id, request, &x->e);
}

/* Returns whether it was paused. */
static int
resume(struct exchange *x, int64_t ms)
{
	if (!is_false(x->json, "memory"))
		return ask_with_time(x, "resume", ms, false);
	if (check_room_to_resume(x->id, &x->e) == -1 ||
	    ask_keeper(x->id, sbx_request_new("shed"), &x->e) == -1)
		return -1;

	json_object *request = sbx_request_new("resume");
	sbx_json_set_int(request, "ms", ms);
	sbx_json_set_bool(request, "from_files", true);
	return ask_keeper(x->id, request, &x->e);
}

static int
connect_for(struct exchange *x, int64_t seconds, bool must_resume)
{
	static const struct sbx_field fields[] = { { "timeout", SBX_FIELD_COUNT },
		{ "memory", SBX_FIELD_BOOL }, { 0 } };
	int64_t ms;
	int resumed;

	if (read_options(x, fields) == -1 || read_timeout(x, "timeout", seconds, &ms) == -1 ||
	    (resumed = resume(x, ms)) == -1)
		return -1;
	if (!resumed && must_resume)
		return sbx_refuse(&x->e, SBX_EXISTS, "sandbox %s is running already", x->id);
	if (!resumed && ask_with_time(x, "ttl", ms, true) == -1)
		return -1;

	json_object *access = describe_access(x->record, &x->e);
	return access != NULL ? reply_json(x, resumed ? MHD_HTTP_CREATED : MHD_HTTP_OK, access) : -1;
}

static int
connect_sandbox(struct exchange *x)
{
	return connect_for(x, 300, false);
}

static int
resume_sandbox(struct exchange *x)
{
	return connect_for(x, 15, true);
}

static int
set_deadline(struct exchange *x, const char *key, int64_t seconds, bool extend)
{
	int64_t ms;

	if (read_options(x, (struct sbx_field[]){ { key, SBX_FIELD_COUNT }, { 0 } }) == -1 ||
	    read_timeout(x, key, seconds, &ms) == -1 || ask_with_time(x, "ttl", ms, extend) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

static int
set_timeout(struct exchange *x)
{
	return set_deadline(x, "timeout", -1, false);
}

static int
refresh(struct exchange *x)
{
	return set_deadline(x, "duration", 15, true);
}

static int
pause_sandbox(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "memory", SBX_FIELD_BOOL },
		{ "requireHealthyGuest", SBX_FIELD_FALSE }, { 0 } };
	SBX_AUTOPUT json_object *request = sbx_request_new("pause");

	if (read_options(x, fields) == -1)
		return -1;
	sbx_json_set_bool(request, "files_only", is_false(x->json, "memory"));

	int paused = ask_keeper(x->id, json_object_get(request), &x->e);
	if (paused == 0)
		return sbx_refuse(&x->e, SBX_EXISTS, "sandbox %s is paused already", x->id);
	return paused == 1 ? reply_json(x, MHD_HTTP_NO_CONTENT, NULL) : -1;
}

static int
set_retention(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "pausedRetentionSeconds", SBX_FIELD_NUMBER }, { 0 } };
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");

	sbx_json_set(request, "gateway", sbx_json_object());
	if (read_options(x, fields) == -1 || read_retention(x, request) == -1 ||
	    ask_keeper(x->id, json_object_get(request), &x->e) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

static int
answer_health(struct exchange *x)
{
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

const struct route control_routes[] = {
	{ "POST /sandboxes", create_v1, 0 },
	{ "POST /v2/sandboxes", create_v2, 0 },
	{ "GET /sandboxes", list_v1, 0 },
	{ "GET /v2/sandboxes", list_v2, 0 },
	{ "GET /sandboxes/metrics", get_many_metrics, 0 },
	{ "GET /sandboxes/{}", get_sandbox, 0 },
	{ "DELETE /sandboxes/{}", kill_sandbox, 0 },
	{ "POST /sandboxes/{}/connect", connect_sandbox, 0 },
	{ "POST /v2/sandboxes/{}/connect", connect_sandbox, 0 },
	{ "POST /sandboxes/{}/resume", resume_sandbox, 0 },
	{ "POST /sandboxes/{}/timeout", set_timeout, 0 },
	{ "POST /sandboxes/{}/refreshes", refresh, 0 },
	{ "POST /sandboxes/{}/pause", pause_sandbox, 0 },
	{ "POST /sandboxes/{}/fork", fork_sandbox, 0 },
	{ "POST /sandboxes/{}/snapshots", save_snapshot, 0 },
	{ "GET /sandboxes/{}/metrics", get_metrics, 0 },
	{ "GET /sandboxes/{}/logs", get_logs_v1, 0 },
	{ "GET /v2/sandboxes/{}/logs", get_logs_v2, 0 },
	{ "PUT /sandboxes/{}/paused-retention", set_retention, 0 },
	{ "PUT /sandboxes/{}/network", put_network, 0 },
	{ "GET /snapshots", list_snapshots, 0 },
	{ "GET /metrics", get_prometheus, 0 },
	{ "GET /health", answer_health, 0 },
	{ NULL, NULL, 0 },
};
