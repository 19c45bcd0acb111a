/* What a VMM or a Docker engine says, a guest's console, and kernels to import. */
#include "sbx-boot/keeper/console.c"

#include "fuzz.h"
#include "kernel/kernel.h"
#include "sbx-boot/provider/engine.h"
#include "sbx-boot/provider/qemu_stream.h"

enum { MEMORY = 8 * 4096, MAX_STATE = 6000 };

static void
split_stream(struct bytes in)
{
	struct bytes none = { "", 0 };
	struct sbx_qemu_parts parts = { as_file(none), as_file(none), MEMORY, MAX_STATE };

	OK(sbx_qemu_split(as_pieces(in), &parts, &e));
	REQUIRE(lseek(parts.memory, 0, SEEK_END) <= MEMORY && lseek(parts.state, 0, SEEK_END) <= MAX_STATE);
}

static int
engine_with_script(void)
{
	return as_stream(script);
}

static void
ask_engine(struct bytes in)
{
	script = in;
	on_connect = engine_with_script;

	SBX_AUTOPUT json_object *answer =
	    sbx_engine_ask(&(struct sbx_engine_request){ "unix:///engine", "GET", "/version" }, &e);
	GOT(answer);
}

static void
explain_console(struct bytes in)
{
	console.fd = as_stream(in);
	console.log = -1;
	keep_tail(NULL);
	sbx_error_set(&e, SBX_DISCONNECTED, "it ended");
	sbx_console_explain(&e);
	succeeded(false);
	sbx_buf_free(&console.tail);
}

static void
import_kernel(struct bytes in)
{
	write_file("vmlinuz", in);

	SBX_AUTOPUT json_object *record = sbx_kernel_import("vmlinuz", NULL, &e);
	if (GOT(record))
		check_printable(record);
}

TARGET("machine", NULL, { 's', split_stream }, { 'q', talk_to_qemu }, { 'f', talk_to_firecracker },
    { 'd', ask_engine }, { 'c', explain_console }, { 'k', import_kernel })
