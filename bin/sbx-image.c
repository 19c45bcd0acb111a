/* sbx-image: images, and the guest kernel that virtual machines boot. */
#include <string.h>

#include "image/builtin.h"
#include "record/cli.h"
#include "record/named.h"
#include "record/record.h"
#include "vm/kernel.h"

static const struct option long_options[] = {
	{ "modules", required_argument, NULL, 'M' },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-image kernel [--modules DIR] [VMLINUZ]\n"
    "       sbx-image remove NAME\n"
    "Make the guest kernel from a distribution's kernel, by default the newest in /boot,\n"
    "or remove what is stored of an image.\n\n"
    "      --modules DIR    its lib/modules/VERSION, if that is not in the usual place\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n";

static json_object *
remove_image(const char *name, struct sbx_error *e)
{
	return sbx_image_remove(name, e) == 0 ? sbx_named_state(name, "removed") : NULL;
}

int
main(int argc, char *argv[])
{
	struct sbx_cli cli = { help, ":o:", long_options, .reads_records = false };
	const char *modules = NULL;
	struct sbx_error e;

	while (sbx_cli_next(&cli, argc, argv) != -1)
		modules = optarg;

	bool remove = optind < argc && strcmp(argv[optind], "remove") == 0;
	if (!remove && (optind == argc || strcmp(argv[optind], "kernel") != 0))
		sbx_cli_reject(&cli, "name what to do: kernel or remove");
	if (remove ? argc - optind != 2 || modules != NULL : argc - optind > 2)
		sbx_cli_reject(&cli, remove ? "remove takes one NAME" : "kernel takes one file at most");
	sbx_cli_check(&cli);

	SBX_AUTOPUT json_object *record = remove ? remove_image(argv[optind + 1], &e) :
						   sbx_kernel_import(argv[optind + 1], modules, &e);
	if (record == NULL)
		sbx_record_fail(record = sbx_json_object(), &e);
	if (sbx_record_print(record, cli.output, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	return sbx_record_failed(record) ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}
