/* Threads that ask for the same name go one at a time, in their order, and hold up no other thread. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/scope.h"

/* It starts as zeros. */
struct turn {
	const char *name;
	bool has_come;
	pthread_cond_t comes;
	struct turn *next;
};
#define AUTOTURN SBX_AUTO(turn_end)

/* name must outlast the turn. */
void turn_await(struct turn *t, const char *name);
void turn_end(struct turn *t);
