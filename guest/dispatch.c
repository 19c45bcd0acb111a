/* Which operations there are, who may ask for them, and in which process they run. */
#include <string.h>
#include <sys/wait.h>

#include "agent.h"
#include "base/io.h"
#include "wire/message.h"

enum { MAX_HELPERS = 1024 };

enum {
	KEEPER = 1, /* only the keeper may ask */
	HELPER = 2, /* runs in a process of its own, which may block or give up privilege */
	JOB = 4,    /* is in the table of jobs */
	PROXY = 8,  /* only the proxy may ask, and it may ask for nothing else */
};

static const struct {
	const char *name;
	operation *run;
	int flags;
} operations[] = {
	{ "claim", op_claim, KEEPER },
	{ "environment", op_environment, KEEPER },
	{ "clock", op_clock, KEEPER },
	{ "freeze", op_freeze, KEEPER },
	{ "suspend", op_suspend, KEEPER | HELPER },
	{ "continue", op_suspend, KEEPER | HELPER },
	{ "listen", op_listen, KEEPER },
	{ "unlisten", op_unlisten, KEEPER },
	{ "fetch", op_fetch, PROXY },
	{ "port", op_port, HELPER },
	{ "stats", op_stats, HELPER },
	{ "exec", op_exec, HELPER | JOB },
	{ "list", op_list, HELPER },
	{ "attach", op_forward, 0 },
	{ "signal", op_forward, 0 },
	{ "resize", op_forward, 0 },
	{ "input", op_forward, 0 },
	{ "fs", op_files, HELPER },
	{ "watcher", op_files, HELPER | JOB },
	{ "events", op_forward, 0 },
};

/* Orphans can be the agent's children too. A keeper's helper may find no place here. */
static pid_t helpers[MAX_HELPERS];
static size_t helper_count;

void
reap_helpers(void)
{
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
		for (size_t i = 0; i < helper_count; i++)
			if (helpers[i] == pid)
				helpers[i] = helpers[--helper_count];
}

static _Noreturn void
become_helper(operation *run, struct call *call)
{
	int keep[5 + SBX_MAX_HIERARCHIES] = { call->conn, call->control, agent.cgroup, agent.oom,
		agent.init };
	struct sbx_error e;

	memcpy(keep + 5, agent.tasks, sizeof(agent.tasks));
	sbx_close_others(keep, 5 + agent.task_files);
	fcntl(call->conn, F_SETFL, 0);
	if (run(call, &e) == -1)
		sbx_reply_error(call->conn, &e);
	_exit(0);
}

static int
fork_helper(operation *run, int flags, struct call *call, struct sbx_error *e)
{
	SBX_AUTOCLOSE int control = -1;

	if (helper_count == MAX_HELPERS && !(flags & KEEPER))
		return sbx_refuse(e, SBX_LIMIT, "the sandbox is serving %d requests already", MAX_HELPERS);
	jobs_update();
	if ((flags & JOB) && (control = jobs_add(e)) == -1)
		return -1;
	call->control = control;

	pid_t pid = fork();
	if (pid == -1)
		return fork_failed(e);
	if (pid == 0)
		become_helper(run, call);
	if (helper_count < MAX_HELPERS)
		helpers[helper_count++] = pid;
	return 0;
}

static int
route(char role, struct call *call, struct sbx_error *e)
{
	for (size_t i = 0; i < SBX_COUNT(operations); i++) {
		int flags = operations[i].flags;

		if (!sbx_json_is(call->request, "op", operations[i].name))
			continue;
		if ((role == SBX_ROLE_PROXY) != ((flags & PROXY) != 0))
			return sbx_refuse(e, SBX_DENIED, "fetch is for the proxy, and nothing else is");
		if (role != SBX_ROLE_KEEPER && ((flags & KEEPER) || agent.fs_root == NULL))
			return sbx_refuse(e, SBX_DENIED, "only the keeper may ask for that");
		return flags & HELPER ? fork_helper(operations[i].run, flags, call, e) :
					operations[i].run(call, e);
	}
	return sbx_refuse(e, SBX_UNSUPPORTED, "the agent has no operation \"%.32s\"",
	    sbx_json_str(call->request, "op"));
}

void
dispatch(int conn, const struct sbx_buf *line)
{
	static int64_t calls;
	struct sbx_error e;
	SBX_AUTOPUT json_object *request = sbx_request_parse(line->data + 1, line->len - 1, &e);
	struct call call = { conn, request, ++calls, -1, network_is_on() };

	if (request == NULL || route(line->data[0], &call, &e) == -1)
		sbx_reply_error(conn, &e);
}
