#include "everyday.h"

#include <string.h>

#include "base/embed.h"
#include "base/io.h"
#include "base/program.h"
#include "client/exec.h"

SBX_EMBED(programs_script, "bin/sbx-doctor/programs.sh");

enum { PATIENCE_MS = 120000 };

/* If id is BusyBox, that gives up its privilege at once. Its su reads options only if it had some. */
static const char make_setuid[] = "cp /usr/bin/id /tmp/busybox && chmod 4755 /tmp/busybox";
static const char run_setuid[] =
    "[ \"$(/tmp/busybox -u 2>&1)\" = 0 ] || /tmp/busybox su -Z 2>&1 | grep -q 'Usage: su'";

int
run_script(json_object *record, const char *user, const char *script, struct sbx_buf *printed,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();
	struct sbx_list argv = { (char *[]){ "sh", "-c", (char *)script, NULL }, 3 }, env = { 0 };
	struct sbx_sink sink = { { -1, -1 }, .capture = true, .whole = printed };
	struct sbx_command command;

	if (sbx_exec_start(record, &(struct sbx_exec){ &argv, &env, user, .timeout_ms = PATIENCE_MS },
		&command, e) == -1)
		return -1;

	SBX_AUTOCLOSE int conn = command.conn;
	if (sbx_exec_follow(&command, &sink, result, e) == -1)
		return -1;

	int status = (int)sbx_json_int(result, "exit_code", -1);
	return status == 0 ?
	    0 :
	    sbx_refuse(e, SBX_UNSUPPORTED, "a shell in the sandbox ended with status %d", status);
}

static bool
works_on_host(const char *program)
{
	static struct sbx_buf printed;
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	struct sbx_error ignored;

	if (printed.len == 0) {
		sbx_buf_puts(&printed, "\n");
		sbx_program_run("dash", (char *[]){ "/bin/sh", "-c", (char *)programs_script, NULL },
		    &printed, &ignored);
	}
	sbx_buf_printf(&line, "\n%s: ok\n", program);
	return strstr(printed.data, line.data) != NULL;
}

int
try_programs(json_object *record, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf printed = { 0 };

	if (run_script(record, NULL, programs_script, &printed, e) == -1)
		return -1;
	for (char *rest = printed.data, *verdict; (verdict = strsep(&rest, "\n")) != NULL;) {
		const char *program = strsep(&verdict, ":");

		if (verdict != NULL && strcmp(verdict, " ok") != 0 && works_on_host(program))
			return sbx_refuse(e, SBX_UNSUPPORTED,
			    "%.32s works on the host, but not inside:%.200s", program, verdict);
	}
	if (sbx_json_is(record, "accounts", "shared"))
		return 0;
	if (run_script(record, "root", make_setuid, NULL, e) == -1)
		return -1;
	if (run_script(record, NULL, run_setuid, NULL, e) == 0)
		return 0;
	return e->code == SBX_UNSUPPORTED ?
	    sbx_refuse(e, e->code, "setuid programs such as sudo gain no privilege") :
	    -1;
}
