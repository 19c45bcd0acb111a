/* One more program in a jail that is running. */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "jail/jail.h"
#include "jail/privilege.h"
#include "wire/message.h"

enum { MAX_SAID = 400 };

/* Only a child is in the pid namespace. Until the exec, nothing in the jail may trace it. */
static int
enter(const struct sbx_jail *jail, const struct sbx_idmap *ids, char *const argv[], int output,
    struct sbx_error *e)
{
	sbx_close_others((int[]){ jail->pidfd, output }, 2);
	if (setns(jail->pidfd,
		CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) ==
	    -1)
		return sbx_fail(e, errno, "enter the jail");
	if (sbx_filter_install(SBX_FILTER_JAIL, e) == -1 || sbx_idmap_become(ids, e) == -1)
		return -1;

	pid_t pid = prctl(PR_SET_DUMPABLE, 0L) == 0 ? fork() : -1;
	if (pid == -1)
		return sbx_fail(e, errno, "fork");
	if (pid != 0)
		_exit(sbx_wait(pid) != 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return sbx_jail_exec(ids, (int[]){ -1, output, output }, open(argv[0], SBX_O_PATH), argv, UINT64_MAX,
	    e);
}

int
sbx_jail_visit(const struct sbx_jail *jail, const struct sbx_idmap *ids, char *const argv[],
    struct sbx_error *e)
{
	char said[MAX_SAID + 1] = "";
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");

	SBX_AUTOCLOSE int heard = ends[0];
	pid_t pid = fork();
	if (pid == 0) {
		enter(jail, ids, argv, ends[1], e);
		sbx_jail_abort(ends[1], e);
	}
	sbx_closep(&ends[1]);
	if (pid == -1)
		return sbx_fail(e, errno, "fork");

	bool late = sbx_wait_fd(heard, POLLHUP, sbx_now() + SBX_REPLY_MS) == -1;
	if (late)
		kill(pid, SIGKILL);
	if (sbx_wait(pid) == 0)
		return 0;
	if (late)
		return sbx_refuse(e, SBX_TIMEOUT, "%s did not answer", argv[0] + 1);
	sbx_read_some(heard, said, MAX_SAID);
	return sbx_refuse(e, SBX_INTERNAL, "%s failed: %s", argv[0] + 1, said);
}
