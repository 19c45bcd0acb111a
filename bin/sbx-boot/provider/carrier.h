/* The host's end of a multiplexer, in a thread of the keeper. */
#pragma once

#include <pthread.h>

#include "mux/mux.h"

struct sbx_carrier {
	struct sbx_mux mux;
	int channel; /* to dial on; it hangs up once the link is lost */
	pthread_t thread;
	bool running;
};

/* The caller has set the multiplexer's link and options. Its streams are cut to what descriptors allow. */
int sbx_carrier_start(struct sbx_carrier *c, struct sbx_error *e);
/* Runs it again after it has parked. */
int sbx_carrier_resume(struct sbx_carrier *c, struct sbx_error *e);
/* Waits until it has parked or lost its link. */
void sbx_carrier_join(struct sbx_carrier *c);
