#include "sbx-boot/provider/ns_root.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "jail/mount.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/provider/disk.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/volumes.h"
#include "state/home.h"
#include "wire/unix.h"

enum { FD_DISK, FD_USR, MOUNT_FDS };

int
sbx_ns_root_prepare(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_boot *boot,
    const struct sbx_idmap *ids, struct sbx_error *e)
{
	const struct sbx_limits *limits = &boot->limits;

	/* The jail uses the tmpfs only if it gets no disk. A large one would leave the workload no memory. */
	bool fits = limits->memory.value == 0 || limits->disk.value <= limits->memory.value / 2;

	*r = (struct sbx_ns_root){ .id = m->id,
		.ids = ids,
		.disk_bytes = limits->disk.value,
		.tmpfs_bytes = limits->disk.asked && fits ? limits->disk.value : 0,
		.shm_bytes = sbx_shm_bytes(limits),
		.builtin = boot->snapshot.dir == -1 && sbx_image_is_builtin(boot->image),
		.host.dir = -1,
		.disk = -1,
		.tmpfs = -1,
		.handover = { -1, -1 } };
	if (sbx_ns_root_find(r, boot, e) == -1 ||
	    (r->image.host_usr && sbx_host_layer_open(ids, &r->host, e) == -1) ||
	    (r->host.mirrored && sbx_mounts_mirror_system(e) == -1))
		return -1;
	m->config = r->image.config;
	/* The sandbox's root writes in there. The sandbox's own directory keeps other users out. */
	if (mkdirat(m->dir, SBX_NS_SCRATCH, 0700) == -1 || fchmodat(m->dir, SBX_NS_SCRATCH, 0777, 0) == -1 ||
	    (r->tmpfs_bytes != 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, r->handover) == -1))
		return sbx_fail(e, errno, "prepare sandboxes/%s", m->id);
	return sbx_ns_mounts_prepare(r, m, boot, e);
}

/* The keeper holds the disk and the jail's mounts until it exits, so that "stop" does not wait for their
 * release. */
int
sbx_ns_root_send(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_jail *jail,
    struct sbx_error *e)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/user", jail->pid);
	m->userns = open(path, O_RDONLY | O_CLOEXEC);
	m->ended = jail->pidfd;
	sbx_closep(&r->handover[1]);

	SBX_AUTOCLOSE int usr = r->image.host_usr ? sbx_ns_host_map_usr(m->userns) : -1;
	if (r->disk_bytes != 0 && (r->disk = sbx_disk_loop(m->dir, r->disk_bytes, r->ids, e)) == -1 &&
	    e->code != SBX_UNSUPPORTED)
		return -1;
	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", jail->pid);
	r->mounts = r->disk != -1 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	sbx_jail_send(jail, (int[]){ [FD_DISK] = r->disk, [FD_USR] = usr }, MOUNT_FDS);
	return sbx_leftover_process(m->dir, jail->pid, e);
}

int
sbx_ns_root_gather(struct sbx_ns_root *r, struct sbx_error *e)
{
	const struct sbx_stack *stack = &r->image.stack;
	char path[64];

	snprintf(path, sizeof(path), "sandboxes/%s/" SBX_NS_SCRATCH, r->id);
	if (sbx_stack_open(stack, AT_FDCWD, 0, stack->count, "root", &r->lower, e) == -1)
		return -1;
	r->layer = -1;
	if (r->image.host_usr &&
	    ((r->layer = open(r->host.path, SBX_O_PATH)) == -1 ||
		sbx_view_add(&r->lower, r->layer, SBX_LAYER_TREE) == -1))
		return sbx_fail(e, errno, "open %s", r->host.path);
	if (r->image.host_usr &&
	    sbx_stack_open(stack, AT_FDCWD, sbx_stack_images(stack), stack->count, "usr", &r->usr_lower, e) ==
		-1)
		return -1;
	if ((r->scratch = open(path, SBX_O_PATH)) == -1)
		return sbx_fail(e, errno, "open %s", path);
	return sbx_ns_mounts_gather(r, e);
}

static int
open_scratch(const struct sbx_ns_root *r, struct sbx_error *e)
{
	char size[24], inodes[24];
	const char *options[] = { "size", size, "nr_inodes", inodes, "mode", "700", NULL };

	if (r->disk == -1 && r->tmpfs_bytes == 0)
		return r->scratch;
	snprintf(size, sizeof(size), "%lld", (long long)r->tmpfs_bytes);
	snprintf(inodes, sizeof(inodes), "%lld", (long long)r->tmpfs_bytes / 4096);

	int disk = r->disk != -1 ? r->disk : sbx_mount_new("tmpfs", options, MOUNT_ATTR_NODEV, e);
	return disk == -1 || sbx_mount_attach(disk, r->scratch, "", e) == -1 ? -1 : disk;
}

static bool
in_memory(const struct sbx_ns_root *r)
{
	return r->disk == -1 && r->tmpfs_bytes != 0;
}

int
sbx_ns_root_mount(struct sbx_ns_root *r, int link, struct sbx_error *e)
{
	int fds[MOUNT_FDS];

	if (sbx_jail_receive(link, fds, MOUNT_FDS, e) == -1)
		return -1;
	r->disk = fds[FD_DISK];
	r->usr = fds[FD_USR];

	int scratch = open_scratch(r, e);
	if (scratch == -1)
		return -1;
	if (in_memory(r))
		r->tmpfs = scratch;

	struct sbx_overlay overlay = { .lower = &r->lower,
		.dir = scratch,
		.upper = "upper",
		.work = "work",
		.syncs = r->disk != -1,
		.one_device = r->builtin && scratch != r->scratch };
	SBX_AUTOCLOSE int root = sbx_overlay_mount(&overlay, e);
	if (root == -1 || sbx_mount_attach(root, r->lower.dirs[0], "", e) == -1 ||
	    (r->image.host_usr && sbx_ns_host_mount(r, link, scratch, root, e) == -1) ||
	    sbx_ns_mounts_attach(r, scratch, root, e) == -1)
		return -1;
	if (in_memory(r) && sbx_send_fds(r->handover[1], "", 1, &scratch, 1) == -1)
		return sbx_fail(e, errno, "hand over the sandbox's disk");
	return sbx_take_fd(&root);
}

bool
sbx_ns_root_is_watched(const struct sbx_ns_root *r)
{
	return r->disk == -1 && r->tmpfs_bytes == 0 && r->disk_bytes != 0;
}

int
sbx_ns_root_paced_mib(const struct sbx_ns_root *r)
{
	if (sbx_ns_root_is_watched(r))
		return (int)SBX_MIN((r->disk_bytes + SBX_MIB - 1) / SBX_MIB, INT_MAX);
	return sbx_volumes_are_watched() ? INT_MAX : 0;
}

void
sbx_ns_root_settle(struct sbx_ns_root *r, struct sbx_limits *limits)
{
	char byte;

	limits->disk.held_by = in_memory(r) ? "tmpfs" : r->disk != -1 ? "device" : "watcher";
	if (in_memory(r))
		sbx_recv_fds(r->handover[0], &byte, 1, &r->disk, 1);
	sbx_closep(&r->handover[0]);
	if (r->host.mirrored)
		sbx_closep(&SBX_SYSTEM_MOUNT->line);
	sbx_ns_mounts_settle(&r->attached);
}
