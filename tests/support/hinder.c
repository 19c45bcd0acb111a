/*
 * Brings about, for the owner of a sandbox, what its watcher otherwise meets only by chance.
 *
 * hinder thread PID keeps the first thread of that process from running, says so, and waits to be killed.
 * hinder last-pid PID makes its pid namespace show 500 as the latest pid to have been given out.
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int
hold_thread(pid_t pid)
{
	if (ptrace(PTRACE_SEIZE, pid, NULL, NULL) == -1 || ptrace(PTRACE_INTERRUPT, pid, NULL, NULL) == -1 ||
	    waitpid(pid, NULL, 0) == -1)
		err(1, "trace %d", pid);
	puts("held");
	fflush(stdout);
	/* Until its tracer has seen that it is dead, its sandbox could not end. */
	alarm(120);
	return waitpid(pid, NULL, 0) == -1;
}

static int
set_last_pid(pid_t pid)
{
	int status;

	if (setns((int)syscall(SYS_pidfd_open, pid, 0), CLONE_NEWUSER | CLONE_NEWPID) == -1)
		err(1, "join %d", pid);
	if (fork() == 0)
		_exit(dprintf(open("/proc/sys/kernel/ns_last_pid", O_WRONLY), "500") < 0);
	return wait(&status) == -1 || status != 0;
}

int
main(int argc, char *argv[])
{
	if (argc != 3)
		return 2;

	pid_t pid = (pid_t)strtol(argv[2], NULL, 10);
	return strcmp(argv[1], "thread") == 0 ? hold_thread(pid) : set_last_pid(pid);
}
