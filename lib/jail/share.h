/* What the kernel has only so much of for each user or for the host, and how much of it a sandbox may take.
 */
#pragma once

#include <stdint.h>

/* The timers and queued signals of one account in a sandbox. */
#define SBX_MOST_SIGNALS 4096

/* A sandbox may have one of so many parts of a user's inotify instances. */
#define SBX_INOTIFY_PARTS 4

/* Before a jail is made: keeps all of the caller's jails together to half of its queued signals. */
void sbx_share_before_jail(void);
/* In its new user namespace: lowers its limits on those and on inotify. */
void sbx_share_in_jail(void);
int64_t sbx_share_of_inotify(void);
/* Half of the tasks that the host can have. */
int64_t sbx_share_of_tasks(void);
