#include "sbx-image/commit.h"

#include "base/io.h"
#include "client/connect.h"
#include "client/save.h"
#include "sbx-image/difference.h"
#include "sbx-image/import.h"
#include "sbx-image/inherit.h"
#include "sbx-image/machine.h"
#include "sbx-image/unedit.h"
#include "spec/env.h"
#include "wire/message.h"

/* An image without a configuration runs as "user", so one that needs a configuration names that account. */
static int
take_settings(struct sbx_maker *m, json_object *settings, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list env = { 0 }, own = { 0 };
	json_object *given = sbx_json_get(settings, "config");
	const char *workdir = sbx_json_str(settings, "fs_root");

	if (sbx_json_words(given, "env", &env, e) == -1 || sbx_json_words(settings, "env", &own, e) == -1)
		return -1;
	if (given == NULL && workdir == NULL && own.len == 0)
		return 0;

	json_object *config = sbx_json_object(), *words = sbx_json_array();
	sbx_json_set_str(config, "user", "user");
	sbx_json_merge(config, given);
	if (workdir != NULL)
		sbx_json_set_str(config, "workdir", workdir);
	for (size_t i = 0; i < own.len; i++)
		sbx_env_put(&env, own.items[i]);
	for (size_t i = 0; i < env.len; i++)
		sbx_json_add_word(words, env.items[i]);
	sbx_json_set(config, "env", words);
	sbx_json_set(m->record, "config", config);
	return 0;
}

static int
unpack_container(struct sbx_rootfs *r, void *archive, struct sbx_error *e)
{
	return sbx_difference_apply(r, archive, e) == 0 ? sbx_unedit(r, NULL, e) : -1;
}

static int
take_container(struct sbx_maker *m, const struct sbx_snapshot *s, struct sbx_error *e)
{
	SBX_AUTOCLOSE int archive = sbx_packed_scratch(e);
	struct sbx_stack stack;

	if (archive == -1 || sbx_snapshot_stack(s, &stack, e) == -1 ||
	    sbx_packed_write(&stack, stack.count, sbx_packed_is_builtin(s->meta), archive, e) == -1)
		return -1;

	size_t images = sbx_stack_images(&stack);
	if (sbx_maker_take_layers(m, images > 0 ? stack.versions[images - 1] : NULL, e) == -1)
		return -1;
	return sbx_maker_add(m, unpack_container, &archive, e);
}

/* The agent makes these two directories for "user" if the image lacks them. */
static int
guess_owners(const struct sbx_maker *m, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list users = { 0 };
	json_object *config = sbx_json_get(m->record, "config");
	const char *workdir = sbx_json_str(config, "workdir");

	sbx_list_add(&users, "/home/user");
	if (config == NULL || sbx_json_is(config, "user", "user"))
		sbx_list_add(&users, workdir != NULL ? workdir : "/workspace");
	return sbx_owners_inherit(&m->stack, &users, e);
}

static int
take_saved(struct sbx_maker *m, json_object *sandbox, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

	if (sbx_save(sandbox, &s, NULL, e) == -1)
		return -1;

	json_object *settings = sbx_json_get(s.meta, "settings");
	if (sbx_json_is(settings, "image", "host"))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the host image has no files of its own to make an image of");
	if (take_settings(m, settings, e) == -1)
		return -1;
	if (!sbx_snapshot_is_tree(s.meta))
		return take_container(m, &s, e);
	if (sbx_snapshot_stack(&s, &m->stack, e) == -1 || sbx_maker_add(m, sbx_unedit, NULL, e) == -1)
		return -1;
	return m->stack.ids.several ? 0 : guess_owners(m, e);
}

/* A machine is not saved, since the host does not read a guest's disk. */
static int
take_machine(struct sbx_maker *m, json_object *sandbox, int dir, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("settings");
	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(sandbox, request, true, e);

	if (reply == NULL || take_settings(m, sbx_json_get(reply, "settings"), e) == -1)
		return -1;
	return sbx_machine_take_files(m, sandbox, dir, e);
}

int
sbx_commit_take(struct sbx_maker *m, json_object *sandbox, struct sbx_error *e)
{
	char id[SBX_NAME_SIZE];

	/* Where there is no such sandbox, the save says what has become of it. */
	SBX_AUTOCLOSE int dir = sbx_sandbox_identify(sandbox, id, e) == 0 ? sbx_sandbox_open(id, e) : -1;
	SBX_AUTOPUT json_object *stored = dir != -1 ? sbx_sandbox_load(dir, id, e) : NULL;

	return sbx_json_get(stored, "machine") != NULL ? take_machine(m, sandbox, dir, e) :
							 take_saved(m, sandbox, e);
}

int
sbx_image_commit(json_object *sandbox, const char *name, struct sbx_error *e)
{
	SBX_AUTOMAKER struct sbx_maker m = sbx_maker_new(SBX_IMPORT_MAX_BYTES);

	sbx_json_set_str(m.record, "kind", "commit");
	if (sbx_image_import_check(name, e) == -1 || sbx_commit_take(&m, sandbox, e) == -1 ||
	    sbx_maker_count(&m, e) == -1)
		return -1;
	return sbx_maker_publish(&m, name, e);
}
