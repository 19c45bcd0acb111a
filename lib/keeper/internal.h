/* Shared by the keeper's life cycle, its event loop and its requests. */
#pragma once

#include "keeper/keeper.h"

struct sbx_keeper {
	struct sbx_machine machine;
	char token_hash[SBX_HASH_SIZE];
	int launcher, owner, signals;
	int timer;	     /* fires at the end of the TTL */
	int listener;	     /* the socket in the sandbox's directory */
	int shared_listener; /* the socket for other users, or -1 */
	int stopper;	     /* the client whose "stop" awaits its answer, or -1 */
	bool paused;
	int64_t ttl_left; /* while paused */
};

/* Returns a connection to the agent on which role has been announced. */
int sbx_machine_dial(struct sbx_machine *m, char role, struct sbx_error *e);
/* Makes the sandbox end ms from now, or never if that is 0. While paused, the time stands still. */
void sbx_keeper_set_ttl(struct sbx_keeper *k, int64_t ms);
int sbx_keeper_store(struct sbx_keeper *k, struct sbx_error *e);

/* Serves clients until the sandbox must end. */
void sbx_keeper_serve(struct sbx_keeper *k);
/* Answers one request. A "stop" takes over *client instead. */
void sbx_keeper_answer(struct sbx_keeper *k, int *client, const struct sbx_buf *line);
