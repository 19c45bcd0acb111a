#include "cli/cancel.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/scope.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/neighbours.h"
#include "cli/pipeline.h"

enum { RELEASED = -1 };
enum { PATIENCE_TICKS = 5, HURRIED_TICKS = 2 };

static pid_t catcher;
static bool reading;
static int wakeup = -1;
static unsigned tick_s = 1;
static atomic_int caught, sent, ticks_left;

static void
unblock(int sig)
{
	sigset_t just;

	sigemptyset(&just);
	sigaddset(&just, sig);
	pthread_sigmask(SIG_UNBLOCK, &just, NULL);
}

static void
die_of(int sig)
{
	signal(sig, SIG_DFL);
	unblock(sig);
	raise(sig);
	/* The first process of a container cannot signal itself. */
	_exit(128 + sig);
}

static bool
has_room(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, 0) != 0;
}

void
sbx_cancel_postpone(void)
{
	if (sent < 2)
		ticks_left = PATIENCE_TICKS;
}

static void
on_tick(int sig)
{
	static const char words[] =
	    ": gave up waiting after a signal, so sandboxes may be left: see sbx-ls\n";
	char line[64 + sizeof(words)];
	int saved = errno;

	/* The next tool will come to our records once it has finished with those before. */
	if (!has_room(STDOUT_FILENO) && sbx_neighbour_reads())
		sbx_cancel_postpone();
	if (--ticks_left > 0) {
		alarm(tick_s);
		errno = saved;
		return;
	}

	char *end = stpcpy(stpncpy(line, program_invocation_short_name, 64), words);
	if (has_room(STDERR_FILENO))
		(void)!write(STDERR_FILENO, line, (size_t)(end - line));
	die_of(caught);
}

static void
on_signal(int sig, siginfo_t *info, void *context)
{
	int saved = errno, former = 0;

	if (getpid() != catcher)
		die_of(sig);
	/* What a neighbour passes on is the same signal, and no second one. */
	sent += info->si_code != SI_QUEUE;
	if (atomic_compare_exchange_strong(&caught, &former, sig)) {
		ticks_left = PATIENCE_TICKS;
		sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick, .sa_flags = SA_RESTART },
		    NULL);
		alarm(tick_s);
		eventfd_write(wakeup, 1);
		if (reading)
			sbx_neighbours_signal(sig);
	} else if (former == RELEASED) {
		die_of(sig);
	} else if (sent > 1 && ticks_left > HURRIED_TICKS) {
		ticks_left = HURRIED_TICKS;
	}
	errno = saved;
}

/* A wrong setting must not keep a tool from cleaning up. */
static void
read_patience(void)
{
	const char *setting = sbx_setting("SBX_CANCEL_TIMEOUT");
	struct sbx_error e;
	int64_t ms;

	if (setting == NULL)
		return;
	if (sbx_parse_duration(setting, &ms, &e) == -1)
		sbx_warn("SBX_CANCEL_TIMEOUT is ignored: %s", e.msg);
	else if (ms > 0)
		tick_s = (unsigned)((ms - 1) / PATIENCE_TICKS / 1000 + 1);
}

void
sbx_cancel_catch(bool reads_records)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction former, action = { .sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART };

	if (catcher != 0 || (wakeup = eventfd(0, EFD_CLOEXEC)) == -1)
		return;
	catcher = getpid();
	read_patience();
	sbx_pipeline_began();
	reading = reads_records;
	atexit(sbx_cancel_release);
	unblock(SIGALRM);
	for (size_t i = 0; i < SBX_COUNT(endings); i++)
		if (sigaction(endings[i], NULL, &former) == 0 && former.sa_handler != SIG_IGN)
			sigaction(endings[i], &action, NULL);
}

void
sbx_cancel_release(void)
{
	int former = 0;

	if (getpid() == catcher && !atomic_compare_exchange_strong(&caught, &former, RELEASED) &&
	    former != RELEASED)
		die_of(former);
}

int
sbx_cancel_signal(void)
{
	int sig = caught;

	return sig > 0 && getpid() == catcher ? sig : 0;
}

int
sbx_cancel_check(struct sbx_error *e)
{
	int sig = sbx_cancel_signal();

	if (sig == 0)
		return 0;
	return sbx_refuse(e, SBX_CANCELLED, "%s got SIG%s", program_invocation_short_name, sigabbrev_np(sig));
}

int
sbx_cancel_await(int fd, struct sbx_error *e)
{
	struct pollfd fds[] = { { fd, POLLIN, 0 }, { getpid() == catcher ? wakeup : -1, POLLIN, 0 } };

	while (poll(fds, SBX_COUNT(fds), -1) == -1)
		continue;
	return sbx_cancel_check(e);
}
