/* $SBX_HOME, the directory that holds all state. */
#pragma once

#include "json/json.h"

/* The version of a stored record, and that of one which lies on other layers. */
#define SBX_FORMAT 1
#define SBX_LAYERED_FORMAT 2

/* For messages. */
#define SBX_HOST_DISK "the host's disk, which holds SBX_HOME,"
#define SBX_HOST_DISK_FAILED \
	SBX_HOST_DISK " was full or has failed, and could not store what the sandbox had written"

/* An absolute path, or NULL if there is no telling where. */
const char *sbx_home_path(void);
/* Opens a directory of the home, or with "." the home itself. Both are made on first use. */
int sbx_home_open(const char *name, struct sbx_error *e);
/* From here on they are not, so that a process that is ending does not bring back a home that was deleted. */
void sbx_home_stop_making(void);
/* The same, and waits for an exclusive lock on it. */
int sbx_home_lock(const char *name, struct sbx_error *e);
/* For what must work on a full disk, where a directory cannot be made only to find it empty. */
bool sbx_home_lacks(const char *path);
/* Lists what such a directory holds, except for names that start with a dot. */
int sbx_home_names(const char *name, struct sbx_list *names, struct sbx_error *e);
/* Opens name in dir, making it private to the caller if it is missing. */
int sbx_private_dir(int dir, const char *name, int flags, struct sbx_error *e);

/* Reads a stored record, and refuses one from a newer release. what names its owner in errors. */
json_object *sbx_stored_load(int dir, const char *name, const char *what, struct sbx_error *e);
json_object *sbx_stored_parse(const struct sbx_buf *text, const char *name, const char *what,
    struct sbx_error *e);
/*
 * After a failure of those: whether the record is missing or damaged for good. If not, it is a newer
 * release's or could not be read just now, and nothing may be removed for want of it.
 */
bool sbx_stored_is_lost(const struct sbx_error *e);
/* Reads a link's text, which is "" if there is no such link. */
int sbx_stored_link(int dir, const char *name, char *text, size_t size, struct sbx_error *e);
