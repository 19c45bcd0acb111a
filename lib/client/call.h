/* Running a program to its end, with the caller's environment. Safe among threads. */
#pragma once

#include "json/json.h"

struct sbx_outcome {
	int status; /* as a shell would give it */
	struct sbx_buf out, err;
};

#define SBX_AUTOOUTCOME SBX_AUTO(sbx_outcome_free)
void sbx_outcome_free(struct sbx_outcome *o);

/*
 * Gives it these as stdin and stdout. With -1 the first is empty, and the second is kept in the outcome.
 * Fails, with what the program said on stderr, unless its status is 0.
 */
int sbx_call_program(const char *path, char *const argv[], int in, int out, struct sbx_outcome *o,
    struct sbx_error *e);
/* The same for one of sbx's own tools, or for one with an absolute path that takes their place. */
int sbx_call_tool(char *const argv[], int in, int out, struct sbx_outcome *o, struct sbx_error *e);
/* Stores the record that the tool prints, and fails if that has an error. */
int sbx_call_for_record(char *const argv[], int in, json_object **output, struct sbx_error *e);
/* Its second half, for a call that has returned result and whose output the caller has taken. */
int sbx_call_take_record(const char *tool, int result, const struct sbx_buf *printed, json_object **output,
    struct sbx_error *e);
/* Returns that record, or an empty one if there is none, or NULL after a failure. input may be NULL. */
json_object *sbx_call_with(char *const argv[], json_object *input, struct sbx_error *e);
