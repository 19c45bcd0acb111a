/* QEMU's monitor, which only static functions read. */
#include "sbx-boot/provider/qemu.c"

#include "fuzz.h"

void
talk_to_qemu(struct bytes in)
{
	monitor = as_stream(in);
	for (int i = 0; i < 3; i++) {
		SBX_AUTOPUT json_object *answer = query("query-status", "{}", -1, &e);

		GOT(answer);
	}
}
