/*
 * The host's own deadline for a connection to an agent, which nothing that the guest sends can put off. A
 * thread keeps it by shutting the connection down, so it holds wherever the caller is blocked.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "json/json.h"

struct sbx_patience {
	/* The plan. Time in which the sandbox is paused counts for neither duration. */
	int conn;
	int64_t free_ms;     /* what the sandbox may take in any case */
	int64_t wait_ms;     /* after that, how long in all the caller may be left with nothing to read */
	int64_t renew_bytes; /* unless 0, frames of this much in all start that wait anew */
	bool sending;	     /* the wait is for room to write instead */

	atomic_bool overdue; /* both durations have passed, whoever was slow */
	atomic_bool ran_out;
	json_object *sandbox;
	const _Atomic int64_t *moved;
	int recall;
	pthread_t thread;
};

/* p has its plan, and is otherwise zero. The same thread must read or send the frames, and call the end. */
int sbx_patience_begin(struct sbx_patience *p, json_object *record, struct sbx_error *e);
/* Returns whether it has shut the connection down. */
bool sbx_patience_end(struct sbx_patience *p);
