/* A job: a record whose fields are named after the options of sbx-run. See sbx-batch(1). */
#pragma once

#include "json/json.h"

enum sbx_job_step { SBX_STEP_BOOT, SBX_STEP_EGRESS, SBX_STEP_EXEC, SBX_STEP_GET, SBX_STEP_OWN };

struct sbx_job_option {
	const char *name; /* NULL ends the table */
	char letter;	  /* or 0 */
	enum sbx_job_step step;
	enum {
		SBX_JOB_TEXT,
		SBX_JOB_AMOUNT,
		SBX_JOB_FLAG,
		SBX_JOB_LIST,
		SBX_JOB_LABELS,
		SBX_JOB_ENV,
		SBX_JOB_ENV_FILE, /* its words are the variables that the files hold */
	} type;
};

extern const struct sbx_job_option sbx_job_options[];

/* The arguments for each tool that a job needs. */
struct sbx_plan {
	struct sbx_list boot, egress, exec; /* the second is empty if there is no network */
	struct sbx_list puts, gets;	    /* each source, followed by its destination */
	struct sbx_list getting;	    /* the options of each get */
	struct sbx_list user, from;	    /* one word or none */
	json_object *command;		    /* the fields that sbx-exec reads */
};

#define SBX_AUTOPLAN SBX_AUTO(sbx_plan_free)

/* job.c. Settings are an object with an array of words for each option that was given. */

/* word is NULL for a flag. */
void sbx_settings_add(json_object *settings, const struct sbx_job_option *option, const char *word);
/* Returns the job's own settings. */
json_object *sbx_job_settings(json_object *job, struct sbx_error *e);

/* spelling.c: refuses a field that looks as if it was meant to confine the job. */
int sbx_job_check_spelling(const char *field, struct sbx_error *e);

/* plan.c */

/* Threads may share the defaults. */
int sbx_job_plan(json_object *job, json_object *defaults, struct sbx_plan *plan, struct sbx_error *e);
/* Adds --NAME=WORD for each of a step's settings. */
void sbx_step_arguments(json_object *settings, enum sbx_job_step step, struct sbx_list *argv);
void sbx_plan_free(struct sbx_plan *plan);

/* run.c */

struct sbx_job_host {
	const char *snapshot;	   /* the name that the job's "from" has here, or NULL for the same */
	bool (*wanted)(void *arg); /* asked before files are copied out. May be NULL. */
	void *arg;
};

/* Runs it in a sandbox that this process owns, and sets the result's fields in it. */
int sbx_job_run(json_object *job, struct sbx_plan *plan, const struct sbx_job_host *host,
    struct sbx_error *e);
/* Removes the fields that an earlier run has set. */
void sbx_job_reset(json_object *job);
/* Whether a result is the command's own doing, so that there is no reason to run it again. */
bool sbx_job_finished(json_object *result);
