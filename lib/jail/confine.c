#include "jail/confine.h"

#include <grp.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/io.h"
#include "base/program.h"
#include "jail/privilege.h"

enum { NOBODY = 65534 };

struct report {
	int value;
	struct sbx_error error;
};

/* The root of a container or a user namespace may have no other id to take. */
static bool
changed_or_cannot(int result)
{
	return result == 0 || errno == EINVAL || errno == EPERM;
}

static int
become_nobody(struct sbx_error *e)
{
	if (changed_or_cannot(setgroups(0, NULL)) && changed_or_cannot(setresgid(NOBODY, NOBODY, NOBODY)) &&
	    changed_or_cannot(setresuid(NOBODY, NOBODY, NOBODY)))
		return 0;
	return sbx_fail(e, errno, "become nobody");
}

int
sbx_confine_self(pid_t parent, const int *fds, size_t count, struct sbx_error *e)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		bool given = false;

		for (size_t i = 0; i < count; i++)
			given |= fds[i] == fd;
		if (!given)
			close(fd);
	}
	sbx_close_others(fds, count);
	if ((geteuid() == 0 && become_nobody(e) == -1) || sbx_caps_set(0, false, e) == -1)
		return -1;
	/* A change of ids resets the first two. */
	if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) == -1 ||
	    prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) == -1 || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == -1)
		return sbx_fail(e, errno, "confine a process");
	if (getppid() != parent)
		return sbx_fail(e, ESRCH, "find the parent of a confined process");
	return sbx_filter_install(SBX_FILTER_CONFINED, e);
}

static _Noreturn void
run_child(const struct sbx_confine_plan *plan, pid_t parent, int to)
{
	struct report report = { .value = -1 };
	int fds[SBX_CONFINE_FDS + 1] = { to };

	memcpy(fds + 1, plan->fds, sizeof(plan->fds));
	for (char **variable = environ; variable != NULL && *variable != NULL; variable++)
		explicit_bzero(*variable, strlen(*variable));
	if (sbx_confine_self(parent, fds, plan->fd_count + 1, &report.error) == 0)
		report.value = plan->run(plan->arg, &report.error);
	/* Whoever reads from these must see their end before the result can be collected. */
	for (size_t i = 0; i < plan->fd_count; i++)
		close(plan->fds[i]);
	_exit(sbx_write_all(to, &report, sizeof(report)) == -1 ||
	    sbx_write_all(to, plan->result, plan->result_size) == -1);
}

int
sbx_confine_start(struct sbx_confined *c, const struct sbx_confine_plan *plan, struct sbx_error *e)
{
	pid_t parent = getpid();
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "start %s", plan->name);

	SBX_AUTOCLOSE int from = ends[0];
	SBX_AUTOCLOSE int to = ends[1];
	pid_t pid = fork();
	if (pid == -1)
		return sbx_fail(e, errno, "start %s", plan->name);
	if (pid == 0)
		run_child(plan, parent, to);
	*c = (struct sbx_confined){ .plan = *plan, .pid = pid, .report = sbx_take_fd(&from) };
	return 0;
}

void
sbx_confine_cancel(struct sbx_confined *c)
{
	if (c->pid <= 0)
		return;
	kill(c->pid, SIGKILL);
	sbx_closep(&c->report);
	sbx_wait(c->pid);
	c->pid = 0;
}

int
sbx_confine_finish(struct sbx_confined *c, struct sbx_error *e)
{
	struct report report;
	bool whole = sbx_read_full(c->report, &report, sizeof(report)) == sizeof(report) &&
	    sbx_read_full(c->report, c->plan.result, c->plan.result_size) == (ssize_t)c->plan.result_size;

	sbx_confine_cancel(c);
	if (!whole)
		return sbx_refuse(e, SBX_CORRUPT, "%s ended without a result", c->plan.name);
	return report.value >= 0 ? report.value : sbx_confine_error(e, &report.error);
}

int
sbx_confine_error(struct sbx_error *e, const struct sbx_error *told)
{
	sbx_error_set(e, (unsigned)told->code <= SBX_CANCELLED ? told->code : SBX_INTERNAL, "%.*s",
	    (int)sizeof(told->msg) - 1, told->msg);
	e->errnum = told->errnum;
	return -1;
}
