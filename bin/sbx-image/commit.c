#include "sbx-image/commit.h"

#include "client/save.h"
#include "sbx-image/import.h"
#include "spec/env.h"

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

int
sbx_commit_take(struct sbx_maker *m, json_object *sandbox, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

	if (sbx_save(sandbox, &s, NULL, e) == -1)
		return -1;

	json_object *settings = sbx_json_get(s.meta, "settings");
	if (sbx_json_is(settings, "image", "host"))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the host image has no files of its own to make an image of");
	if (!sbx_snapshot_is_tree(s.meta))
		return sbx_refuse(e, SBX_UNSUPPORTED, "only a sandbox on ns or gVisor can be committed");
	if (take_settings(m, settings, e) == -1 || sbx_snapshot_stack(&s, &m->stack, e) == -1)
		return -1;
	return sbx_maker_add(m, NULL, NULL, e);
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
