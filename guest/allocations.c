#include "allocations.h"

#include <stdatomic.h>

#include "base/io.h"
#include "base/units.h"

/* A quarter of the rate that the watcher allows for, and twice its longest pause. */
enum { BYTES_PER_US = 1 << 10, LONGEST_US = 2000000 };

static uint64_t
length_of(const struct seccomp_notif *call)
{
	return call->data.args[3];
}

/* The kernel refuses a negative length itself. */
bool
allocation_fits(const struct seccomp_notif *call, int64_t limit)
{
	return (int64_t)length_of(call) <= limit;
}

bool
allocation_take_turn(const struct seccomp_notif *call)
{
	static _Atomic int64_t next_us;
	int64_t now = sbx_now() * 1000, next = next_us;
	int64_t cost = (int64_t)SBX_MIN(length_of(call) / BYTES_PER_US, LONGEST_US);

	return next < now + 1000 &&
	    atomic_compare_exchange_strong(&next_us, &next, (next > now ? next : now) + cost);
}
