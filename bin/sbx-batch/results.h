/* The file of finished jobs, a record to a line. It stays locked while it is open. Safe among threads. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "json/json.h"

struct sbx_results {
	int fd; /* with -1, nothing is kept */
	const char *path;
	void *index; /* a tree of search.h, of the lines that were there at the start */
	pthread_mutex_t lock;
	off_t size;
	bool broken;
};

#define SBX_NO_RESULTS \
	{ \
		.fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER \
	}

int sbx_results_open(struct sbx_results *r, const char *path, struct sbx_error *e);
/* If the job has finished before, adds the stored result's fields to it. */
bool sbx_results_recall(const struct sbx_results *r, json_object *job);
/* Adds a result if it is a finished job's. The first failure is said on stderr, and ends the adding. */
void sbx_results_add(struct sbx_results *r, json_object *result);
/* Returns whether all that was added is stored. */
bool sbx_results_close(struct sbx_results *r);

/* Parses the record that these bytes of a file hold. */
json_object *sbx_record_at(int fd, off_t offset, size_t len, struct sbx_error *e);
