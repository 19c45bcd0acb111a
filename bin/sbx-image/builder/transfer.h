/*
 * The files of a COPY, on their way from the process that can read them to the one that writes the layer.
 * Without its times, the same stream is what the step's cache key hashes.
 */
#pragma once

#include <stdio.h>

#include "layer/digest.h"
#include "sbx-image/builder/origin.h"
#include "sbx-image/rootfs.h"

enum sbx_item_kind {
	SBX_ITEM_END,	    /* of a directory's items, or of all */
	SBX_ITEM_CONTENTS,  /* a source that is a directory: its items follow */
	SBX_ITEM_ARCHIVE,   /* a source that ADD unpacks: pieces of a tar archive follow */
	SBX_ITEM_ENTRY,	    /* pieces follow a regular file, and items a directory */
	SBX_ITEM_HARD_LINK, /* its target is a path from the top of the same source */
};

/* Its name, its target and its extended attributes follow. A piece is a uint32_t size, 0 at the end, and
 * data. */
struct sbx_item {
	uint32_t kind, mode, uid, gid;
	uint32_t name_len, target_len, xattrs_len, unused;
	struct timespec mtime;
};

#define SBX_PIECE_BYTES (128 << 10)

/* send.c */
struct sbx_sending {
	struct sbx_origin origin;
	const struct sbx_list *sources;
	json_object *documents; /* each with a "name" and a "text" */
	bool unpack;		/* as ADD does */
	bool keep_links;	/* a source that is a link is sent as one */
	bool owners;		/* files keep theirs, and otherwise become root's */
	json_object *notes;	/* of the origin's layers, or NULL */
	struct stat home;	/* SBX_HOME, which is never copied */
	char *digest;		/* gets SBX_DIGEST_SIZE bytes */
};

/* With an fd of -1, only the digest is made. */
int sbx_transfer_send(const struct sbx_sending *plan, int fd, struct sbx_error *e);

/* place.c */
struct sbx_placing {
	int input;
	const char *dest;	   /* clean */
	bool into;		   /* it is a directory, even if there is none yet */
	const char *chown, *chmod; /* may be NULL */
};

/* These are fillers. The second only makes the directory, for an account that need not exist. */
int sbx_transfer_place(struct sbx_rootfs *r, void *placing, struct sbx_error *e);
int sbx_transfer_make_directory(struct sbx_rootfs *r, void *placing, struct sbx_error *e);
