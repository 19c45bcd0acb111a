/*
 * New sandboxes. A tool starts each with a short life, no network and every guard on, and one request to its
 * keeper then makes it the client's. If we die in between, it ends by itself.
 */
#include <string.h>

#include "admission.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/choice.h"
#include "cli/start.h"
#include "client/call.h"
#include "client/connect.h"
#include "settings.h"
#include "spec/spec.h"
#include "turn.h"
#include "vault.h"
#include "wire/message.h"

enum { MAX_FORKS = 100 };

static int
configure(json_object *record, json_object *request, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf variable = { 0 };
	const char *id = sbx_json_str(record, "id"), *kind = sbx_json_str(record, "isolation");

	/* A pool has its own options. */
	if (sbx_isolation_named(kind) < config.min_isolation)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the sandbox's isolation is weaker than the server's --min-isolation");
	sbx_buf_printf(&variable, "E2B_SANDBOX_ID=%s", id);
	sbx_json_add_word(sbx_json_get(request, "env"), variable.data);
	sbx_json_set_int(settings_of(request), "started_ms", sbx_wall_clock());
	sbx_json_copy(record, request, "gateway");
	return ask_keeper(id, json_object_get(request), e);
}

/* Takes the tool's record, and returns what the client is to get. */
static json_object *
hand_over(struct exchange *x, json_object *record, json_object *request)
{
	struct sbx_error *e = &x->e;
	json_object *access = NULL;
	struct sbx_error ignored;

	if (record == NULL || sbx_json_error(record, e) == -1)
		return NULL;
	sbx_record_warn_of_choice(record);
	if (configure(record, request, e) == -1 ||
	    give_secrets(x, sbx_json_str(record, "id"), request) == -1 ||
	    (access = describe_access(record, e)) == NULL)
		sbx_stop(record, false, &ignored);
	return access;
}

static json_object *
launch(struct exchange *x, struct template *t, json_object *spec, json_object *request)
{
	AUTOCLAIM struct claim claim = { 0 };
	SBX_AUTOPUT json_object *foreseen = foresee_record(x->team, spec, t->kind == POOL ? t->name : NULL,
	    &x->e);

	if (foreseen == NULL || check_lifetime(x->team, sbx_json_int(request, "ms", 0), &x->e) == -1)
		return NULL;
	sbx_json_copy(foreseen, request, "auto_pause_ms");
	if (claim_sandboxes(&claim, x->team, foreseen, 1, &x->e) == -1)
		return NULL;
	sbx_json_set_str(spec, "team", x->team);

	SBX_AUTOPUT json_object *record = template_launch(x, t, spec, request);
	return hand_over(x, record, request);
}

/* A repeated request gets the sandbox of the first, for as long as that lives. */
static json_object *
launch_once(struct exchange *x, const char *key, struct template *t, json_object *spec, json_object *request)
{
	json_object *earlier = NULL, *access = NULL;
	char hash[SBX_HASH_SIZE], digest[SBX_HASH_SIZE];
	SBX_AUTOBUF struct sbx_buf whole = { 0 }, queue = { 0 };
	AUTOTURN struct turn turn = { 0 };

	sbx_token_hash(key, hash);
	sbx_buf_printf(&whole, "%s\n%s\n%s", key, x->route, sbx_json_text(x->json, NULL));
	sbx_token_hash(whole.data, digest);
	sbx_json_set_str(settings_of(request), "request", digest);
	sbx_json_set_str(settings_of(request), "idempotency", hash);
	sbx_buf_printf(&queue, "%s %s", x->team, hash);
	turn_await(&turn, queue.data);

	SBX_AUTOPUT json_object *records = team_sandboxes(x);
	for (size_t i = 0; i < sbx_json_length(records); i++)
		if (sbx_json_is(settings_of(json_object_array_get_idx(records, i)), "idempotency", hash))
			earlier = json_object_array_get_idx(records, i);
	if (earlier != NULL && !sbx_json_is(settings_of(earlier), "request", digest))
		sbx_error_set(&x->e, SBX_EXISTS, "this Idempotency-Key was used for a different request");
	else if (records != NULL)
		access = earlier != NULL ? describe_access(earlier, &x->e) : launch(x, t, spec, request);
	return access;
}

static int
create(struct exchange *x, bool v2)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");
	SBX_AUTOPUT json_object *spec = NULL;
	struct template t;
	const char *key = header(x, "Idempotency-Key");

	if (read_options(x, create_fields) == -1)
		return -1;
	if (sbx_json_str(x->json, "templateID") == NULL)
		return sbx_refuse(&x->e, SBX_INVALID, "\"templateID\" is missing");
	if (template_find(x, sbx_json_str(x->json, "templateID"), &t) == -1 ||
	    read_settings(x, &t, v2, request) == -1 || (spec = make_spec(x, &t)) == NULL)
		return -1;

	json_object *access = key != NULL ? launch_once(x, key, &t, spec, request) :
					    launch(x, &t, spec, request);
	if (access == NULL)
		return -1;
	sbx_format(x->id, sizeof(x->id), &x->e, "%s", sbx_json_str(access, "sandboxID"));
	return reply_json(x, MHD_HTTP_CREATED, access);
}

int
create_v1(struct exchange *x)
{
	return create(x, false);
}

int
create_v2(struct exchange *x)
{
	return create(x, true);
}

/* The tool has given it its parent's labels, variables and policy, which may be older than the operator's. */
static json_object *
adopt_child(struct exchange *x, const char *line, int64_t ms)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");
	SBX_AUTOPUT json_object *own = sbx_json_parse(config.policy.data, config.policy.len, &x->e);
	json_object *outcome = sbx_json_object();

	sbx_json_copy(request, sbx_must(own), "deny");
	sbx_json_set(request, "env", sbx_json_array());
	sbx_json_set(request, "gateway", sbx_json_object());
	sbx_json_merge(settings_of(request), settings_of(x->record));
	sbx_json_unset(settings_of(request), "idempotency");
	sbx_json_unset(settings_of(request), "request");
	sbx_json_set_str(settings_of(request), "template", template_of(x->record));
	set_lifetime(request, ms, sbx_json_int(x->record, "auto_pause_ms", 0) > 0);

	SBX_AUTOPUT json_object *record = sbx_json_parse(line, strlen(line), &x->e);
	json_object *access = hand_over(x, record, request);
	sbx_json_set(outcome, access != NULL ? "sandbox" : "error", access != NULL ? access : error_body(x));
	return outcome;
}

int
fork_sandbox(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "timeout", SBX_FIELD_COUNT },
		{ "count", SBX_FIELD_COUNT }, { 0 } };
	SBX_AUTOPUT json_object *outcomes = sbx_json_array();
	AUTOCLAIM struct claim claim = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome forked = { 0 };
	char number[16],
	    *argv[] = { "fc-snap", "fork", "-j4", "-s", x->id, "-n", number, UNCONFIGURED_TTL, NULL };
	int64_t ms, count;

	if (read_options(x, fields) == -1 || read_timeout(x, "timeout", 300, &ms) == -1)
		return -1;
	if ((count = sbx_json_int(x->json, "count", 1)) < 1 || count > MAX_FORKS)
		return sbx_refuse(&x->e, SBX_INVALID, "\"count\" must be from 1 to %d", MAX_FORKS);
	sbx_decimal(number, (unsigned)count);
	if (check_lifetime(x->team, ms, &x->e) == -1 ||
	    claim_sandboxes(&claim, x->team, x->record, count, &x->e) == -1)
		return -1;

	int result = sbx_call_tool(argv, -1, -1, &forked, &x->e);
	if (result == -1 && forked.out.len == 0)
		return -1;
	for (char *rest = forked.out.data, *line; (line = strsep(&rest, "\n")) != NULL && line[0] != '\0';)
		sbx_json_append(outcomes, adopt_child(x, line, ms));
	/* If the parent could not be saved, there is one error for all. */
	if (sbx_json_length(outcomes) <= 1 &&
	    sbx_json_get(json_object_array_get_idx(outcomes, 0), "sandbox") == NULL)
		return -1;
	return reply_json(x, MHD_HTTP_CREATED, json_object_get(outcomes));
}
