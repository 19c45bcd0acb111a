#include "base/inherited.h"

#include <sched.h>
#include <signal.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/program.h"
#include "base/units.h"

#define NONE RLIM_INFINITY

enum { IOPRIO_WHO_PROCESS = 1, TIMER_SLACK_NS = 50000, KERNEL_SIGRTMIN = 32 };

static const struct {
	__rlimit_resource_t resource;
	rlim_t soft, hard;
	rlim_t least;	   /* a limit below this is worth a word */
	const char *shown; /* as in prlimit(1) */
} limits[] = {
	{ RLIMIT_AS, NONE, NONE, NONE, "as" },
	{ RLIMIT_CORE, 0, NONE, 0, "core" },
	{ RLIMIT_CPU, NONE, NONE, NONE, "cpu" },
	{ RLIMIT_DATA, NONE, NONE, NONE, "data" },
	{ RLIMIT_FSIZE, NONE, NONE, NONE, "fsize" },
	{ RLIMIT_LOCKS, NONE, NONE, 0, "locks" },
	{ RLIMIT_MEMLOCK, 8 * SBX_MIB, 8 * SBX_MIB, 0, "memlock" },
	{ RLIMIT_MSGQUEUE, 819200, 819200, 0, "msgqueue" },
	{ RLIMIT_NICE, 0, 0, 0, "nice" },
	/* 4096 is the kernel's own hard limit, which every caller has unless someone lowered it. */
	{ RLIMIT_NOFILE, 4096, 524288, 4096, "nofile" },
	{ RLIMIT_NPROC, NONE, NONE, 1024, "nproc" },
	{ RLIMIT_RSS, NONE, NONE, 0, "rss" },
	{ RLIMIT_RTPRIO, 0, 0, 0, "rtprio" },
	{ RLIMIT_RTTIME, NONE, NONE, 0, "rttime" },
	{ RLIMIT_SIGPENDING, 131072, 131072, 1024, "sigpending" },
	{ RLIMIT_STACK, 8 * SBX_MIB, NONE, 8 * SBX_MIB, "stack" },
};

static void
reset_limits(void)
{
	for (size_t i = 0; i < SBX_COUNT(limits); i++) {
		struct rlimit limit = { .rlim_cur = limits[i].soft, .rlim_max = limits[i].hard };

		if (setrlimit(limits[i].resource, &limit) == 0 || getrlimit(limits[i].resource, &limit) == -1)
			continue;
		limit.rlim_cur = SBX_MIN(limits[i].soft, limit.rlim_max);
		setrlimit(limits[i].resource, &limit);
	}
}

/* The C library refuses to touch the signals that it keeps for itself, but its posix_spawn leaves them
 * ignored. */
static void
reset_signals(void)
{
	struct {
		void (*handler)(int);
		unsigned long rest[3];
	} action;

	sbx_reset_signals();
	for (int sig = KERNEL_SIGRTMIN; sig < SIGRTMIN; sig++) {
		if (syscall(SYS_rt_sigaction, sig, NULL, &action, sizeof(uint64_t)) == 0 &&
		    action.handler == SIG_IGN) {
			action.handler = SIG_DFL;
			syscall(SYS_rt_sigaction, sig, &action, NULL, sizeof(uint64_t));
		}
	}
}

/* The priorities come before the limits, which may be what allows raising them. */
void
sbx_inherited_reset(void)
{
	umask(022);
	reset_signals();
	sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){ 0 });
	setpriority(PRIO_PROCESS, 0, 0);
	syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 0);
	personality(PER_LINUX);
	prctl(PR_SET_TIMERSLACK, (long)TIMER_SLACK_NS);
	prctl(PR_SET_THP_DISABLE, 0L, 0L, 0L, 0L);
	reset_limits();
}

void
sbx_inherited_describe(struct sbx_buf *out)
{
	struct rlimit limit;

	for (size_t i = 0; i < SBX_COUNT(limits); i++)
		if (getrlimit(limits[i].resource, &limit) == 0 && limit.rlim_max < limits[i].least)
			sbx_buf_printf(out, "%sa hard limit of %s=%llu", out->len > 0 ? ", " : "",
			    limits[i].shown, (unsigned long long)limit.rlim_max);
	if (prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L) == 1)
		sbx_buf_printf(out, "%sno_new_privs, which stops sudo on ns", out->len > 0 ? ", " : "");
}
