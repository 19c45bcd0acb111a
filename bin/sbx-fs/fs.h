#pragma once

#include "base/units.h"
#include "cli/cli.h"
#include "json/json.h"

/* Even with every byte escaped, this much fits in a record. */
#define RECORD_READ_MAX (8 * SBX_MIB)
/* A change is a change whoever may read it. */
#define SURVEYING_USER "root"

enum { MAX_WARNINGS = 10, MAX_NAMED_SKIPS = 1000 };

struct options {
	struct sbx_cli cli;
	const struct verb *verb;
	const char *path, *to; /* the arguments */
	char **sources;	       /* all of them but the last */
	int source_count;
	const char *user, *save, *from, *since, *amend;
	struct sbx_list exclude;
	int64_t max_size, mode, count, timeout_ms, ready_fd; /* -1 unless given */
	int64_t
	    keeper_fd; /* the same. A keeper that copies a mount answers each byte on it with a connection. */
	bool recursive, json, with_git, force, rescue, gitignore, no_baseline, patch, dry_run;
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

int do_put(json_object *record, const struct options *o, struct sbx_error *e);
int do_get(json_object *record, const struct options *o, struct sbx_error *e);
int do_diff(json_object *record, const struct options *o, struct sbx_error *e);
int do_apply(json_object *record, const struct options *o, struct sbx_error *e);
int read_stored(const struct options *o, struct sbx_error *e);

/* Whether stdout takes the data rather than a record. */
bool direct(const struct options *o);
/* Adds the path that pattern is for this record to out. */
int host_path(json_object *record, const struct options *o, const char *pattern, struct sbx_buf *out,
    struct sbx_error *e);
/* In bytes, or 0 for no limit. */
int64_t most_to_fetch(const struct options *o);
/* After a refused request: says so if the agent lacks the verb. Returns -1. */
int blame_old_agent(const char *task, struct sbx_error *e);
int64_t count_skipped(json_object *record);
/* Gives that count, if it is more than have been named. */
void warn_of_more(json_object *record, size_t named);

/*
 * While a connection is guarded, a fatal signal first breaks it and waits for the release, so that
 * no draft is left on the host. Call guard_signals before any other thread starts.
 */
void guard_signals(void);
void guard(int conn);
void release(int conn);
