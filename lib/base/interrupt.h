/* Lets one thread cut short the long work of another, such as a save. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* It holds until this is called with false. */
void sbx_interrupt(bool on);
/* Returns -1 with ECANCELED while it holds. */
int sbx_interrupt_check(void);
/* Names what the work waits for: a child that an interrupt kills, or 0, and a socket that it shuts, or -1. */
void sbx_interrupt_aim(pid_t child, int socket);
