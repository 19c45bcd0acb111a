/* sbx-boot: choose a provider and become it. */
#include "base/scope.h"
#include "provider/provider.h"

int
main(int argc, char *argv[])
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;
	struct sbx_error e;
	char path[PATH_MAX];

	sbx_boot_parse(&boot, &cli, argc, argv);
	if (sbx_provider_choose(&boot, path, &e) == 0) {
		argv[0] = path;
		execv(path, argv);
		sbx_error_sys(&e, errno, "run %s", path);
	}
	return sbx_boot_fail(&cli, &e);
}
