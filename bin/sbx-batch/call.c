#include "sbx-batch/call.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/program.h"
#include "cli/cli.h"
#include "json/check.h"

void
sbx_outcome_free(struct sbx_outcome *o)
{
	sbx_buf_free(&o->out);
	sbx_buf_free(&o->err);
}

/* Unlike a pipe, it needs no reader meanwhile, and no wait for what the program leaves running. */
static int
scratch_file(const char *text, size_t len, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = memfd_create("sbx-batch", MFD_CLOEXEC);

	if (fd == -1 || sbx_write_all(fd, text, len) == -1 || lseek(fd, 0, SEEK_SET) == -1)
		return sbx_fail(e, errno, "make a file in memory");
	return sbx_take_fd(&fd);
}

static int
read_back(int fd, const char *name, struct sbx_buf *text, struct sbx_error *e)
{
	sbx_buf_resize(text, 0);
	if (lseek(fd, 0, SEEK_SET) == -1)
		return sbx_fail(e, errno, "read from %s", name);
	if (sbx_read_fd(fd, name, SBX_JSON_MAX_BYTES + 1, text, e) == -1)
		return -1;
	while (text->len > 0 && text->data[text->len - 1] == '\n')
		sbx_buf_resize(text, text->len - 1);
	return 0;
}

static int
spawn(const char *path, char *const argv[], const int fds[3], struct sbx_error *e)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	for (int i = 0; i < 3; i++)
		posix_spawn_file_actions_adddup2(&actions, fds[i], i);

	int why = posix_spawn(&pid, path, &actions, &attributes, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (why != 0)
		return sbx_fail(e, why, "run %s", path);

	int status = sbx_wait(pid);
	if (status == -1)
		return sbx_fail(e, errno, "wait for %s", path);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int
sbx_call_program(const char *path, char *const argv[], int in, int out, struct sbx_outcome *o,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int empty = scratch_file("", 0, e);
	SBX_AUTOCLOSE int printed = scratch_file("", 0, e);
	SBX_AUTOCLOSE int said = scratch_file("", 0, e);
	const int fds[] = { in != -1 ? in : empty, out != -1 ? out : printed, said };

	if (empty == -1 || printed == -1 || said == -1 || (o->status = spawn(path, argv, fds, e)) == -1 ||
	    read_back(printed, argv[0], &o->out, e) == -1 || read_back(said, argv[0], &o->err, e) == -1)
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

	if (sbx_find_sibling(argv[0], path, e) == -1)
		return -1;
	if (sbx_call_program(path, argv, in, out, o, e) == 0)
		return 0;
	if (o->status == SBX_EXIT_USAGE) {
		/* The user has not called that tool, so its name and its help would mislead. */
		const char *colon = strstr(e->msg, ": "), *advice = strstr(e->msg, " (see ");

		if (colon != NULL && advice > colon)
			sbx_error_set(e, SBX_INVALID, "%.*s", (int)(advice - colon - 2), colon + 2);
		e->code = SBX_INVALID;
	}
	return -1;
}

int
sbx_call_for_record(char *const argv[], int in, json_object **output, struct sbx_error *e)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };
	struct sbx_error unreadable;
	int result = sbx_call_tool(argv, in, -1, &o, e);

	if (o.out.len == 0)
		return result;
	sbx_json_putp(output);
	if ((*output = sbx_json_parse(o.out.data, o.out.len, &unreadable)) != NULL)
		return sbx_json_error(*output, e);
	return result == -1 ? -1 : sbx_refuse(e, SBX_CORRUPT, "%s printed no record", argv[0]);
}

int
sbx_call_stage(char *const argv[], json_object *input, json_object **output, struct sbx_error *e)
{
	SBX_AUTOCLOSE int in = -1;
	size_t len = 0;
	const char *text = input != NULL ? sbx_json_text(input, &len) : NULL;

	if (text != NULL && (in = scratch_file(text, len, e)) == -1)
		return -1;
	return sbx_call_for_record(argv, in, output, e);
}
