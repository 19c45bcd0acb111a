/* Waiting for a guest. */
#include <poll.h>

#include "base/text.h"
#include "base/units.h"
#include "sbx-boot/keeper/internal.h"

enum { BOOT_MS = 120000 };

int
sbx_boot_timeout(int64_t *ms, struct sbx_error *e)
{
	const char *setting = sbx_setting("SBX_BOOT_TIMEOUT");

	*ms = BOOT_MS;
	if (setting != NULL && sbx_parse_duration(setting, ms, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "SBX_BOOT_TIMEOUT: %s", e->msg);
	return 0;
}

int
sbx_await_fd(const int unwanted[3], int fd, int64_t deadline, struct sbx_error *e)
{
	struct pollfd fds[] = { { fd, POLLIN, 0 }, { unwanted[0], POLLIN, 0 }, { unwanted[1], POLLIN, 0 },
		{ unwanted[2], POLLIN, 0 } };
	int ready;

	/* A resume gets it no sooner, as a jail cannot be cloned beside a thread. */
	sbx_keeper_stand_in();
	while ((ready = poll(fds, SBX_COUNT(fds), sbx_poll_timeout(deadline))) == -1)
		continue;
	if (ready > 0 && fds[0].revents == 0)
		return sbx_refuse(e, SBX_DENIED, "the start was called off");
	return ready > 0;
}

int
sbx_keeper_start_jail(struct sbx_jail *jail, const struct sbx_jail_plan *plan, struct sbx_error *e)
{
	sbx_keeper_stand_down();
	return sbx_jail_start(jail, plan, e);
}
