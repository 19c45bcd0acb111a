/* A process that waits beside a copy, and removes the copy's drafts if the copying process is killed. */
#pragma once

#include <sys/types.h>

struct sbx_janitor {
	pid_t pid; /* 0 unless it runs */
	int lifeline;
};

/* Looks after the drafts in dir, and in the tree top there. Where it cannot start, the copy does without. */
void sbx_janitor_start(struct sbx_janitor *j, int dir, const char *top);
/* For when the drafts are gone. */
void sbx_janitor_dismiss(struct sbx_janitor *j);
