#include "base/io.h"
#include "jail/mount.h"
#include "layer/view.h"
#include "state/home.h"

/*
 * The layers are named by descriptor, so no host path shows inside, and commas and colons in one do no harm.
 * The names are relative, as the kernel takes at most 255 bytes for all of them.
 */
int
sbx_overlay_mount(const struct sbx_overlay *o, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf lower = { 0 }, upper = { 0 }, work = { 0 };

	for (size_t i = 0; i < o->lower->count; i++)
		sbx_buf_printf(&lower, "%s%d", i > 0 ? ":" : "", o->lower->dirs[i]);
	sbx_buf_printf(&upper, "%d/%s", o->dir, o->upper);
	sbx_buf_printf(&work, "%d/%s", o->dir, o->work);
	if ((mkdirat(o->dir, o->upper, 0755) == -1 && errno != EEXIST) ||
	    mkdirat(o->dir, o->work, 0700) == -1 || chdir("/proc/self/fd") == -1)
		return sbx_fail(e, errno, "make the sandbox's disk");

	/* Unless volatile, unmounting syncs the whole file system below, which may be the host's. */
	const char *options[] = { "source", "overlay", "lowerdir", lower.data, "upperdir", upper.data,
		"workdir", work.data, "userxattr", "", "xino", o->one_device ? "on" : "off",
		o->syncs ? NULL : "volatile", "", NULL };
	int fd = sbx_mount_new("overlay", options, MOUNT_ATTR_NODEV, e);
	if (fd == -1 && (e->errnum == EINVAL || e->errnum == EPERM || e->errnum == ENODEV))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s: this needs Linux 5.14 with overlayfs, and SBX_HOME (%s) on a local file system "
		    "such as ext4, XFS, Btrfs or tmpfs",
		    e->msg, sbx_home_path());
	return fd;
}
