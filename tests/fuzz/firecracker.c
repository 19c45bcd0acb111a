/* Firecracker's API, which only static functions read. */
#include "sbx-boot/provider/firecracker.c"

#include "fuzz.h"

void
talk_to_firecracker(struct bytes in)
{
	struct sbx_vm vm = { 0 };

	api = as_stream(in);
	if (OK(check_version(&vm, &e)))
		REQUIRE(sbx_after(vm.vmm, "Firecracker ") != NULL);
}
