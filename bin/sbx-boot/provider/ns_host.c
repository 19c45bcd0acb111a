/* Mounts the host's /usr and its other parts in a jail, so that only what everybody may read there shows. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "base/io.h"
#include "jail/mount.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/ns_root.h"

/* No account has this id, which is -1 to the old 16-bit calls. */
enum { STRANGER = 65535 };

int
sbx_ns_host_map_usr(int userns)
{
	SBX_AUTOBUF struct sbx_buf mounts = { 0 };
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_IDMAP | MOUNT_ATTR_RDONLY,
		.propagation = MS_PRIVATE,
		.userns_fd = (unsigned)userns };
	struct sbx_error e;

	/* An overlay would hide whatever is mounted below /usr. */
	if (geteuid() != 0 || sbx_read_file(AT_FDCWD, "/proc/self/mounts", 16 << 20, &mounts, &e) == -1 ||
	    strstr(mounts.data, " /usr/") != NULL)
		return -1;

	SBX_AUTOCLOSE int usr = open_tree(AT_FDCWD, "/usr", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (usr == -1 || mount_setattr(usr, "", AT_EMPTY_PATH, &attr, sizeof(attr)) == -1)
		return -1;
	return sbx_take_fd(&usr);
}

/* Any id but 0 also takes away the capabilities that override a file's mode. These calls report no error. */
static bool
use_files_as(uid_t id)
{
	setfsgid(id);
	setfsuid(id);
	return (uid_t)setfsgid(id) == id && (uid_t)setfsuid(id) == id;
}

/*
 * In the mapped /usr, root inside owns what the host's root does. But an overlay uses its layers with the
 * rights of whoever mounted it, at every access. So through one that a stranger has mounted, nobody can read,
 * list or copy up more than every account on the host can. Leaves -1 in *view if the host cannot mount one.
 */
static int
public_usr(const struct sbx_ns_root *r, int link, int *view, struct sbx_error *e)
{
	char layers[96];
	const char *options[] = { "source", "overlay", "lowerdir", layers, "userxattr", "", NULL };

	/* Without an upper layer it takes two lower ones. */
	snprintf(layers, sizeof(layers), "/proc/self/fd/%d/" SBX_LAYER_EMPTY_DIR ":/proc/self/fd/%d",
	    r->layer, r->usr);
	if (use_files_as(STRANGER))
		*view = sbx_mount_new("overlay", options, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV, e);
	/* A change of ids clears the signal, and the keeper may have died meanwhile. */
	if (!use_files_as(0) || prctl(PR_SET_PDEATHSIG, SIGKILL) == -1 ||
	    poll(&(struct pollfd){ .fd = link }, 1, 0) == 1)
		return sbx_refuse(e, SBX_INTERNAL, "cannot go on as the sandbox's root");
	return 0;
}

static int
mount_usr(const struct sbx_ns_root *r, int link, int scratch, int root, struct sbx_error *e)
{
	SBX_AUTOCLOSE int view = -1;
	SBX_AUTOCLOSE int usr = -1;
	struct sbx_view lower = r->usr_lower;

	/* An overlay's layers must be attached. Each is then covered by the next. */
	if (r->usr != -1 && sbx_mount_attach(r->usr, root, "usr", e) == 0 &&
	    public_usr(r, link, &view, e) == -1)
		return -1;
	lower.dirs[lower.count++] = view;
	if (view != -1 && sbx_mount_attach(view, root, "usr", e) == 0)
		usr = sbx_overlay_mount(&(struct sbx_overlay){ .lower = &lower,
					    .dir = scratch,
					    .upper = "usr-upper",
					    .work = "usr-work",
					    .syncs = r->disk != -1 },
		    e);
	if (usr == -1 && r->usr_lower.count > 0)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the snapshot changes the host's /usr, which only root can restore, and only where nothing is mounted below it");
	if (usr == -1 && (usr = sbx_mount_view("/usr", e)) == -1)
		return -1;
	return sbx_mount_attach(usr, root, "usr", e);
}

static int
cover(const struct sbx_ns_root *r, int root, const char *path, struct sbx_error *e)
{
	char blank[64];
	struct stat st;

	if (fstatat(root, path + 1, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "hide the host's %s", path);
	snprintf(blank, sizeof(blank), "/proc/self/fd/%d/%s", r->layer,
	    S_ISDIR(st.st_mode) ? SBX_LAYER_EMPTY_DIR : SBX_LAYER_EMPTY_FILE);

	SBX_AUTOCLOSE int mount = sbx_mount_view(blank, e);
	return mount == -1 ? -1 : sbx_mount_attach(mount, root, path + 1, e);
}

/* With a single id and no FUSE, nothing can check an access when it is made. */
static int
cover_private(const struct sbx_ns_root *r, int root, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf own = { 0 };
	SBX_AUTOLIST struct sbx_list found = { 0 };

	/* Private settings come and go in these, whoever owns them, so they do not wait for a survey. */
	if (sbx_read_file(r->layer, SBX_LAYER_OWN, 64 << 20, &own, e) == -1 ||
	    sbx_host_find_private("/usr/etc", &found, e) == -1 ||
	    sbx_host_find_private("/usr/local/etc", &found, e) == -1)
		return -1;
	for (size_t at = 0; at < own.len; at += strlen(own.data + at) + 1)
		if (sbx_host_find_private(own.data + at, &found, e) == -1)
			return -1;
	for (size_t i = 0; i < found.len; i++)
		if (cover(r, root, found.items[i], e) == -1)
			return -1;
	return 0;
}

/* The one part that is no directory is a cache, which the host replaces and never rewrites. */
static int
mirror_part(int mirror, int root, const char *part, struct sbx_error *e)
{
	char path[PATH_MAX];
	struct stat st;

	if (realpath(part, path) == NULL || stat(path, &st) == -1)
		return 0;
	if (!S_ISDIR(st.st_mode))
		return sbx_host_is_public(&st) ? sbx_mount_expose(part, root, part + 1, e) : 0;

	SBX_AUTOCLOSE int mount = open_tree(mirror, path + 1, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (mount == -1)
		return errno == ENOENT || errno == EACCES ? 0 :
							    sbx_fail(e, errno, "mirror the host's %s", part);
	return sbx_mount_attach(mount, root, part + 1, e);
}

/* A sandbox with a single id is the caller, so a mirror stands in for the stranger. */
static int
mount_mirror(int root, struct sbx_error *e)
{
	struct sbx_mirror_owner nobody = { STRANGER, STRANGER };
	int device = sbx_fuse_open();
	mode_t mode;

	if (device == -1)
		return sbx_fail(e, errno, "open /dev/fuse");

	/* Only an attached mount can be cloned. The part for /usr then covers it. */
	SBX_AUTOCLOSE int mirror = sbx_ns_mirror_mount(SBX_SYSTEM_MOUNT->line, &device, nobody, &mode, e);
	if (mirror == -1 || sbx_mount_attach(mirror, root, "usr", e) == -1 ||
	    mirror_part(mirror, root, "/usr", e) == -1)
		return -1;
	return sbx_take_fd(&mirror);
}

int
sbx_ns_host_mount(const struct sbx_ns_root *r, int link, int scratch, int root, struct sbx_error *e)
{
	/* For a snapshot that has changed /usr, mount_usr has the refusal. */
	bool mirrored = r->host.mirrored && r->usr_lower.count == 0;
	SBX_AUTOCLOSE int mirror = mirrored ? mount_mirror(root, e) : -1;
	struct stat st;

	if (mirrored ? mirror == -1 : mount_usr(r, link, scratch, root, e) == -1)
		return -1;
	for (const char *const *part = sbx_host_parts; *part != NULL; part++)
		if (fstatat(root, *part + 1, &st, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(st.st_mode) &&
		    (mirrored ? mirror_part(mirror, root, *part, e) :
				sbx_mount_expose(*part, root, *part + 1, e)) == -1)
			return -1;
	return r->ids->several || mirrored ? 0 : cover_private(r, root, e);
}
