/*
 * How much processor time the proxy may spend for a sandbox, which is half of the sandbox's own. It keeps to
 * that by resting, which needs no cgroup and works beside every provider.
 */
#include <time.h>

#include "base/units.h"
#include "sbx-egress/connection.h"

/* What it has left unused for this long, it may spend at once. */
enum { SAVED_US = 1000000 };

int64_t
sbx_pace_next_turn(const struct sbx_proxy *p)
{
	static int64_t spent_us, earned_at_us;
	struct timespec t;

	if (p->millicpus == 0 || clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t) == -1)
		return 0;

	int64_t total_us = t.tv_sec * 1000000 + t.tv_nsec / 1000, oldest_us = sbx_now() * 1000 - SAVED_US;
	if (earned_at_us < oldest_us)
		earned_at_us = oldest_us;
	/* Its start is not the workload's doing. */
	if (spent_us != 0)
		earned_at_us += (total_us - spent_us) * 1000 / p->millicpus;
	spent_us = total_us;
	return earned_at_us / 1000;
}
