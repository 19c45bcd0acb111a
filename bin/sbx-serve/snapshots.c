/* Snapshots, which are those of fc-snap. A snapshot's id is its name. */
#include <string.h>

#include "base/text.h"
#include "client/call.h"
#include "snapshot/snapshot.h"
#include "spec/env.h"
#include "template.h"

static json_object *
describe(const char *name)
{
	json_object *o = sbx_json_object(), *names = sbx_json_array();

	sbx_json_add_word(names, name);
	sbx_json_set_str(o, "snapshotID", name);
	sbx_json_set(o, "names", names);
	return o;
}

/* A snapshot must not hide an image, be hidden by a pool, or change what the operator has named. */
static int
choose_name(struct exchange *x, char name[SBX_NAME_SIZE])
{
	const char *given = sbx_json_str(x->json, "name");
	struct template t;

	if (given == NULL || given[0] == '\0') {
		sbx_random_name(stpcpy(name, "snap-"), SBX_ID_LENGTH);
		return 0;
	}
	if (template_name(given, name, &x->e) == -1)
		return -1;
	if (template_find(x, name, &t) == 0 &&
	    (t.kind != SNAPSHOT || sbx_env_get(&config.templates, name) != NULL))
		return sbx_refuse(&x->e, SBX_EXISTS, "the name %s is taken by another kind of template",
		    name);
	return 0;
}

static int
run_fc_snap(struct exchange *x, char *const argv[])
{
	SBX_AUTOPUT json_object *record = sbx_call_with(argv, NULL, &x->e);

	return record != NULL ? 0 : -1;
}

int
save_snapshot(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "memory", SBX_FIELD_BOOL },
		{ 0 } };
	char name[SBX_NAME_SIZE];

	if (read_options(x, fields) == -1 || choose_name(x, name) == -1)
		return -1;

	bool has_memory = sbx_json_get(x->record, "kernel") != NULL;
	if (sbx_json_get(x->json, "memory") != NULL && sbx_json_bool(x->json, "memory") != has_memory)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED, "on %s a snapshot holds %s",
		    sbx_json_str(x->record, "provider"), has_memory ? "memory too" : "only files");
	if (run_fc_snap(x, (char *[]){ "fc-snap", "save", "-s", x->id, name, NULL }) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_CREATED, describe(name));
}

static bool
is_wanted(const struct exchange *x, const char *name)
{
	const char *parent = sbx_json_str(x->query, "sandboxID"), *wanted = sbx_json_str(x->query, "name");
	const char *cursor = sbx_json_str(x->query, "nextToken");
	char bare[SBX_NAME_SIZE];
	struct sbx_error e;

	if ((cursor != NULL && strcmp(name, cursor) <= 0) ||
	    (wanted != NULL && (template_name(wanted, bare, &e) == -1 || strcmp(bare, name) != 0)))
		return false;

	SBX_AUTOPUT json_object *snapshot = sbx_snapshot_describe(name, &e);
	return snapshot != NULL && (parent == NULL || sbx_json_is(snapshot, "parent", parent));
}

int
list_snapshots(struct exchange *x)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	const char *last = NULL;
	bool more = false;
	int64_t limit;

	if (read_page(x, " sandboxID name limit nextToken ", &limit) == -1 ||
	    sbx_snapshot_names(&names, &x->e) == -1)
		return -1;

	json_object *page = sbx_json_array();
	for (size_t i = 0; i < names.len && !more; i++)
		if (is_wanted(x, names.items[i]) && !(more = (int64_t)sbx_json_length(page) == limit))
			sbx_json_append(page, describe(last = names.items[i]));
	reply_json(x, MHD_HTTP_OK, page);
	if (more)
		MHD_add_response_header(x->response, "X-Next-Token", last);
	return 0;
}

int
delete_snapshot(struct exchange *x)
{
	char name[SBX_NAME_SIZE];
	struct template t;

	if (template_find(x, x->argument.data, &t) == -1 ||
	    template_name(x->argument.data, name, &x->e) == -1)
		return -1;
	if (t.kind != SNAPSHOT || sbx_env_get(&config.templates, name) != NULL)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED,
		    "%s is not a snapshot, and only snapshots can be deleted here", name);
	if (run_fc_snap(x, (char *[]){ "fc-snap", "remove", name, NULL }) == 0)
		return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
	x->e.code = x->e.code == SBX_DENIED ? SBX_EXISTS : x->e.code;
	return -1;
}
