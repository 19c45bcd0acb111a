/* The agent's event loop: it takes connections and reads one request from each, never blocking. */
#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "agent.h"
#include "base/units.h"
#include "procfiles.h"
#include "supervisor.h"
#include "wire/message.h"
#include "wire/server.h"

enum { SLOTS = 16 };
enum { INIT, CHILDREN, SUPERVISOR };

/* Its line is the role, and then the request. */
static void
answer(struct sbx_client *c)
{
	bool large = c->line.len > IDLE_HELPER_MAX_REQUEST;

	procfiles_refresh();
	dispatch(c->fd, &c->line);
	sbx_client_close(c);
	if (large)
		malloc_trim(0);
}

int
serve(struct sbx_error *e)
{
	struct sbx_server server = { .sockets = { { .fd = agent.channel,
						      .is_channel = true,
						      .max_line = SBX_MAX_REQUEST,
						      .max_reading = SLOTS,
						      .max_clients = SLOTS },
					 { .fd = -1 } } };
	struct pollfd fds[] = { [INIT] = { .fd = agent.init, .events = POLLIN },
		[CHILDREN] = { .fd = child_signals(), .events = POLLIN },
		[SUPERVISOR] = { .fd = supervisor_line(), .events = POLLIN } };
	struct signalfd_siginfo info;

	if (fds[CHILDREN].fd == -1)
		return sbx_fail(e, errno, "signalfd");
	for (;;) {
		sbx_server_poll(&server, fds, SBX_COUNT(fds),
		    platform.tick != NULL ? platform.tick() : SBX_NEVER);
		if (server.sockets[0].hung_up || fds[INIT].revents != 0)
			return 0;
		if (fds[CHILDREN].revents != 0 && read(fds[CHILDREN].fd, &info, sizeof(info)) > 0)
			reap_helpers();
		if (fds[SUPERVISOR].revents != 0)
			supervisor_move_mount();
		for (struct sbx_client *c = server.clients; c != NULL; c = c->next)
			if (c->stage == SBX_CLIENT_WAITING)
				answer(c);
	}
}

int
child_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}
