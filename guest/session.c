/*
 * A command's session. One with pipes leads its own. On a terminal the helper leads it, as a login shell
 * would, because a leader's exit hangs up on the whole foreground group, and so on the command's filters.
 */
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/units.h"
#include "command.h"

enum { RESUME_MS = 500 };

/* No signal of the terminal's may reach the helper, whichever group the workload puts in the foreground. */
int
session_open(int slave)
{
	sigset_t all;

	sigfillset(&all);
	return sigprocmask(SIG_BLOCK, &all, NULL) == -1 || setsid() == -1 ? -1 : ioctl(slave, TIOCSCTTY, 0);
}

int
session_enter(const struct command *c)
{
	if (c->terminal == -1)
		return setsid() == -1 ? -1 : 0;
	return setpgid(0, 0) == -1 ? -1 : tcsetpgrp(STDIN_FILENO, getpid());
}

/* There is no shell to bring it back, so Ctrl-Z must not leave it stopped. */
void
session_note_stop(const struct command *c, int sig)
{
	if (c->terminal != -1 && sig == SIGTSTP)
		kill(-c->pid, SIGCONT);
}

/* A child may stop where the command does not, and nobody tells us. The signal takes a moment to arrive. */
void
session_note_typed(struct command *c, const char *typed, size_t len)
{
	struct termios modes;

	if (tcgetattr(c->terminal, &modes) == 0 && (modes.c_lflag & ISIG) &&
	    modes.c_cc[VSUSP] != _POSIX_VDISABLE && memchr(typed, modes.c_cc[VSUSP], len) != NULL)
		c->resume = workload_clock() + RESUME_MS;
}

void
session_resume(struct command *c)
{
	if (c->resume == SBX_NEVER || workload_clock() < c->resume)
		return;
	c->resume = SBX_NEVER;
	if (c->result == NULL)
		kill(-c->pid, SIGCONT);
}

void
session_hang_up(const struct command *c)
{
	if (c->terminal != -1 && kill(-c->pid, SIGHUP) == 0)
		kill(-c->pid, SIGCONT);
}
