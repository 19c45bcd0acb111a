/*
 * A lift replaces directories. A process that has one as its working directory, or open, is stopped for the
 * time, and then opens the new one in its place. All these functions are for one thread.
 */
#pragma once

#include <stdbool.h>

/* Before a lift of top, and after it, whether it succeeded or not. */
void holders_stop(int proc, int top);
void holders_redirect(int proc);
/* Lets those go on that have stopped by now. One that waits for the supervisor first has to be answered. */
void holders_release(int proc);
bool holders_remain(void);
