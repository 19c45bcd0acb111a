/*
 * Threads that stop a crowd when the watcher is late. The scheduler makes a thread that has just run wait
 * until each of a crowd has had as much time, which can take a second. A sentry sleeps for as long as the
 * watcher is on time, so it owes the crowd nothing and gets a processor at once. That holds for only one
 * look, and so there are several, one after the other.
 */
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/io.h"
#include "base/program.h"
#include "spec/limits.h"
#include "usage.h"

enum { FIRST_MS = 2, PERIOD_MS = 16, TURN_US = 700 };

static int timers[SBX_WATCHER_SENTRIES];
static size_t count;
static int alarm_fd;
static atomic_bool are_posted;

/* A mix of two orders is as good as either. */
static struct {
	_Atomic int64_t listed, in_all; /* the host's use from which growth counts */
	_Atomic int64_t growth, jobs_growth;
} orders;

/* Growth counts from the lowest look, whichever thread had it. */
static void
note_low(struct host_use use)
{
	if (use.listed.last < orders.listed)
		orders.listed = use.listed.last;
	if (use.in_all.last < orders.in_all)
		orders.in_all = use.in_all.last;
}

static bool
must_stop(void)
{
	bool is_job = false;

	if (brake_holds_all() || !activity_may_be_crowded(&is_job))
		return false;
	host_look();
	note_low(host_latest());
	return host_growth_since(&(struct host_use){ { .last = orders.listed }, { .last = orders.in_all } }) >
	    (is_job ? orders.jobs_growth : orders.growth);
}

static void *
stand_guard(void *unused)
{
	static atomic_size_t started;
	int timer = timers[started++];

	watcher_ask_for_turns(TURN_US);
	for (uint64_t times; sbx_read_some(timer, &times, sizeof(times)) > 0;)
		if (must_stop() && are_posted && brake_pull())
			eventfd_write(alarm_fd, 1);
	return NULL;
}

/* Without them, the watcher is only slower. */
int
sentries_start(void)
{
	struct sbx_error ignored;

	alarm_fd = eventfd(0, EFD_CLOEXEC);
	while (alarm_fd != -1 && count < SBX_COUNT(timers) &&
	    (timers[count] = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) != -1 &&
	    sbx_start_thread(stand_guard, &ignored) == 0)
		count++;
	return alarm_fd;
}

static void
set_timer(int timer, int64_t ms, int64_t period_ms)
{
	struct itimerspec when = { .it_value = { ms / 1000, ms % 1000 * 1000000 },
		.it_interval = { 0, period_ms * 1000000 } };

	timerfd_settime(timer, 0, &when, NULL);
}

void
sentries_post(int64_t wait_ms, int64_t growth, int64_t jobs_growth)
{
	orders.listed = host_start().listed.last;
	orders.in_all = host_start().in_all.last;
	orders.growth = growth;
	orders.jobs_growth = jobs_growth;
	for (size_t i = 0; i < count; i++)
		set_timer(timers[i], wait_ms + (FIRST_MS << i), PERIOD_MS);
	are_posted = true;
}

void
sentries_dismiss(void)
{
	for (size_t i = 0; are_posted && i < count; i++)
		set_timer(timers[i], 0, 0);
	are_posted = false;
}
