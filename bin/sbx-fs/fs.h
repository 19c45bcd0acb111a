#pragma once

#include "cli/cli.h"
#include "json/json.h"

struct options {
	struct sbx_cli cli;
	const struct verb *verb;
	const char *path, *to; /* the arguments */
	const char *user;
	int64_t max_size, mode, count, timeout_ms, ready_fd; /* -1 unless given */
	bool recursive, json, with_git, force, rescue;
};

struct verb {
	const char *name;
	int arguments;
	const char *options; /* the letters of those that only some verbs take */
	int (*run)(json_object *record, const struct options *o, struct sbx_error *e);
	bool prints; /* in direct mode, stdout is its own */
	const char *const *results;
};

/* A NULL name ends the list. */
extern const struct verb verbs[];

/*
 * While a connection is guarded, a fatal signal first breaks it and waits for the release, so that
 * no draft is left on the host. Call guard_signals before any other thread starts.
 */
void guard_signals(void);
void guard(int conn);
void release(int conn);
