/* sbx-volume: directories that outlive sandboxes. */
#include <string.h>

#include "base/units.h"
#include "cli/cli.h"
#include "cli/named.h"
#include "volume/volume.h"

static const char help[] =
    "usage: sbx-volume create NAME [--size SIZE]\n"
    "       sbx-volume list [NAME...]\n"
    "       sbx-volume remove NAME...\n"
    "Keep directories that outlive sandboxes. 'sbx-run --volume NAME:DEST' attaches one.\n\n"
    "      --size SIZE          the most that it can hold (default 2G)\n"
    "  -o, --output FIELDS      print one field as plain bytes, or several as CSV\n";

static const struct sbx_column columns[] = {
	{ "NAME", "name", false },
	{ "SIZE", "size", true },
	{ "USED", "used", true },
	{ "FORM", "form", false },
	{ "CREATED", "created", false },
	{ "USERS", "users", false },
	{ NULL, NULL, false },
};

struct request {
	int64_t size;
	bool shows_used;
};

static json_object *
create(const char *name, void *arg, struct sbx_error *e)
{
	const struct request *r = arg;

	return sbx_volume_create(name, r->size, e) == 0 ? sbx_volume_describe(name, r->shows_used, e) : NULL;
}

static json_object *
describe(const char *name, void *arg, struct sbx_error *e)
{
	return sbx_volume_describe(name, ((const struct request *)arg)->shows_used, e);
}

static json_object *
remove_one(const char *name, void *unused, struct sbx_error *e)
{
	return sbx_volume_remove(name, e) == 0 ? sbx_named_state(name, "removed") : NULL;
}

static sbx_named_action *
find_action(const char *verb)
{
	if (strcmp(verb, "create") == 0)
		return create;
	if (strcmp(verb, "list") == 0)
		return describe;
	return strcmp(verb, "remove") == 0 ? remove_one : NULL;
}

int
main(int argc, char *argv[])
{
	static const struct option options[] = { { "size", required_argument, NULL, 'S' }, SBX_OPTIONS_END };
	struct sbx_cli cli = { .help = help, .short_options = ":o:", .long_options = options };
	int64_t size = SBX_USUAL_VOLUME_SIZE;
	struct sbx_error e;

	while (sbx_cli_next(&cli, argc, argv) != -1)
		sbx_cli_value(&cli,
		    sbx_parse_size(optarg, &size, &e) == 0 ? sbx_volume_check_size(size, &e) : -1, &e);

	const char *verb = optind < argc ? argv[optind++] : "";
	sbx_named_action *action = find_action(verb);
	if (action == NULL)
		sbx_cli_reject(&cli, "start with one of create, list and remove");
	else if (action != describe && optind == argc)
		sbx_cli_reject(&cli, "a NAME is missing");
	else if (action == create && optind + 1 < argc)
		sbx_cli_reject(&cli, "unexpected argument \"%s\"", argv[optind + 1]);
	sbx_cli_only(&cli, verb, "S", action == create ? "S" : "");
	sbx_cli_check(&cli);
	cli.columns = action == describe ? columns : NULL;
	return sbx_named_run(&cli, argv + optind, "volumes", action,
	    &(struct request){ size, cli.output == NULL || strstr(cli.output, "used") != NULL });
}
