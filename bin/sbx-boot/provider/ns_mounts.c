#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "jail/accounts.h"
#include "jail/mount.h"
#include "sbx-boot/fuse.h"
#include "sbx-boot/mirror/mirror.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/ns_root.h"
#include "sbx-boot/provider/volumes.h"
#include "wire/message.h"
#include "wire/unix.h"

/* Where an attachment goes, as the sandbox's own links and accounts have it. */
struct place {
	int dir;
	char path[PATH_MAX];
	struct sbx_mirror_owner owner;
};

int
sbx_ns_mounts_prepare(struct sbx_ns_root *r, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e)
{
	struct sbx_ns_mounts *mounts = &r->attached;
	json_object *config = m->config != NULL ? m->config : sbx_json_get(boot->spec, "config");
	const char *user = sbx_json_str(config, "user");

	*mounts = (struct sbx_ns_mounts){ .count = boot->attachments.count,
		.user = user == NULL && m->config != NULL ? "0" : user,
		.handback = { -1, -1 } };
	if (mounts->count > 0 &&
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, mounts->handback) == -1)
		return sbx_fail(e, errno, "prepare the mounts");
	return sbx_mounts_prepare(m, boot, true, e);
}

/* A directory is bound twice, so that the watcher has a view in which ".." leads nowhere. */
static int
gather_volume(struct sbx_taken_volume *v, struct sbx_error *e)
{
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV };
	char path[PATH_MAX];

	if (v->form == SBX_FORM_DEVICE)
		return v->fd;
	sbx_volume_path(v, path);
	if ((v->fd = sbx_mount_view(path, e)) == -1 || v->given->read_only)
		return v->fd;

	SBX_AUTOCLOSE int mount = sbx_mount_clone(path, e);
	if (mount != -1 && mount_setattr(mount, "", AT_EMPTY_PATH, &attr, sizeof(attr)) == -1)
		return sbx_fail(e, errno, "bind %s", path);
	return sbx_take_fd(&mount);
}

int
sbx_ns_mounts_gather(struct sbx_ns_root *r, struct sbx_error *e)
{
	char path[64];

	for (size_t i = 0; i < r->attached.count; i++) {
		int *source = &r->attached.sources[i];
		struct sbx_taken_volume *volume = sbx_volume_of(sbx_mounts[i].given);

		*source = -1;
		if (volume != NULL && (*source = gather_volume(volume, e)) == -1)
			return -1;
		snprintf(path, sizeof(path), "sandboxes/%s/%s", r->id, sbx_mounts[i].copy);
		if (sbx_mounts[i].way == SBX_WAY_MIRROR && (*source = sbx_fuse_open()) == -1)
			return sbx_fail(e, errno, "open /dev/fuse");
		if (sbx_mounts[i].way == SBX_WAY_BIND && (*source = sbx_mount_view(path, e)) == -1)
			return -1;
	}
	return 0;
}

static int
find_owner(const struct sbx_ns_root *r, struct sbx_mirror_owner *owner, struct sbx_error *e)
{
	const char *user = r->attached.user;
	struct sbx_passwd pw = { .uid = SBX_USER_ID, .gid = SBX_USER_ID };
	bool grouped;

	if (r->ids->several &&
	    sbx_account_find(user != NULL ? user : "user", user != NULL, &pw, &grouped, e) == -1)
		return -1;
	*owner = (struct sbx_mirror_owner){ pw.uid, pw.gid };
	return 0;
}

static int
check_place(struct sbx_place place, struct sbx_error *e)
{
	for (const struct sbx_mount *m = sbx_mounts; m < sbx_mounts + SBX_COUNT(sbx_mounts); m++)
		if (m->place != NULL &&
		    sbx_places_check((struct sbx_place){ m->given->dest, m->place }, place, e) == -1)
			return -1;
	return sbx_place_check(place, e);
}

/* A new directory is the account's, as it would be if the workload had made it. */
static int
make_place(const struct sbx_ns_root *r, const char *dest, struct place *p, struct sbx_error *e)
{
	if (find_owner(r, &p->owner, e) == -1)
		return -1;
	for (const char *end = dest; *end != '\0';) {
		end = strchrnul(end + 1, '/');
		snprintf(p->path, sizeof(p->path), "%.*s", (int)(end - dest), dest);
		if (access(p->path, F_OK) == -1 &&
		    (mkdir(p->path, 0755) == -1 || chown(p->path, p->owner.uid, p->owner.gid) == -1))
			return sbx_fail(e, errno, "make %s to mount on", p->path);
	}
	if (realpath(dest, p->path) == NULL || (p->dir = open(p->path, SBX_O_PATH | O_DIRECTORY)) == -1)
		return sbx_fail(e, errno, "mount on %s", dest);
	if (check_place((struct sbx_place){ dest, p->path }, e) == -1)
		return -1;
	/* This puts it and its parents among the sandbox's changes, where a snapshot looks for them. */
	utimensat(AT_FDCWD, p->path, NULL, 0);
	return 0;
}

static int
find_place(const struct sbx_ns_root *r, int root, const char *dest, struct place *p, struct sbx_error *e)
{
	SBX_AUTOCLOSE int outside = open("/", SBX_O_PATH);

	if (outside == -1 || fchdir(root) == -1 || chroot(".") == -1)
		return sbx_fail(e, errno, "enter the sandbox's root");

	int result = make_place(r, dest, p, e);
	return fchdir(outside) == 0 && chroot(".") == 0 ? result :
							  sbx_fail(e, errno, "leave the sandbox's root");
}

static int
add_overlay(const struct sbx_ns_root *r, size_t i, int scratch, int lower, mode_t mode, const struct place *p,
    struct sbx_error *e)
{
	char upper[32], work[32];

	snprintf(upper, sizeof(upper), "%s-upper", sbx_mounts[i].copy);
	snprintf(work, sizeof(work), "%s-work", sbx_mounts[i].copy);
	if (mkdirat(scratch, upper, 0700) == -1 ||
	    fchownat(scratch, upper, p->owner.uid, p->owner.gid, 0) == -1 ||
	    fchmodat(scratch, upper, mode, 0) == -1)
		return sbx_fail(e, errno, "make room for the changes to %s", p->path);

	SBX_AUTOCLOSE int overlay =
	    sbx_overlay_mount(&(struct sbx_overlay){ .lower = &(struct sbx_view){ 1, { lower } },
				  .dir = scratch,
				  .upper = upper,
				  .work = work,
				  .syncs = r->disk != -1 },
		e);
	if (overlay == -1 || sbx_mount_attach(overlay, lower, "", e) == -1)
		return -1;

	/* Without what is mounted in it later. */
	SBX_AUTOCLOSE int bare = open_tree(overlay, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (bare == -1 || sbx_send_fds(r->attached.handback[1], p->path, strlen(p->path), &bare, 1) == -1)
		return sbx_fail(e, errno, "hand over %s", p->path);
	return 0;
}

/* The device is closed here, since if the mirror dies its requests must fail, and not wait for us. */
int
sbx_ns_mirror_mount(int line, int *device, struct sbx_mirror_owner owner, mode_t *mode, struct sbx_error *e)
{
	SBX_AUTOCLOSE int taken = sbx_take_fd(device);
	SBX_AUTOCLOSE int mirror = sbx_fuse_mount_tree(taken, e);
	SBX_AUTOPUT json_object *reply = mirror != -1 ? sbx_reply_read(line, SBX_NEVER, NULL, e) : NULL;

	if (reply == NULL)
		return -1;
	if (sbx_send_fds(line, &owner, sizeof(owner), &taken, 1) == -1)
		return sbx_fail(e, errno, "start a mirror");
	*mode = (mode_t)sbx_json_int(reply, "mode", 0);
	return sbx_take_fd(&mirror);
}

static int
attach_mirror(struct sbx_ns_root *r, size_t i, int scratch, const struct place *p, struct sbx_error *e)
{
	const struct sbx_mount *mount = &sbx_mounts[i];
	mode_t mode = 0;
	SBX_AUTOCLOSE int mirror = sbx_ns_mirror_mount(mount->line, &r->attached.sources[i], p->owner, &mode,
	    e);

	if (mirror == -1 || sbx_mount_attach(mirror, p->dir, "", e) == -1)
		return -1;
	return mount->given->read_only ? 0 : add_overlay(r, i, scratch, mirror, mode, p, e);
}

int
sbx_ns_mounts_attach(struct sbx_ns_root *r, int scratch, int root, struct sbx_error *e)
{
	for (size_t i = 0; i < r->attached.count; i++) {
		struct place p;

		if (r->attached.sources[i] == -1)
			continue;
		if (find_place(r, root, sbx_mounts[i].given->dest, &p, e) == -1)
			return -1;

		SBX_AUTOCLOSE int dir = p.dir;
		sbx_mounts[i].place = sbx_must(strdup(p.path));
		if ((sbx_mounts[i].way == SBX_WAY_MIRROR ?
			    attach_mirror(r, i, scratch, &p, e) :
			    sbx_mount_attach(r->attached.sources[i], dir, "", e)) == -1)
			return -1;
	}
	return 0;
}

void
sbx_ns_mounts_settle(struct sbx_ns_mounts *mounts)
{
	char path[PATH_MAX];
	int tree;

	for (ssize_t n; mounts->count > mounts->graft_count &&
	     (n = sbx_recv_fds(mounts->handback[0], path, sizeof(path), &tree, 1)) > 0;)
		mounts->grafts[mounts->graft_count++] = (struct sbx_graft){ tree,
			sbx_must(strndup(path, (size_t)n)) };
	for (size_t i = 0; i < mounts->count; i++)
		sbx_closep(&sbx_mounts[i].line);
	sbx_closep(&mounts->handback[0]);
	sbx_closep(&mounts->handback[1]);
}
