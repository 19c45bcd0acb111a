/* Mounts in a jail's root. The functions are in the order of their use. */
#pragma once

#include "sbx-boot/keeper/keeper.h"
#include "sbx-boot/mirror/mirror.h"

struct sbx_ns_root;

struct sbx_ns_mounts {
	size_t count;			  /* of the boot's attachments */
	const char *user;		  /* the image's default account, or NULL */
	int sources[SBX_MAX_ATTACHMENTS]; /* in the jail: each one's FUSE device or detached mount, or -1 */
	int handback[2];		  /* takes the copy-on-write mounts to the keeper, which saves them */
	struct sbx_graft grafts[SBX_MAX_ATTACHMENTS];
	size_t graft_count;
};

int sbx_ns_mounts_prepare(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e);
/* The two stages in the jail. */
int sbx_ns_mounts_gather(struct sbx_ns_root *r, struct sbx_error *e);
int sbx_ns_mounts_attach(struct sbx_ns_root *r, int scratch, int root, struct sbx_error *e);
/* For the second: has the mirror on line serve a FUSE device. Returns the detached mount, and its top's mode.
 */
int sbx_ns_mirror_mount(int line, int *device, struct sbx_mirror_owner owner, mode_t *mode,
    struct sbx_error *e);
/* Once the jail is ready. */
void sbx_ns_mounts_settle(struct sbx_ns_mounts *mounts);
