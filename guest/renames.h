/* Gets the overlay ready for a rename that another process has asked for. */
#pragma once

#include <linux/seccomp.h>

#include "lift.h"

/* What it takes to read that process's arguments, to judge them as that process, and to lift. */
#define RENAMES_CAPS (SBX_CAP(SYS_PTRACE) | SBX_CAP(SETUID) | SBX_CAP(SETGID) | LIFT_CAPS)

/* A quick look at a call of rename(2) or its kin. */
bool rename_moves_directory(int proc, const struct seccomp_notif *call);

/* These two return 0 if the kernel is now to do or refuse the rename, and else the errno for it to fail with.
 */
int rename_prepare_call(const struct lifter *l, int listener, const struct seccomp_notif *call);
/* For a rename that the kernel has permitted, and only the overlay has refused. */
int rename_prepare(const struct lifter *l, const struct place ends[2]);
