#include "client/tool.h"

#include "base/io.h"
#include "base/program.h"

int
sbx_tool_output(char *const argv[], struct sbx_buf *out, struct sbx_error *e)
{
	struct sbx_child child;
	struct sbx_error exited = { 0 };

	if (sbx_tool_start(&child, argv, e) == -1)
		return -1;

	int heard = sbx_read_fd(child.output, argv[0], 64 << 20, out, e);
	if (sbx_program_finish(&child, &exited) == 0 || heard == -1 || out->len > 0)
		return heard;
	*e = exited;
	return -1;
}

json_object *
sbx_tool_run(char *const argv[], struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (sbx_tool_output(argv, &line, e) == -1)
		return NULL;
	return line.len > 0 ? sbx_json_parse(line.data, line.len, e) : sbx_json_object();
}
