/* The guard hears through a pipe whether tasks may exist, and acts when the pipe closes. */
#include <signal.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/program.h"
#include "base/remove.h"
#include "batch.h"
#include "sbx-batch/slurm.h"

enum { REMOVALS = 20, PAUSE_US = 100000 };

static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
static volatile sig_atomic_t to_guard = -1, guard = -1;

static _Noreturn void
stand_guard(const struct sbx_spool *spool, int from_batch)
{
	struct sbx_error e;
	bool tasks = false;

	setsid();
	for (size_t i = 0; i < SBX_COUNT(endings); i++)
		signal(endings[i], SIG_IGN);
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	sbx_reserve_stdio();
	sbx_close_others(&from_batch, 1);
	for (char news; sbx_read_some(from_batch, &news, 1) == 1;)
		tasks = news != 0;
	if (tasks && sbx_slurm_cancel(sbx_spool_name(spool), false, &e) == -1)
		sbx_warn("%s; try 'scancel --name=%s'", e.msg, sbx_spool_name(spool));
	/* Tasks may still be writing there. */
	for (int tries = 1; sbx_remove_tree(AT_FDCWD, spool->path, 0, &e) == -1; tries++) {
		if (tries == REMOVALS)
			_exit(sbx_cli_fail(&e, SBX_EXIT_FAILED));
		usleep(PAUSE_US);
	}
	_exit(SBX_EXIT_OK);
}

/* Also runs in a signal handler. */
void
guard_finish(void)
{
	int fd = to_guard;

	to_guard = -1;
	if (fd != -1)
		close(fd);
	while (guard != -1 && waitpid(guard, NULL, 0) == -1 && errno == EINTR)
		continue;
	guard = -1;
}

static void
end_by(int sig)
{
	guard_finish();
	raise(sig);
}

int
guard_start(const struct sbx_spool *spool, struct sbx_error *e)
{
	struct sigaction former,
	    action = { .sa_handler = end_by, .sa_flags = (int)SA_RESETHAND | SA_NODEFER };
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1 || (guard = fork()) == -1) {
		sbx_error_sys(e, errno, "start a process");
		sbx_remove_tree(AT_FDCWD, spool->path, 0, &(struct sbx_error){ 0 });
		return -1;
	}
	if (guard == 0)
		stand_guard(spool, ends[0]);
	close(ends[0]);
	to_guard = ends[1];
	for (size_t i = 0; i < SBX_COUNT(endings); i++)
		if (sigaction(endings[i], NULL, &former) == 0 && former.sa_handler != SIG_IGN)
			sigaction(endings[i], &action, NULL);
	return 0;
}

void
guard_expect_tasks(bool any)
{
	sbx_write_all(to_guard, &(char){ (char)any }, 1);
}
