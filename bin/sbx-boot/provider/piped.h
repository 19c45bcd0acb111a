/* What the providers share whose agent is reached through its stdin and stdout. */
#pragma once

#include "sbx-boot/keeper/keeper.h"

struct sbx_piped {
	int from, to; /* sockets: the agent's stdout and its stdin, which may be the same */
	int errors;   /* its stderr, and its runtime's */
	const char *runtime;
	/* Makes from and errors end. It can be called from any thread, and again. */
	void (*cut)(void);
	/* Why the runtime has ended, if that is known, or NULL. May be NULL itself. */
	const char *(*cause)(void);
};

/* Returns once the agent has spoken. A runtime that ends before that is SBX_UNSUPPORTED. */
int sbx_piped_start(struct sbx_machine *m, const struct sbx_piped *plan, struct sbx_error *e);
int sbx_piped_dial(struct sbx_machine *m, struct sbx_error *e);
/* From here on, the loss of the link is no failure. */
void sbx_piped_expect_end(void);
/* Cuts the link, and waits for its thread. */
void sbx_piped_halt(void);
