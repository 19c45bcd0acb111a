/* The verbs that start sandboxes. */
#include <string.h>

#include "boot/launch.h"
#include "client/save.h"
#include "record/cancel.h"
#include "record/reader.h"
#include "record/record.h"
#include "record/stage.h"
#include "snap.h"

static const char fork_help[] =
    "usage: sbx-fork [-s ID] [-n COUNT] [options]\n"
    "Start copies of each sandbox on stdin as it is now, and print their records.\n\n"
    "  -n, --count N        make N copies\n"
    "  -j, --jobs N         start N at once\n"
    "  -s, --sandbox ID     copy this sandbox and read no records\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n"
    "      --always         also copy sandboxes whose records have failed\n"
    "      --if-any         succeed even if no record arrives\n"
    "from sbx-boot: -e --env-file --name --label --ttl --owner\n";

int
restore(int argc, char *argv[])
{
	struct sbx_boot_syntax syntax = {
		help,
		.only =
		    " provider image count env min-isolation name label cpus memory pids disk ttl owner inherit-env fs-root "
	};
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;

	sbx_boot_parse_as(&syntax, &boot, &cli, argc - 1, argv + 1);
	boot.from = syntax.operand;
	return sbx_launch_own(&boot, &cli, argv);
}

/* The snapshot has no name, so it goes with the last clone, and need not outlast a crash. */
static int
fork_one(json_object *parent, const struct sbx_boot *options, const struct sbx_cli *cli, char *argv[])
{
	static bool warned;
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_error e;

	sbx_boot_copy(&boot, options);
	if (!sbx_record_failed(parent) || (cli->always && sbx_json_get(parent, "id") != NULL)) {
		if (sbx_cancel_check(&e) == 0 && sbx_save(parent, &boot.snapshot, &boot.policy, &e) == 0 &&
		    sbx_cancel_check(&e) == 0) {
			if (!sbx_snapshot_has_memory(boot.snapshot.meta) && !warned)
				sbx_warn("note: on %s only the files come along, and no processes",
				    sbx_json_str(boot.snapshot.meta, "provider"));
			warned |= !sbx_snapshot_has_memory(boot.snapshot.meta);
			return sbx_launch_own(&boot, cli, argv);
		}
		sbx_record_fail(parent, &e);
	}
	/* With -s the caller goes on with the parent, which a later "stop" must so not get. */
	if (cli->sandbox != NULL)
		sbx_json_unset(parent, "id");
	sbx_record_print(parent, cli->output, &e);
	return SBX_EXIT_FAILED;
}

int
fork_sandboxes(int argc, char *argv[])
{
	struct sbx_boot_syntax syntax = { fork_help, .only = " count env name label ttl owner ",
		.stage = true };
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	struct sbx_cli cli;
	struct sbx_error e;
	int status = -1;

	program_invocation_short_name = "sbx-fork";
	sbx_reader_init(&reader, STDIN_FILENO, "id");
	sbx_boot_parse_as(&syntax, &boot, &cli, argc - 1, argv + 1);
	sbx_cancel_catch(cli.sandbox == NULL);
	do {
		SBX_AUTOPUT json_object *parent = cli.sandbox != NULL ? sbx_record_new(cli.sandbox) : NULL;
		int got = parent != NULL ? 1 : sbx_reader_next(&reader, &parent, &e);

		if (got == 0)
			break;
		if (got == -1)
			sbx_record_fail(parent = sbx_json_object(), &e);
		status = fork_one(parent, &boot, &cli, argv) != SBX_EXIT_OK || status == SBX_EXIT_FAILED;
	} while (cli.sandbox == NULL);
	return status != -1 ? status : sbx_stage_starved(&cli);
}
