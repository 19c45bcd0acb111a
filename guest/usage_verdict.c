/*
 * What the watcher does past a limit. It tells the keeper, which ends the sandbox, or under a reprieve has
 * the agent kill all that runs there.
 */
#include <signal.h>
#include <stdio.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "spec/limits.h"
#include "usage.h"
#include "wire/message.h"

/* For a container's agent: the connection on which the keeper listens, or -1. */
static int listening_keeper = -1;
static bool awaits_cull;

void
watcher_end(const char *limit)
{
	_exit(dprintf(watcher.line, SBX_PAST_LIMIT "%s", limit) < 0);
}

void
watcher_report(const char *limit)
{
	bool is_agent = watcher.since_ns != 0;
	char answer;

	if (is_agent && listening_keeper == -1)
		watcher_end(limit);
	/* They must not stop the helper that kills the workload. */
	sentries_dismiss();
	if (is_agent || watcher.can_stop)
		kill(-1, SIGSTOP);
	if (dprintf(is_agent ? listening_keeper : watcher.line, SBX_PAST_LIMIT "%s", limit) < 0)
		watcher_end(limit);
	awaits_cull = is_agent;
	if (!is_agent && sbx_read_some(watcher.line, &answer, 1) != 1)
		_exit(0);
	if (watcher.can_stop)
		kill(-1, SIGCONT);
}

bool
watcher_awaits_cull(void)
{
	return awaits_cull;
}

void
watcher_note_cull(void)
{
	awaits_cull = false;
}

int64_t
watcher_leeway(int64_t limit)
{
	return limit / 8 + 16 * SBX_MIB;
}

int
op_verdicts(struct call *call, struct sbx_error *e)
{
	sbx_closep(&listening_keeper);
	if ((listening_keeper = fcntl(call->conn, F_DUPFD_CLOEXEC, 3)) == -1)
		return sbx_fail(e, errno, "keep the connection");
	sbx_reply(call->conn, NULL);
	return 0;
}
