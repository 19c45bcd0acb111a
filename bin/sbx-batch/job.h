/* A job: a record whose fields are named after the options of sbx-run. See sbx-batch(1). */
#pragma once

#include "cli/run.h"
#include "spec/spec.h"

enum sbx_job_step { SBX_STEP_BOOT, SBX_STEP_POLICY, SBX_STEP_EXEC, SBX_STEP_GET, SBX_STEP_OWN };

struct sbx_job_option {
	const char *name; /* NULL ends the table */
	int value;	  /* what getopt returns for it */
	bool of_spec;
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

enum {
	SBX_JOB_MAX_OPTIONS = 128,
	SBX_OPT_JOB = 0x180,
	SBX_NOT_FOR_JOBS = SBX_UNIQUE | SBX_NO_RUN | SBX_NO_JOB
};

/* The options of a command and its files, and after sbx_job_options_init those of the spec too. */
extern struct sbx_job_option sbx_job_options[SBX_JOB_MAX_OPTIONS];
void sbx_job_options_init(void);

/* The arguments for each tool that a job needs. */
struct sbx_plan {
	struct sbx_list boot, exec;
	struct sbx_list user, from; /* one word or none */
	json_object *command;	    /* the fields that sbx-exec reads */
	struct sbx_run steps;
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
	void (*grows)(void *arg);  /* told before much output goes into the result. May be NULL. */
	void *arg;
};

/* Runs it in a sandbox that this process owns, and sets the result's fields in it. */
int sbx_job_run(json_object *job, struct sbx_plan *plan, const struct sbx_job_host *host,
    struct sbx_error *e);
/* Removes the fields that an earlier run has set. */
void sbx_job_reset(json_object *job);
/* Whether a result is the command's own doing, so that there is no reason to run it again. */
bool sbx_job_finished(json_object *result);
