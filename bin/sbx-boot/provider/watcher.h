/*
 * Starts a jail's watcher (guest/usage.h), which holds the limits that the kernel does not, and ends the
 * sandbox when it says so. The functions are in the order of their use.
 */
#pragma once

#include "sbx-boot/provider/ns_root.h"

struct sbx_watcher {
	int64_t memory; /* the limit to hold, or 0 */
	bool whole;	/* it ends the sandbox, where otherwise the largest processes are killed */
	int line[2];

	/* In the jail. Each may be -1. */
	int proc, files;
	int tally, bell; /* for the agent, as --tally and --tasks */
	int claims;	 /* for the supervisor: see guest/allocations.h */
};

int sbx_watcher_prepare(struct sbx_watcher *w, struct sbx_error *e);
bool sbx_watcher_is_needed(const struct sbx_watcher *w, const struct sbx_ns_root *root);
int sbx_watcher_threads(const struct sbx_watcher *w, const struct sbx_ns_root *root);

/* In the jail: the first before it pivots, and the second after. They do nothing if nothing is to be watched.
 */
int sbx_watcher_gather(struct sbx_watcher *w, const struct sbx_ns_root *root, struct sbx_error *e);
int sbx_watcher_start(struct sbx_watcher *w, const struct sbx_ns_root *root, int agent, struct sbx_error *e);

/* In the keeper, once the root has settled. */
int sbx_watcher_listen(struct sbx_watcher *w, const struct sbx_ns_root *root, struct sbx_machine *m,
    const struct sbx_jail *jail, const struct sbx_limits *limits, struct sbx_error *e);
/* A provider's reprieve. The second is for a container, whose agent is its watcher. */
int sbx_watcher_reprieve(struct sbx_machine *m, struct sbx_error *e);
int sbx_watcher_reprieve_container(struct sbx_machine *m, const struct sbx_limits *limits,
    struct sbx_error *e);

/* Why a sandbox ends that is past the one limit or the other. The text lasts until the next call. */
const char *sbx_watcher_explain(const struct sbx_limits *limits, bool disk);
