/* A process that removes the drafts of this one, if this one is killed. */
#pragma once

#include "image/store.h"

struct sbx_sweeper {
	pid_t pid; /* 0 until there is a draft */
	int drafts;
};

/* sbx_version_draft, under its watch. */
int sbx_sweeper_draft(struct sbx_sweeper *s, struct sbx_version *v, struct sbx_error *e);
/* Ends it, and sweeps now. */
void sbx_sweeper_finish(struct sbx_sweeper *s);
