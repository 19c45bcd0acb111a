/*
 * The directory through which a batch and its tasks talk. A file has one writer, is complete before anybody
 * reads it, and needs no lock, so that a network file system will do.
 *
 *	batch.json	what all tasks need to know
 *	jobs		a record to a line
 *	script		what Slurm runs
 *	VERSION.tar	a snapshot
 *	done/JOB	a result that waits for its turn to be printed
 *	array-N/	for the Nth array. Once it is gone, that array's tasks can do nothing more.
 *	    list	the places of its jobs
 *	    log.TASK	a task's stderr
 *	    inbox/	JOB.began, JOB.declined and JOB.result, until the batch takes them
 */
#pragma once

#include <limits.h>

#include "json/json.h"

struct sbx_spool {
	char path[PATH_MAX];
	int dir, jobs;
	int array; /* the directory of the current one, or -1 */
	char array_path[PATH_MAX];
};

#define SBX_NO_SPOOL \
	{ \
		.dir = -1, .jobs = -1, .array = -1 \
	}

/* Where a job is in "jobs". Its number is its position in the input. */
struct sbx_place {
	uint64_t number, offset, len;
};

/* A job that a node has declined is as if it had not begun. */
enum sbx_report { SBX_BEGAN, SBX_DECLINED, SBX_RESULT };
/* result is NULL but for SBX_RESULT. */
typedef void sbx_report_taker(size_t number, enum sbx_report kind, json_object *result, void *arg);

void sbx_spool_close(struct sbx_spool *s);
json_object *sbx_spool_job(const struct sbx_spool *s, const struct sbx_place *place, struct sbx_error *e);
/* The first position in a list of count jobs that falls to this task. The next task's ends its share. */
size_t sbx_spool_share(size_t count, size_t tasks, size_t task);

/* The batch's side. */

int sbx_spool_create(struct sbx_spool *s, const char *parent, struct sbx_error *e);
/* Unique to the batch. */
const char *sbx_spool_name(const struct sbx_spool *s);
/* Whether a copy of this path would hold the spool. */
bool sbx_spool_is_within(const struct sbx_spool *s, const char *path);
/* Stores the offset and length in place. A record that is too large is cut down to an error. */
int sbx_spool_add_job(struct sbx_spool *s, json_object *job, struct sbx_place *place, struct sbx_error *e);
/* Ends the adding. */
int sbx_spool_seal(struct sbx_spool *s, json_object *description, struct sbx_error *e);
int sbx_spool_begin_array(struct sbx_spool *s, int ordinal, const struct sbx_place *places, size_t count,
    struct sbx_error *e);
void sbx_spool_end_array(struct sbx_spool *s);
/* Empties the inbox. */
void sbx_spool_collect(const struct sbx_spool *s, sbx_report_taker *take, void *arg);
/* Returns a result that was collected, and removes it. */
json_object *sbx_spool_take_result(const struct sbx_spool *s, size_t number, struct sbx_error *e);
/* Adds the last line of a task's log to out. Returns whether the task got as far as to make a log. */
bool sbx_spool_last_words(const struct sbx_spool *s, size_t task, struct sbx_buf *out);

/* A task's side. */

/* Returns the batch's description. */
json_object *sbx_spool_join(struct sbx_spool *s, const char *array_path, struct sbx_error *e);
/* Adds the places of a task's jobs to out, as an array of them. */
int sbx_spool_read_share(const struct sbx_spool *s, size_t tasks, size_t task, struct sbx_buf *out,
    struct sbx_error *e);
/* Whether the batch still waits for this array. */
bool sbx_spool_is_current(const struct sbx_spool *s);
int sbx_spool_report(const struct sbx_spool *s, size_t number, enum sbx_report kind, json_object *result,
    struct sbx_error *e);
