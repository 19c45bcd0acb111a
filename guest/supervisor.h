/*
 * The supervisor gets those of the workload's system calls that need help: sysinfo(2), renames, and
 * fallocate(2). It is the nested PID 1 where there is one, a thread of the agent under Docker, and a process
 * beside runsc.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * From here on, those calls of this thread and its descendants wait for the supervisor. That is not so if the
 * host intercepts calls itself.
 */
void supervisor_intercept(int calls);
/* The capabilities that it needs, which are none if there is nothing to supervise. */
uint64_t supervisor_caps(void);

/* Three ways to be the supervisor: as a thread, as a forked process, and as a program with its listener on
 * stdin. */
_Noreturn void supervisor_serve(void);
_Noreturn void supervisor_take_over(void);
_Noreturn void supervisor_main(void);
/* For the parent of the second. */
void supervisor_leave(void);

/* The descriptor that the next three need, or -1. */
int supervisor_line(void);
/* For the agent, when that is readable. The supervisor itself has no right to move a mount. */
void supervisor_move_mount(void);
/*
 * While it is held, it takes up no call, and leaves every file in its place. Returns whether it will reply on
 * conn once that is so.
 */
bool supervisor_hold(bool held, int conn);
/* renameat(2) for a helper, which the supervisor may be unable to see. */
int supervised_rename(int from_dir, const char *from, int to_dir, const char *to);
