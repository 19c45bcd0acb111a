/* A job's identity: a hash of what it says and of the defaults, and a count of the equal jobs so far. */
#pragma once

#include "json/json.h"

#define SBX_JOB_KEY_SIZE 56

struct sbx_job_keys {
	json_object *defaults;
	void *seen; /* a tree of search.h */
};

/* Sets "job_key". */
void sbx_job_keys_assign(struct sbx_job_keys *keys, json_object *job);
void sbx_job_keys_free(struct sbx_job_keys *keys);

/* Orders the nodes of a tree that each start with a key. */
int sbx_job_key_compare(const void *a, const void *b);
