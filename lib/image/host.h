/* What the host image takes from the host besides /usr, and what it keeps from showing. */
#pragma once

#include <sys/stat.h>

#include "base/buf.h"
#include "image/image.h"

/*
 * A layer is a directory in $SBX_HOME/host. Its tree lies below that of the image or the snapshot, so that
 * both get the /etc that goes with today's /usr.
 */
struct sbx_host_layer {
	char path[SBX_NAME_SIZE]; /* relative to $SBX_HOME */
	int dir;		  /* locked against removal until this process ends */
	bool mirrored;		  /* the sandbox is the caller, and FUSE is to keep private files from it */
};

#define SBX_LAYER_TREE "root"
#define SBX_LAYER_EMPTY_DIR "empty"
#define SBX_LAYER_EMPTY_FILE "blank"
/* The survey's "own", each ended by a NUL. */
#define SBX_LAYER_OWN "own"

/* Finds the layer for these ids, and makes a new one if the host has changed. */
int sbx_host_layer_open(const struct sbx_idmap *ids, struct sbx_host_layer *layer, struct sbx_error *e);

/* Paths are the host's, and absolute. */
struct sbx_host_survey {
	struct sbx_list links;	 /* where links lead into /etc */
	struct sbx_list own;	 /* the caller may have more rights there than others, and so below */
	struct sbx_list sources; /* a change to one of these calls for a new survey */
};

/* Walks /usr and sbx_host_parts. Only with own does it fill that list, which takes a look at every file. */
void sbx_host_survey(struct sbx_host_survey *s, bool own);
/* Adds to out what the caller can read at path or below it, and other accounts cannot. */
int sbx_host_find_private(const char *path, struct sbx_list *out, struct sbx_error *e);
/* Where a link in the directory dir leads, going by the text alone. Returns false if that is too long. */
bool sbx_host_resolve(const char *dir, const char *target, char path[PATH_MAX]);
/* Whether group and others have all of these rights, which are given as for others. */
bool sbx_host_grants(const struct stat *st, mode_t rights);
/* Whether an account with no part in it can read a file, or list and enter a directory. */
bool sbx_host_is_public(const struct stat *st);

/* Makes etc in root, and adds to the survey's sources. */
int sbx_host_copy_etc(int root, struct sbx_host_survey *s, struct sbx_error *e);

/* Whether a path below /etc, such as "ssh/ssh_config", stays out whatever it holds. */
bool sbx_host_is_barred(const char *path);
/*
 * Copies a text without its comments, and without each setting that may hold a credential. Returns false if
 * it is no text, or if there is no telling where such a setting ends.
 */
bool sbx_host_screen(const char *text, size_t len, struct sbx_buf *out);
