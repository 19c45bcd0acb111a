/*
 * Processes that read what a guest wrote. One can compute, and read and write the descriptors that it is
 * given. It can open no file (nor use fstat(3), which takes a path underneath), make no socket, signal or
 * trace nothing, and start no thread or program. It has no capabilities, is nobody in place of root, and dies
 * with the thread that started it.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

/* Confines the caller, a child of parent. Every other descriptor is closed, even 0, 1 and 2. */
int sbx_confine_self(pid_t parent, const int *fds, size_t count, struct sbx_error *e);

#define SBX_CONFINE_FDS 8

/*
 * A function to run in a confined fork. The fork's environment is wiped, but the rest of the caller's memory
 * is there to be read. So a caller that holds secrets gives it no descriptor that leads to a guest, or else
 * starts a program that calls sbx_confine_self.
 */
struct sbx_confine_plan {
	const char *name; /* for messages, such as "the reader of the archive" */
	int (*run)(void *arg, struct sbx_error *e);
	void *arg;
	int fds[SBX_CONFINE_FDS]; /* these keep their numbers, and -1 is ignored */
	size_t fd_count;
	/* Memory that run fills, and that is copied back. It is no more to be trusted than the input. */
	void *result;
	size_t result_size;
};

struct sbx_confined {
	struct sbx_confine_plan plan;
	pid_t pid;
	int report; /* readable once run has returned or the process has died */
};

int sbx_confine_start(struct sbx_confined *c, const struct sbx_confine_plan *plan, struct sbx_error *e);
/* Waits for it, and returns what run returned, with its error. A process that died is SBX_CORRUPT. */
int sbx_confine_finish(struct sbx_confined *c, struct sbx_error *e);
/* Ends it without waiting for a result. Does nothing if it is zeroed or finished. */
void sbx_confine_cancel(struct sbx_confined *c);

/* Sets e from an error that a confined process sent, which may hold any bytes. Returns -1. */
int sbx_confine_error(struct sbx_error *e, const struct sbx_error *told);
