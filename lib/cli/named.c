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

int
sbx_named_run(const struct sbx_cli *cli, char *const names[], const char *directory, sbx_named_action *action,
    void *arg)
{
	SBX_AUTOLIST struct sbx_list all = { 0 };
	struct sbx_table table = { .columns = cli->columns, .fields = cli->output };
	bool named = names[0] != NULL;
	int status = SBX_EXIT_OK;
	struct sbx_error e;

	if (!named && sbx_home_names(directory, &all, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	for (char *const *name = named ? names : all.items; name != NULL && *name != NULL; name++) {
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
