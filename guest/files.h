/* The parts of the file operations. */
#pragma once

#include "account.h"
#include "agent.h"

/* Ends the name of a draft that is to replace a file, so that a watcher can tell. */
#define REPLACING '~'

struct target {
	const char *path;
	/*
	 * An absolute path that does not start with --fs-root. It is looked up below that all the
	 * same, but was probably meant otherwise, so no directories are made for it.
	 */
	bool stray;
	const struct account *account;

	/* If root acts for the account, way.c has found these. Otherwise dir is -1. */
	int dir;
	struct sbx_buf name;
};

/* The reply has been sent. Each returns the fields of the END frame in result. */
typedef int verb(struct call *call, const struct target *t, json_object *result, struct sbx_error *e);

verb do_stat, do_ls, do_watch;

/* Describes the file at path. The request's "detail" asks for more, and is the prefix of the attributes to
 * show. */
json_object *entry_of(json_object *request, const struct account *a, const char *path, struct sbx_error *e);
/* Gives a new file the request's "attributes". */
int entry_set_attributes(json_object *request, int fd, const char *path, struct sbx_error *e);

/* Sets t->dir and t->name, and makes the directories on the way, unless a link there is not root's. */
int way_make(struct target *t, struct sbx_error *e);
/* Makes a directory that belongs to the account. Returns -1 with errno set. */
int way_mkdir(int dir, const char *name, const struct account *a);
