#include "image/chore.h"

#include "base/io.h"

int
sbx_chore(const char *name, const char *first, const char *second, int input, int output, struct sbx_error *e)
{
	char *argv[] = { "sbx-image", SBX_CHORE_OPTION, (char *)name, (char *)first, (char *)second, NULL };
	SBX_AUTOBUF struct sbx_buf said = { 0 };
	SBX_AUTOCLOSE int errors = sbx_memory_file("", e);

	if (errors == -1)
		return -1;

	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .tool = argv[0],
				  .argv = argv,
				  .stdio = { input, output, errors },
				  .close_others = true },
	    e);
	if (pid == -1)
		return -1;

	int status = sbx_wait_status(pid), code = status - SBX_CHORE_FAILED;
	if (status == 0)
		return 0;
	sbx_buf_puts(&said, "");
	sbx_memory_file_read(errors, 1 << 20, &said, e);
	if (code >= 0 && code <= SBX_CANCELLED)
		return sbx_refuse(e, (enum sbx_code)code, "%s", said.data);
	return sbx_refuse(e, SBX_INTERNAL, "sbx-image ended with status %d: %s", status, said.data);
}
