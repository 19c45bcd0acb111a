/* Which operations there are, who may ask for them, and in which process they run. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "agent.h"
#include "base/io.h"
#include "entrypoint.h"
#include "supervisor.h"
#include "trust.h"
#include "wire/message.h"

enum { MAX_HELPERS = 1024 };

enum {
	KEEPER = 1, /* only the keeper may ask */
	HELPER = 2, /* runs in a process of its own, which may block or give up privilege */
	JOB = 4,    /* is in the table of jobs */
	PROXY = 8,  /* only the proxy may ask, and it may ask for nothing else */
	STAYS = 16, /* its helper may serve the next such call: see idle_helper.c */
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
	{ "flush", op_flush, KEEPER | HELPER },
	{ "clear", op_clear, KEEPER | HELPER },
	{ "protect", op_protect, KEEPER | HELPER },
	{ "settle", op_settle, KEEPER },
	{ "hold", op_hold, KEEPER },
	{ "expire", op_expire, KEEPER | HELPER },
	{ "cull", op_cull, KEEPER },
	{ "verdicts", op_verdicts, KEEPER },
	{ "suspend", op_suspend, KEEPER | HELPER },
	{ "continue", op_suspend, KEEPER | HELPER },
	{ "listen", op_listen, KEEPER },
	{ "unlisten", op_unlisten, KEEPER },
	{ "trust", op_trust, KEEPER },
	{ "roots", op_roots, KEEPER },
	{ "fetch", op_fetch, PROXY },
	{ "return", op_port, PROXY | HELPER },
	{ "port", op_port, HELPER },
	{ "stats", op_stats, HELPER },
	{ "entrypoint", op_entrypoint, HELPER },
	{ "exec", op_exec, HELPER | JOB | STAYS },
	{ "list", op_list, HELPER },
	{ "attach", op_forward, 0 },
	{ "signal", op_forward, 0 },
	{ "resize", op_forward, 0 },
	{ "input", op_forward, 0 },
	{ "fs", op_files, HELPER },
	{ "changes", op_changes, HELPER },
	{ "volume", op_volume, HELPER },
	{ "watcher", op_files, HELPER | JOB },
	{ "events", op_forward, 0 },
};

/* Orphans can be the agent's children too. A keeper's helper may find no place here. */
static pid_t helpers[MAX_HELPERS];
static size_t helper_count;

/* Where the workload can see the helpers, it may stop them. */
void
reap_helpers(void)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
		for (size_t i = 0; i < helper_count; i++) {
			if (helpers[i] == pid && WIFSTOPPED(status))
				kill(pid, SIGCONT);
			else if (helpers[i] == pid)
				helpers[i] = helpers[--helper_count];
		}
	}
}

void
kill_helpers(void)
{
	for (size_t i = 0; i < helper_count; i++)
		kill(helpers[i], SIGKILL);
}

static void
close_others(int conn, int control, int next_calls)
{
	int keep[8 + SBX_MAX_HIERARCHIES] = { conn, control, next_calls, agent.cgroup, agent.oom, agent.init,
		agent.upper, supervisor_line() };

	memcpy(keep + 8, agent.tasks, sizeof(agent.tasks));
	sbx_close_others(keep, 8 + agent.task_files);
}

static _Noreturn void
become_helper(operation *run, struct call *call, int next_calls)
{
	struct sbx_error e;

	close_others(call->conn, call->control, next_calls);
	do {
		fcntl(call->conn, F_SETFL, 0);
		if (run(call, &e) == -1)
			sbx_reply_error(call->conn, &e);
		/* A request that was refused has not taken it. */
		spare_discard();
		if (!call->leaves_nothing)
			break;
		close_others(-1, -1, next_calls);
	} while (idle_helper_announce(next_calls) && idle_helper_await(next_calls, call));
	_exit(0);
}

static void
note_helper(pid_t pid, int next_calls)
{
	if (next_calls != -1)
		idle_helper_adopt(pid, next_calls);
	if (helper_count < MAX_HELPERS)
		helpers[helper_count++] = pid;
}

void
idle_helper_start(void)
{
	struct call call = { .conn = -1, .control = -1 };
	int pair[2];

	if (idle_helper_fits() || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1)
		return;

	SBX_AUTOCLOSE int ours = pair[0];
	SBX_AUTOCLOSE int theirs = pair[1];
	pid_t pid = write(theirs, "", 1) == 1 ? fork() : -1;
	if (pid > 0)
		note_helper(pid, sbx_take_fd(&ours));
	if (pid != 0)
		return;
	close_others(-1, -1, theirs);
	if (idle_helper_await(theirs, &call))
		become_helper(op_exec, &call, theirs);
	_exit(0);
}

static int
call_helper(operation *run, int flags, struct call *call, const struct sbx_buf *line, struct sbx_error *e)
{
	SBX_AUTOCLOSE int control = -1;
	int pair[2] = { -1, -1 };

	if (helper_count == MAX_HELPERS && !(flags & KEEPER))
		return sbx_refuse(e, SBX_LIMIT, "the sandbox is serving %d requests already", MAX_HELPERS);
	jobs_update();
	if ((flags & JOB) && (control = jobs_add(e)) == -1)
		return -1;
	call->control = control;
	if (line->len > IDLE_HELPER_MAX_REQUEST)
		flags &= ~STAYS;
	if ((flags & STAYS) && idle_helper_offer(call, line->data + 1, line->len - 1))
		return 0;
	/* Its process is not to be counted or listed. */
	idle_helper_discard_spare();
	if ((flags & STAYS) && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");

	SBX_AUTOCLOSE int ours = pair[0];
	SBX_AUTOCLOSE int theirs = pair[1];
	pid_t pid = fork();
	if (pid == -1)
		return fork_failed(e);
	if (pid == 0)
		become_helper(run, call, theirs);
	note_helper(pid, sbx_take_fd(&ours));
	return 0;
}

static int
route(const struct sbx_buf *line, struct call *call, struct sbx_error *e)
{
	char role = line->data[0];

	for (size_t i = 0; i < SBX_COUNT(operations); i++) {
		int flags = operations[i].flags;

		if (!sbx_json_is(call->request, "op", operations[i].name))
			continue;
		if ((role == SBX_ROLE_PROXY) != ((flags & PROXY) != 0))
			return sbx_refuse(e, SBX_DENIED,
			    "fetch and return are for the proxy, and nothing else is");
		if (role != SBX_ROLE_KEEPER && ((flags & KEEPER) || agent.fs_root == NULL))
			return sbx_refuse(e, SBX_DENIED, "only the keeper may ask for that");
		if (operations[i].run == op_exec || sbx_json_str(call->request, "variables_after") != NULL)
			trust_refresh();
		return flags & HELPER ? call_helper(operations[i].run, flags, call, line, e) :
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
	struct call call = {
		.conn = conn, .request = request, .number = ++calls, .control = -1, .online = network_is_on()
	};

	/*
	 * The network can end without a word, as when it is turned off during a pause. The keeper may be
	 * about to bring it back.
	 */
	if (!call.online && line->data[0] != SBX_ROLE_KEEPER)
		network_restore_files();
	if (request == NULL || route(line, &call, &e) == -1)
		sbx_reply_error(conn, &e);
	/* The first command's helper starts while the reply to the claim and that command are on their way.
	 */
	else if (sbx_json_bool(request, "expect_command") && line->data[0] == SBX_ROLE_KEEPER)
		idle_helper_start();
}
