#include "client/tool.h"

#include "base/io.h"
#include "base/program.h"

json_object *
sbx_tool_run(char *const argv[], struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	struct sbx_child child;
	struct sbx_error exited = { 0 };

	if (sbx_tool_start(&child, argv, e) == -1)
		return NULL;

	int heard = sbx_read_fd(child.output, argv[0], 1 << 20, &line, e);
	bool succeeded = sbx_program_finish(&child, &exited) == 0;
	if (heard == -1)
		return NULL;
	if (line.len > 0)
		return sbx_json_parse(line.data, line.len, e);
	*e = exited;
	return succeeded ? sbx_json_object() : NULL;
}
