/*
 * A sandbox's root file system in a jail on the host: an image under a throwaway overlay. The functions are
 * in the order of their use.
 */
#pragma once

#include "image/builtin.h"
#include "image/host.h"
#include "jail/cgroup.h"
#include "jail/jail.h"
#include "sbx-boot/keeper/keeper.h"

struct sbx_ns_root {
	struct sbx_image image;	  /* or the root of a snapshot */
	char usr_layer[PATH_MAX]; /* a snapshot's changes to the host's /usr, or "" */
	struct sbx_host_layer host;
	bool builtin; /* the image is one of sbx's own, and no snapshot */
	const char *id;
	const struct sbx_idmap *ids;
	int64_t disk_bytes;
	int64_t tmpfs_bytes; /* the size of the disk if it may be in memory, else 0 */
	int64_t shm_bytes;

	int lower, usr_lower, scratch; /* opened by sbx_ns_root_gather */
	int layer, base;	       /* likewise the host's layer and its tree, or -1 */
	int disk;		       /* a detached mount to write to, or -1 */
	int mounts;		       /* with that, the jail's mount namespace */
	int tmpfs;		       /* in the jail, the disk if it is in memory, or -1 */
	int usr;		       /* the host's /usr under the sandbox's ids, or -1 */
	int handover[2];	       /* a disk in memory is made in the jail, and comes back on this */
};

/* The directory in sandboxes/ID that takes the writes, or that the disk is mounted on. */
#define SBX_NS_SCRATCH "scratch"

int sbx_ns_root_prepare(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_boot *boot,
    const struct sbx_idmap *ids, struct sbx_error *e);
/* For that: fills image and usr_layer. */
int sbx_ns_root_find(struct sbx_ns_root *r, const struct sbx_boot *boot, struct sbx_error *e);
/* Once the jail has started: notes it in m, and sends it what only the keeper can mount. */
int sbx_ns_root_send(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_jail *jail,
    struct sbx_error *e);

/* The two stages in the jail. The second returns the root, mounted. */
int sbx_ns_root_gather(struct sbx_ns_root *r, struct sbx_error *e);
int sbx_ns_root_mount(struct sbx_ns_root *r, int link, struct sbx_error *e);

struct sbx_ns_layers {
	int middle, lower;	  /* one may be -1 */
	const char *upper, *work; /* new directories in scratch, for the changes */
	/* Gives the lower files inode numbers that Node.js cannot tell apart, so none may be hard-linked. */
	bool one_device;
	bool syncs; /* fsync(2) finds out whether the host can store a write, or else does nothing */
};
int sbx_ns_overlay(const struct sbx_ns_layers *l, int scratch, struct sbx_error *e);
/* The host image's share. The first gives root on the host a /usr with the sandbox's ids, or else -1. */
int sbx_ns_host_map_usr(int userns);
int sbx_ns_host_mount(const struct sbx_ns_root *r, int link, int scratch, int root, struct sbx_error *e);

/* Once the disk has been sent or received: whether it has a limit that only a watcher can hold. */
bool sbx_ns_root_is_watched(const struct sbx_ns_root *r);
/* Once the jail is ready. Says what holds the disk's limit. */
void sbx_ns_root_settle(struct sbx_ns_root *r, struct sbx_limits *limits);
/* Copies the root as it is now into data. */
int sbx_ns_root_save(const struct sbx_ns_root *r, const struct sbx_machine *m, int data, json_object *meta,
    struct sbx_error *e);
