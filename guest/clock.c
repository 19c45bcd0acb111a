/*
 * The clock of commands' timeouts, which stands still while the sandbox is paused. The keeper tells the
 * agent of a pause, and of the end of the TTL. The helpers see both in memory that they share with the agent.
 */
#include <stdatomic.h>
#include <sys/mman.h>

#include "agent.h"
#include "base/units.h"
#include "supervisor.h"
#include "wire/message.h"

enum { HELD_LOOK_MS = 200 };

static struct {
	/*
	 * One word, so that a helper never sees half a change. While the clock runs, it is how far that is
	 * behind sbx_now(). While it stands, it is the time that it shows, complemented and so negative.
	 */
	_Atomic int64_t time;
	atomic_bool expired;
} unshared, *state = &unshared;

int
workload_clock_start(struct sbx_error *e)
{
	void *shared = mmap(NULL, sizeof(*state), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return sbx_fail(e, errno, "map the clock");
	state = shared;
	return 0;
}

/* The time is read first, as a pause between the two would otherwise be counted. */
int64_t
workload_clock(void)
{
	int64_t now = sbx_now(), seen = state->time;

	return seen < 0 ? ~seen : now - seen;
}

int64_t
workload_clock_due(int64_t deadline)
{
	if (deadline == SBX_NEVER)
		return SBX_NEVER;

	int64_t left = deadline - workload_clock();
	return sbx_now() + (state->time < 0 && left < HELD_LOOK_MS ? HELD_LOOK_MS : left);
}

void
workload_clock_hold(bool held)
{
	int64_t shown = workload_clock();

	state->time = held ? ~shown : sbx_now() - shown;
}

void
workload_set_expired(bool expired)
{
	state->expired = expired;
}

bool
workload_has_expired(void)
{
	return state->expired;
}

int
op_hold(struct call *call, struct sbx_error *e)
{
	bool held = sbx_json_bool(call->request, "held");

	workload_clock_hold(held);
	if (!supervisor_hold(held, call->conn))
		sbx_reply(call->conn, NULL);
	return 0;
}
