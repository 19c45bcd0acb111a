/* Ends the workload when the TTL has run out, while the agent stays to hand out its files. */
#include <signal.h>

#include "command.h"
#include "wire/message.h"

static enum sighting
signal_workload(const struct command *c, int proc, pid_t pid, int sig)
{
	if (!platform.is_workload(pid))
		return STRANGER;
	kill(pid, sig);
	return MEMBER;
}

/* A command that starts too late to be found here is killed by its helper. */
int
op_expire(struct call *call, struct sbx_error *e)
{
	workload_set_expired(true);
	if (platform.is_workload != NULL)
		kill_each(NULL, signal_workload);
	else if (pidns_signal_all(SIGKILL, e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);
	return 0;
}
