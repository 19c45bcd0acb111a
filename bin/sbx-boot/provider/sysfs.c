#include "sbx-boot/provider/sysfs.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "jail/membership.h"
#include "jail/mount.h"

#define GROUPS "fs/cgroup"
/* It stays empty, and so can cover others. */
#define EMPTY "firmware"

/* Programs list these without asking whether they exist. */
static const char *const directories[] = { EMPTY, GROUPS, "block", "class/power_supply" };

static const char *const shape[] = { "/sys/devices/system/cpu", "/sys/devices/system/node",
	"/sys/kernel/mm/transparent_hugepage" };

static const char *const controllers[] = { "memory", "pids", "cpu", "cpuacct", "cpuset" };

/* name is below the new /sys, which is the working directory. The host may lack path. */
static int
show(const char *path, const char *name, struct sbx_error *e)
{
	if (mkdir(name, 0755) == -1 && errno == ENOENT && sbx_make_dirs(AT_FDCWD, name, 0755, e) == -1)
		return -1;
	if (mount(path, name, NULL, MS_BIND | MS_REC, NULL) == -1 && errno != ENOENT && errno != EACCES)
		return sbx_fail(e, errno, "mount /sys/%s", name);
	return 0;
}

/*
 * Java heeds no limit unless each of its controllers is mounted. Where the sandbox has no group, the
 * caller's is therefore mounted, and covered.
 */
static int
show_v1(const struct sbx_list *membership, const char *controller, const char *id, struct sbx_error *e)
{
	char parent[PATH_MAX], own[PATH_MAX], name[32];

	if (!sbx_membership_directory(membership, controller, parent))
		return 0;
	snprintf(name, sizeof(name), GROUPS "/%s", controller);
	if (sbx_format(own, sizeof(own), e, "%s/sbx-%s", parent, id) == -1)
		return -1;
	if (access(own, F_OK) == 0)
		return show(own, name, e);
	return show(parent, name, e) == 0 ? show(EMPTY, name, e) : -1;
}

static int
show_cgroups(int sys, const char *id, int work, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list membership = { 0 };

	sbx_membership_read(&membership);
	if (sbx_membership_group(&membership, "memory") == NULL)
		return work != -1 ? sbx_mount_attach(work, sys, GROUPS, e) : 0;
	for (size_t i = 0; i < SBX_COUNT(controllers); i++)
		if (show_v1(&membership, controllers[i], id, e) == -1)
			return -1;
	return 0;
}

/*
 * A sysfs lists the interfaces of the network namespace that mounted it. This one covers the host's, and goes
 * with the old root. The kernel refuses it where parts of the host's are hidden, as in a container.
 */
static int
show_interfaces(struct sbx_error *e)
{
	if (mount("sysfs", "/sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == -1)
		return errno == EPERM || errno == ENOENT ? 0 : sbx_fail(e, errno, "mount sysfs");
	return show("/sys/class/net", "class/net", e) == 0 ?
	    show("/sys/devices/virtual/net", "devices/virtual/net", e) :
	    -1;
}

int
sbx_mount_sys(int root, const char *id, int work, struct sbx_error *e)
{
	static const char *const options[] = { "source", "sys", "mode", "755", "size", "4k", NULL };
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
		    MOUNT_ATTR_NODEV };
	SBX_AUTOCLOSE int sys = sbx_mount_new("tmpfs", options,
	    MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, e);

	if (sys == -1 || sbx_mount_point(root, "sys", e) == -1 || sbx_mount_attach(sys, root, "sys", e) == -1)
		return -1;
	if (fchdir(sys) == -1)
		return sbx_fail(e, errno, "enter /sys");
	for (size_t i = 0; i < SBX_COUNT(directories); i++)
		if (sbx_make_dirs(sys, directories[i], 0755, e) == -1)
			return -1;
	for (size_t i = 0; i < SBX_COUNT(shape); i++)
		if (show(shape[i], sbx_after(shape[i], "/sys/"), e) == -1)
			return -1;
	if (show_cgroups(sys, id, work, e) == -1 || show_interfaces(e) == -1)
		return -1;
	return mount_setattr(sys, "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof(read_only)) == 0 ?
	    0 :
	    sbx_fail(e, errno, "make /sys read-only");
}
