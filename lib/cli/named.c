#include "cli/named.h"

#include <string.h>

#include "cli/cli.h"
#include "state/home.h"

json_object *
sbx_named_state(const char *name, const char *state)
{
	json_object *record = sbx_json_object();

	sbx_json_set_bytes(record, "name", name, strlen(name));
	sbx_json_set_str(record, "state", state);
	return record;
}

static int
run_each(const struct sbx_cli *cli, char *const names[], bool named, sbx_named_action *action, void *arg)
{
	struct sbx_table table = { .columns = cli->columns, .fields = cli->output };
	int status = SBX_EXIT_OK;
	struct sbx_error e;

	for (char *const *name = names; name != NULL && *name != NULL; name++) {
		SBX_AUTOPUT json_object *record = action(*name, arg, &e);

		if (record == NULL && !named && e.code == SBX_NOT_FOUND)
			continue;
		if (record == NULL) {
			sbx_record_fail(record = sbx_named_state(*name, NULL), &e);
			status = SBX_EXIT_FAILED;
		}
		if (sbx_table_add(&table, record, &e) == -1)
			return sbx_cli_fail_output(&e);
	}
	return sbx_table_end(&table, 0, &e) == 0 ? status : sbx_cli_fail_output(&e);
}

int
sbx_named_run_listed(const struct sbx_cli *cli, char *const names[], sbx_named_action *action, void *arg)
{
	return run_each(cli, names, false, action, arg);
}

int
sbx_named_run(const struct sbx_cli *cli, char *const names[], const char *directory, sbx_named_action *action,
    void *arg)
{
	SBX_AUTOLIST struct sbx_list all = { 0 };
	struct sbx_error e;

	if (names[0] != NULL)
		return run_each(cli, names, true, action, arg);
	if (sbx_home_names(directory, &all, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	return sbx_named_run_listed(cli, all.items, action, arg);
}
