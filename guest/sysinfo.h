#pragma once

#include <linux/seccomp.h>

#include "jail/privilege.h"

/* What it takes to write the answer into another account's process. */
#define SYSINFO_CAPS (SBX_CAP(SYS_PTRACE) | SBX_CAP(DAC_OVERRIDE))

void sysinfo_answer(int listener, const struct seccomp_notif *call);
