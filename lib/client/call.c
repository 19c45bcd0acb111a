#include "client/call.h"

#include <string.h>

#include "base/io.h"
#include "base/program.h"

void
sbx_outcome_free(struct sbx_outcome *o)
{
	sbx_buf_free(&o->out);
	sbx_buf_free(&o->err);
}

static int
read_back(int fd, struct sbx_buf *text, struct sbx_error *e)
{
	sbx_buf_resize(text, 0);
	if (sbx_memory_file_read(fd, 64 << 20, text, e) == -1)
		return -1;
	while (text->len > 0 && text->data[text->len - 1] == '\n')
		sbx_buf_resize(text, text->len - 1);
	return 0;
}

int
sbx_call_program(const char *path, char *const argv[], int in, int out, struct sbx_outcome *o,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int printed = sbx_memory_file("", e);
	SBX_AUTOCLOSE int said = sbx_memory_file("", e);
	struct sbx_spawn plan = {
		.path = path, .argv = argv, .stdio = { in, out != -1 ? out : printed, said }
	};
	pid_t pid = printed != -1 && said != -1 ? sbx_spawn(&plan, e) : -1;

	if (pid == -1)
		return -1;
	o->status = sbx_wait_status(pid);
	if (read_back(printed, &o->out, e) == -1 || read_back(said, &o->err, e) == -1)
		return -1;
	if (o->status == 0)
		return 0;
	if (o->err.len == 0)
		return sbx_refuse(e, SBX_INTERNAL, "%s ended with status %d", argv[0], o->status);
	for (char *newline; (newline = strchr(o->err.data, '\n')) != NULL;)
		*newline = ' ';
	return sbx_refuse(e, SBX_INTERNAL, "%s", o->err.data);
}

int
sbx_call_tool(char *const argv[], int in, int out, struct sbx_outcome *o, struct sbx_error *e)
{
	char path[PATH_MAX];

	if (argv[0][0] != '/' && sbx_find_sibling(argv[0], path, e) == -1)
		return -1;
	if (sbx_call_program(argv[0][0] != '/' ? path : argv[0], argv, in, out, o, e) == 0)
		return 0;
	if (o->status == 2) {
		/* A usage error. The user has not called that tool, so its name and its help would mislead.
		 */
		const char *colon = strstr(e->msg, ": "), *advice = strstr(e->msg, " (see ");

		if (colon != NULL && advice > colon)
			sbx_error_set(e, SBX_INVALID, "%.*s", (int)(advice - colon - 2), colon + 2);
		e->code = SBX_INVALID;
	}
	return -1;
}

int
sbx_call_take_record(const char *tool, int result, const struct sbx_buf *printed, json_object **output,
    struct sbx_error *e)
{
	struct sbx_error unreadable;

	if (printed->len == 0)
		return result;
	sbx_json_putp(output);
	if ((*output = sbx_json_parse(printed->data, printed->len, &unreadable)) != NULL)
		return sbx_json_error(*output, e);
	return result == -1 ? -1 : sbx_refuse(e, SBX_CORRUPT, "%s printed no record", tool);
}

int
sbx_call_for_record(char *const argv[], int in, json_object **output, struct sbx_error *e)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };
	int result = sbx_call_tool(argv, in, -1, &o, e);

	return sbx_call_take_record(argv[0], result, &o.out, output, e);
}

json_object *
sbx_call_with(char *const argv[], json_object *input, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_json_object();
	SBX_AUTOCLOSE int in = sbx_memory_file(input != NULL ? sbx_json_text(input, NULL) : "", e);

	return in != -1 && sbx_call_for_record(argv, in, &record, e) == 0 ? json_object_get(record) : NULL;
}
