#include "client/tool.h"

#include "base/io.h"
#include "base/program.h"

int
sbx_tool_output(char *const argv[], struct sbx_buf *out, struct sbx_error *e)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "run %s", argv[0]);

	/* Its errors are in its records, so its stderr is dropped. */
	struct sbx_spawn plan = {
		.tool = argv[0], .argv = argv, .stdio = { SBX_DEV_NULL, ends[1], SBX_DEV_NULL }
	};
	pid_t pid = sbx_spawn(&plan, e);
	close(ends[1]);

	int heard = pid != -1 ? sbx_read_fd(ends[0], argv[0], 64 << 20, out, e) : -1;
	close(ends[0]);

	int status = pid != -1 ? sbx_wait_status(pid) : 0;
	if (status != 0 && heard == 0 && out->len == 0)
		return sbx_refuse(e, SBX_INTERNAL, "%s failed with status %d", argv[0], status);
	return heard;
}

json_object *
sbx_tool_run(char *const argv[], struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (sbx_tool_output(argv, &line, e) == -1)
		return NULL;
	return line.len > 0 ? sbx_json_parse(line.data, line.len, e) : sbx_json_object();
}
