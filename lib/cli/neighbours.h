/* The sbx tools at the other ends of this process's pipes. A signal handler may call these. */
#pragma once

#include <stdbool.h>

/* Queues sig for those whose stdout is our stdin. */
void sbx_neighbours_signal(int sig);
/* Whether one has our stdout as its stdin. */
bool sbx_neighbour_reads(void);
