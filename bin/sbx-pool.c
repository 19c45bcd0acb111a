/* sbx-pool: sandboxes started ahead of time. */
#include <string.h>

#include "boot/options.h"
#include "pool/pool.h"
#include "record/named.h"

static const char help[] =
    "usage: sbx-pool fill NAME -n COUNT [--keep SNAPSHOT] [options of sbx-boot]\n"
    "       sbx-pool take NAME [-n COUNT] [--no-fallback] [--refill] [options]\n"
    "       sbx-pool status [NAME...]\n"
    "       sbx-pool drain NAME...\n"
    "Keep sandboxes ready, and hand each out once.\n\n"
    "      --keep SNAPSHOT  keep this one too from being removed while the pool exists\n"
    "      --no-fallback    fail if the pool is empty, rather than start a sandbox\n"
    "      --refill         afterwards, top the pool up in the background\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n"
    "take also has these of sbx-boot: -j --name --label --ttl --owner\n";

static const struct sbx_column columns[] = {
	{ "NAME", "name", false },
	{ "PROVIDER", "provider", false },
	{ "IMAGE", "image", false },
	{ "FROM", "from", false },
	{ "SIZE", "size", false },
	{ "READY", "ready", false },
	{ "HITS", "hits", false },
	{ "MISSES", "misses", false },
	{ "ERROR", "error.code", false },
	{ NULL, NULL, false },
};

static json_object *
status(const char *name, void *arg, struct sbx_error *e)
{
	return sbx_pool_status(name, e);
}

static json_object *
drain(const char *name, void *arg, struct sbx_error *e)
{
	return sbx_pool_drain(name, e) == 0 ? sbx_named_state(name, "drained") : NULL;
}

static int
fill(int argc, char *argv[])
{
	static const struct option own[] = { { "keep", required_argument, NULL, SBX_OPT_OWN_VALUE },
		{ NULL, 0, NULL, 0 } };
	struct sbx_boot_syntax syntax = {
		help, own,
		.only =
		    " provider image count env min-isolation label cpus memory pids disk ttl inherit-env fs-root from "
	};
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;
	struct sbx_error e;

	sbx_boot_parse_as(&syntax, &boot, &cli, argc - 1, argv + 1);
	if (!cli.seen['n'])
		sbx_cli_reject(&cli, "fill needs -n COUNT");
	sbx_cli_check(&cli);

	int result = sbx_pool_fill(syntax.operand, &boot, boot.own_value, &cli, argv, &e);
	if (result != SBX_EXIT_OK)
		return result == -1 ? sbx_boot_fail(&cli, &e) : result;
	return sbx_named_run(&cli, (char *[]){ (char *)syntax.operand, NULL }, NULL, status, NULL);
}

static int
take(int argc, char *argv[])
{
	static int no_fallback, refill;
	static const struct option own[] = { { "no-fallback", no_argument, &no_fallback, 1 },
		{ "refill", no_argument, &refill, 1 }, { NULL, 0, NULL, 0 } };
	struct sbx_boot_syntax syntax = { help, own, .only = " count name label ttl owner " };
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;

	sbx_boot_parse_as(&syntax, &boot, &cli, argc - 1, argv + 1);

	int result = sbx_pool_take(syntax.operand, &boot, !no_fallback, &cli, argv);
	if (refill)
		sbx_pool_refill(syntax.operand, argv);
	return result;
}

int
main(int argc, char *argv[])
{
	static const struct option long_options[] = { SBX_OPTIONS_END };
	struct sbx_cli cli = { help, ":o:", long_options, .reads_records = false };
	const char *verb = argc > 1 ? argv[1] : "";

	if (strcmp(verb, "take") == 0)
		return take(argc, argv);
	if (strcmp(verb, "fill") == 0)
		return fill(argc, argv);
	sbx_cli_next(&cli, argc, argv);
	verb = optind < argc ? argv[optind] : "";

	bool drains = strcmp(verb, "drain") == 0;
	if (!drains && strcmp(verb, "status") != 0)
		sbx_cli_reject(&cli, "start with one of fill, take, status and drain");
	if (drains && optind + 1 == argc)
		sbx_cli_reject(&cli, "a NAME is missing");
	sbx_cli_check(&cli);
	cli.columns = drains ? NULL : columns;
	return sbx_named_run(&cli, argv + optind + 1, "pools", drains ? drain : status, NULL);
}
