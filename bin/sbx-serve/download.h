/* Answering with a file that an agent reads. */
#pragma once

#include "serve.h"

struct download {
	struct sbx_frame frame; /* what is left of it */
	bool ended;
	int64_t size; /* or -1 */
	char tag[64];
};

/* Takes the agent's "read" request, and makes the reply. x->produce must then call the second. */
int download_start(struct exchange *x, struct download *d, json_object *request);
ssize_t download_more(struct exchange *x, struct download *d, char *out, size_t max);
