#pragma once

#include "jail/privilege.h"

/* What it takes to write the answer into another account's process. */
#define SYSINFO_CAPS (SBX_CAP(SYS_PTRACE) | SBX_CAP(DAC_OVERRIDE))

/*
 * From here on, the calls of this process and its descendants wait for sysinfo_serve. Returns the descriptor
 * for that, or -1 if memory has no limit to show or the host intercepts calls itself.
 */
int sysinfo_intercept(void);
_Noreturn void sysinfo_serve(int listener);
