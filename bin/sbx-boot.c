/* sbx-boot: choose a provider and become it. Those that come with sbx are linked in, to save an exec. */
#include <string.h>

#include "boot/launch.h"
#include "boot/settings.h"
#include "provider/provider.h"

static int
choose(int argc, char *argv[])
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	const struct sbx_provider *own;
	struct sbx_cli cli;
	struct sbx_error e;
	char path[PATH_MAX];

	sbx_boot_parse(&boot, &cli, argc, argv);
	if (boot.from != NULL)
		return sbx_launch_own(&boot, &cli, argv);
	if (sbx_boot_resolve(&boot, &e) == -1 || sbx_provider_choose(&boot, &own, path, &e) == -1)
		return sbx_boot_fail(&cli, &e);
	if (own != NULL)
		return sbx_launch(own, &boot, &cli, argv);
	if (boot.drained_pipe) {
		sbx_error_set(&e, SBX_UNSUPPORTED, "%s reads --env-file again, so give a regular file", path);
		return sbx_boot_fail(&cli, &e);
	}
	argv[0] = path;
	execv(path, argv);
	sbx_error_sys(&e, errno, "run %s", path);
	return sbx_boot_fail(&cli, &e);
}

int
main(int argc, char *argv[])
{
	struct sbx_error e;

	if (argc != 3 || strcmp(argv[1], "--wake") != 0)
		return choose(argc, argv);
	return sbx_wake(argv[2], argv, &e) == 0 ? SBX_EXIT_OK : sbx_boot_fail(&(struct sbx_cli){ 0 }, &e);
}
