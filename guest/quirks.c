/*
 * What gVisor leaves out and the agent can do itself. No release signals a terminal's change of size, or
 * wakes poll(2) for a hang-up on a Unix socket. In those of 2022, a terminal also turns no key into a signal.
 */
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <termios.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "command.h"

enum { LOOK_MS = 100 };

static bool dated;

void
quirks_detect(void)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return;
	close(pair[1]);
	dated = poll(&(struct pollfd){ pair[0], POLLRDHUP, 0 }, 1, 0) == 0;
	close(pair[0]);
}

static bool
minds_hangup(const struct pollfd *fd)
{
	return fd->fd != -1 && (fd->events & POLLRDHUP);
}

int
poll_clients(struct pollfd *fds, size_t count, int64_t deadline)
{
	static int64_t due;
	bool looks = false;

	for (size_t i = 0; agent.gvisor && i < count; i++)
		looks |= minds_hangup(&fds[i]);
	if (looks && due == 0)
		due = sbx_now() + LOOK_MS;

	int ready = poll(fds, count, sbx_poll_timeout(looks ? SBX_MIN(due, deadline) : deadline));
	if (ready == -1 || !looks || sbx_now() < due)
		return ready;
	due = 0;
	for (size_t i = 0; i < count; i++) {
		if (minds_hangup(&fds[i]) && write(fds[i].fd, "", 0) == -1 && errno == EPIPE) {
			ready += fds[i].revents == 0;
			fds[i].revents |= POLLHUP | POLLRDHUP;
		}
	}
	return ready;
}

/* Linux tells the master side which group is in the foreground, and sends the signals too. */
void
deputy_prepare(struct command *c)
{
	if (agent.flat && tcgetpgrp(c->terminal) == -1 && pipe2(c->deputy, O_CLOEXEC | O_NONBLOCK) == -1)
		c->deputy[0] = c->deputy[1] = -1;
}

/* It is the helper's child, so the program does not find it among its own. */
void
deputy_start(const struct command *c)
{
	sigset_t all;

	if (c->deputy[0] == -1 || sbx_clone(CLONE_PARENT, -1, NULL) != 0)
		return;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	sbx_close_others(&c->deputy[0], 1);
	for (char sig; sbx_read_some(c->deputy[0], &sig, 1) == 1;) {
		pid_t group = tcgetpgrp(STDIN_FILENO);

		if (group > 1)
			kill(-group, sig);
	}
	_exit(0);
}

void
deputy_signal(const struct command *c, int sig)
{
	if (c->deputy[1] != -1 && write(c->deputy[1], &(char){ (char)sig }, 1) == -1)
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
			deputy_signal(c, sig);
		else
			typed[kept++] = typed[at];
	}
	return kept;
}
