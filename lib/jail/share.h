/* What the kernel has only so much of for each user or for the host, and how much of it a sandbox may take.
 */
#pragma once

#include <stdint.h>

/* The timers and queued signals of one account in a sandbox. */
#define SBX_MOST_SIGNALS 4096

/* Before a jail is made: keeps all of the caller's jails together to half of its queued signals. */
void sbx_share_before_jail(void);
/* In its new user namespace: lowers its limits on those and on inotify. */
void sbx_share_in_jail(void);
/* Half of the tasks that the host can have. */
int64_t sbx_share_of_tasks(void);
