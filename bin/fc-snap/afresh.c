/*
 * For sbx-prewarm: a new virtual machine with another's disk. A guest's kernel and agent leave copies of all
 * that has passed through them in memory that is free, so only a fresh boot is sure to hold no secret.
 */
#include "cli/start.h"
#include "client/decoder.h"
#include "client/exec.h"
#include "client/save.h"
#include "record/record.h"
#include "snap.h"

enum { SYNC_MS = 600000 };

static int
flush_disk(json_object *machine, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 }, env = { 0 };
	struct sbx_command command;

	sbx_list_add(&argv, "/bin/sync");
	if (sbx_exec_start(machine, &(struct sbx_exec){ &argv, &env, .timeout_ms = SYNC_MS }, &command, e) ==
	    -1)
		return -1;

	SBX_AUTOCLOSE int conn = command.conn;
	sbx_exec_feed(&command, NULL, 0);
	if (sbx_exec_follow(&command, &(struct sbx_sink){ { -1, -1 }, .capture = true }, machine, e) == -1)
		return -1;
	return sbx_record_failed(machine) ? sbx_refuse(e, SBX_INTERNAL, "/bin/sync failed in the sandbox") :
					    0;
}

int
boot_afresh(int argc, char *argv[])
{
	SBX_AUTO(sbx_spec_options_free) struct sbx_spec_options o = { .with = SBX_AT_FORK };
	SBX_AUTOSNAPSHOT struct sbx_snapshot snapshot = SBX_NO_SNAPSHOT;
	struct sbx_cli cli;
	struct sbx_error e;
	SBX_AUTOPUT json_object *machine = sbx_record_new(parse_start(&o, &cli, argc, argv));

	sbx_distrust_agents();
	if (flush_disk(machine, &e) == -1 || sbx_save_files(machine, &snapshot, &e) == -1)
		return sbx_start_fail(&cli, &e);
	sbx_json_set_str(o.spec, "draft", snapshot.id);
	return sbx_start(o.spec, &cli);
}
