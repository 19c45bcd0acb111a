/*
 * A tree that is being built from hostile tar archives, by the root of a user namespace, where nobody else
 * writes. The kernel never follows a link in it: rootfs.c does, as if the tree were the root directory.
 */
#pragma once

#include "archive/reader.h"
#include "sbx-image/owners.h"

#define SBX_IMAGE_MAX_DEPTH 128
#define SBX_IMAGE_MAX_ENTRIES 2000000

/* Of all archives so far, with what later ones delete. */
struct sbx_tally {
	int64_t max_bytes, bytes, entries;
	int64_t layers, skipped;
};

struct sbx_rootfs {
	int root;     /* the tree, or an overlay that writes to it */
	bool stacked; /* something was there before the current archive */
	bool alone;   /* this host cannot put another layer on it without copying it */
	struct sbx_tally tally;
	struct sbx_map own; /* the paths that the current layer made, which its whiteouts spare */
	struct sbx_notes notes;
};

#define SBX_AUTOROOTFS SBX_AUTO(sbx_rootfs_free)
#define SBX_NO_ROOTFS \
	{ \
		.root = -1 \
	}

/* A directory in it. */
struct sbx_place {
	int fd, depth;
	struct sbx_buf path; /* free of links: "" or "/usr/lib" */
};

#define SBX_AUTOPLACE SBX_AUTO(sbx_place_free)
void sbx_place_free(struct sbx_place *p);

/* rootfs.c */

/* Makes the tree, unless it is there. */
int sbx_rootfs_begin(struct sbx_rootfs *r, int variant, const char *name, struct sbx_tally tally,
    struct sbx_error *e);
/* Writes the notes. */
int sbx_rootfs_finish(struct sbx_rootfs *r, int variant, struct sbx_error *e);
void sbx_rootfs_free(struct sbx_rootfs *r);

/* Counts something against the limits, before it is made. */
int sbx_tally_charge(struct sbx_tally *t, int64_t entries, int64_t bytes, struct sbx_error *e);
/* Returns 1 with the directory at path. If there is none it makes one, or else returns 0. */
int sbx_rootfs_find(struct sbx_rootfs *r, const char *path, bool make, struct sbx_place *p,
    struct sbx_error *e);
/* Notes that the current layer made name in p. */
int sbx_rootfs_note_made(struct sbx_rootfs *r, struct sbx_place *p, const char *name, struct sbx_error *e);
/* Removes what earlier layers have at name in p, or with NULL all that they have in p. */
int sbx_rootfs_hide(struct sbx_rootfs *r, struct sbx_place *p, const char *name, struct sbx_error *e);

/* layer.c */

struct sbx_layer {
	/* The archive's next bytes, which last until the next call. Returns 0 at the end. */
	ssize_t (*read)(void *arg, const void **data, struct sbx_error *e);
	void *arg;
	bool stacked; /* one of an image's layers: it has whiteouts, and a digest vouches for its end */
	bool stored;  /* it is a stored layer, with the whiteouts and opaque directories of overlayfs */
	bool packed;  /* every name starts with SBX_TOP */
	/* May change those of each entry first. The path starts with a slash. */
	void (*amend)(void *arg, const char *path, struct sbx_attrs *attrs);
	void *amend_arg;
	/* May pass over an entry. */
	bool (*skip)(void *arg, const struct sbx_entry *entry);
	void *skip_arg;
};

/* An uncompressed archive in a file, and the function that reads one as above. */
struct sbx_stored_tar {
	int fd;
	off_t offset;
	char block[1 << 16];
};
ssize_t sbx_stored_tar_read(void *tar, const void **data, struct sbx_error *e);

/* Reads it to the very end. */
int sbx_layer_apply(struct sbx_rootfs *r, const struct sbx_layer *layer, struct sbx_error *e);
