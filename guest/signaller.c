/*
 * Sends a terminal's signals where the kernel does not. No release of gVisor signals a change of size, and in
 * those of 2022 no key becomes a signal. A container's engine may be using gVisor without the agent's
 * knowing.
 */
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <termios.h>

#include "base/io.h"
#include "base/program.h"
#include "command.h"

static bool dated;

void
signaller_detect(void)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return;
	close(pair[1]);
	dated = poll(&(struct pollfd){ pair[0], POLLRDHUP, 0 }, 1, 0) == 0;
	close(pair[0]);
}

/* Linux tells the master side which group is in the foreground, and sends the signals too. */
void
signaller_prepare(struct command *c)
{
	if (tcgetpgrp(c->terminal) == -1 && pipe2(c->signaller, O_CLOEXEC | O_NONBLOCK) == -1)
		c->signaller[0] = c->signaller[1] = -1;
}

/* It is the helper's child, so the program does not find it among its own. */
void
signaller_start(const struct command *c)
{
	sigset_t all;

	if (c->signaller[0] == -1 || sbx_clone(CLONE_PARENT, -1, NULL) != 0)
		return;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	sbx_close_others(&c->signaller[0], 1);
	for (char sig; sbx_read_some(c->signaller[0], &sig, 1) == 1;) {
		pid_t group = tcgetpgrp(STDIN_FILENO);

		if (group > 1)
			kill(-group, sig);
	}
	_exit(0);
}

void
signaller_send(const struct command *c, int sig)
{
	if (c->signaller[1] != -1 && write(c->signaller[1], &(char){ (char)sig }, 1) == -1)
		return;
}

size_t
take_signal_keys(struct command *c, char *typed, size_t len)
{
	static const int keys[][2] = { { VINTR, SIGINT }, { VQUIT, SIGQUIT }, { VSUSP, SIGTSTP } };
	struct termios modes;
	size_t kept = 0;

	session_note_typed(c, typed, len);
	if (!dated || tcgetattr(c->terminal, &modes) == -1 || !(modes.c_lflag & ISIG))
		return len;
	for (size_t at = 0; at < len; at++) {
		int sig = 0;

		for (size_t i = 0; i < SBX_COUNT(keys); i++)
			if (typed[at] != '\0' && (cc_t)typed[at] == modes.c_cc[keys[i][0]])
				sig = keys[i][1];
		if (sig != 0)
			signaller_send(c, sig);
		else
			typed[kept++] = typed[at];
	}
	return kept;
}
