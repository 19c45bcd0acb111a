/* sbx-boot: choose a provider and become it. Those that come with sbx are linked in, to save an exec. */
#include "boot/launch.h"
#include "provider/provider.h"

int
main(int argc, char *argv[])
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	const struct sbx_provider *own;
	struct sbx_cli cli;
	struct sbx_error e;
	char path[PATH_MAX];

	sbx_boot_parse(&boot, &cli, argc, argv);
	if (sbx_provider_choose(&boot, &own, path, &e) == -1)
		return sbx_boot_fail(&cli, &e);
	if (own != NULL)
		return sbx_launch(own, &boot, &cli, argv);
	argv[0] = path;
	execv(path, argv);
	sbx_error_sys(&e, errno, "run %s", path);
	return sbx_boot_fail(&cli, &e);
}
