/* sbx-boot-docker: sandboxes in containers of a Docker engine. */
#include "boot/launch.h"
#include "provider/provider.h"

int
main(int argc, char *argv[])
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;
	struct sbx_cli cli;

	sbx_boot_parse(&boot, &cli, argc, argv);
	return sbx_launch(&sbx_provider_docker, &boot, &cli, argv);
}
