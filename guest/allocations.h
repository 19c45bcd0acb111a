/*
 * fallocate(2) takes any amount of disk at once, far faster than a watcher looks. Where one holds the limit,
 * the supervisor refuses a call that could never fit, and spaces the others out.
 */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>

bool allocation_fits(const struct seccomp_notif *call, int64_t limit);
/* Returns whether the call may go ahead now, in which case it is counted. Any thread can call it. */
bool allocation_take_turn(const struct seccomp_notif *call);
