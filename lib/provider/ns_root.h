/* The root file system of an ns sandbox: an image under a throwaway overlay. */
#pragma once

#include "boot/options.h"
#include "image/builtin.h"

struct sbx_ns_root {
	struct sbx_image image;	  /* or the root of a snapshot */
	char usr_layer[PATH_MAX]; /* a snapshot's changes to the host's /usr, or "" */
	const char *id;
	int64_t tmpfs_bytes; /* the size of the disk if it is to be in memory, else 0 */
	int64_t shm_bytes;

	int lower, usr_lower, scratch; /* opened by sbx_ns_root_gather */
	int disk;		       /* a detached mount to write to, or -1 */
	int usr;		       /* the host's /usr under the sandbox's ids, or -1 */
};

/* The directory in sandboxes/ID that takes the writes, or that the disk is mounted on. */
#define SBX_NS_SCRATCH "scratch"

/* Fills image and usr_layer. */
int sbx_ns_root_find(struct sbx_ns_root *r, const struct sbx_boot *boot, const struct sbx_idmap *ids,
    struct sbx_error *e);

struct sbx_ns_save {
	const struct sbx_idmap *ids;
	int userns, sandbox, data;
	json_object *meta;
};
/* Copies the root as it is now into data. */
int sbx_ns_root_save(const struct sbx_ns_root *r, const struct sbx_ns_save *to, struct sbx_error *e);

/* For root on the host: a view of /usr that an overlay can write over, or -1 if there is none. */
int sbx_ns_mapped_usr(int userns);

/* The two stages in the jail. The second ends inside the new root, with scratch the disk that it uses. */
int sbx_ns_root_gather(struct sbx_ns_root *r, struct sbx_error *e);
int sbx_ns_root_enter(struct sbx_ns_root *r, struct sbx_error *e);
