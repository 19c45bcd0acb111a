/* sbx-boot-ns: sandboxes made of Linux namespaces. */
#include "boot/launch.h"
#include "provider/provider.h"

int
main(int argc, char *argv[])
{
	return sbx_launch_main(&sbx_provider_ns, argc, argv);
}
