/*
 * For sbx-prewarm: a new virtual machine with another's disk. A guest's kernel and agent leave copies of all
 * that has passed through them in memory that is free, so only a fresh boot is sure to hold no secret.
 */
#include "boot/launch.h"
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
	struct sbx_boot_syntax syntax = { help, .only = " ttl owner " };
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;
	struct sbx_error e;

	sbx_boot_parse_as(&syntax, &boot, &cli, argc - 1, argv + 1);

	SBX_AUTOPUT json_object *machine = sbx_record_new(syntax.operand);
	if (flush_disk(machine, &e) == -1 || sbx_save_files(machine, &boot.snapshot, &e) == -1)
		return sbx_boot_fail(&cli, &e);
	return sbx_launch_own(&boot, &cli, argv);
}
