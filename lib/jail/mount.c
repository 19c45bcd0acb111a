#include "jail/mount.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"

#define HARMLESS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

int
sbx_mount_new(const char *type, const char *const *options, unsigned attributes, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fs = fsopen(type, FSOPEN_CLOEXEC);
	int result = fs;

	for (; result != -1 && options[0] != NULL; options += 2)
		result = options[1][0] != '\0' ?
		    fsconfig(fs, FSCONFIG_SET_STRING, options[0], options[1], 0) :
		    fsconfig(fs, FSCONFIG_SET_FLAG, options[0], NULL, 0);
	if (result != -1 && (result = fsconfig(fs, FSCONFIG_CMD_CREATE, NULL, NULL, 0)) != -1)
		result = fsmount(fs, FSMOUNT_CLOEXEC, attributes);
	return result != -1 ? result : sbx_fail(e, errno, "mount %s", type);
}

int
sbx_mount_clone(const char *path, struct sbx_error *e)
{
	int fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);

	return fd != -1 ? fd : sbx_fail(e, errno, "bind %s", path);
}

int
sbx_mount_view(const char *path, struct sbx_error *e)
{
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
		.propagation = MS_PRIVATE };
	SBX_AUTOCLOSE int fd = sbx_mount_clone(path, e);

	if (fd == -1)
		return -1;
	if (mount_setattr(fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &attr, sizeof(attr)) == -1)
		return sbx_fail(e, errno, "bind %s", path);
	return sbx_take_fd(&fd);
}

int
sbx_mount_attach(int mount, int dir, const char *name, struct sbx_error *e)
{
	if (move_mount(mount, "", dir, name, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == -1)
		return sbx_fail(e, errno, "mount on /%s", name);
	return 0;
}

int
sbx_mount_expose(const char *path, int dir, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int view = sbx_mount_view(path, e);

	if (view == -1)
		return e->errnum == ENOENT || e->errnum == EACCES ? 0 : -1;
	return sbx_mount_attach(view, dir, name, e);
}

int
sbx_fuse_open(void)
{
	return open("/dev/fuse", O_RDWR | O_CLOEXEC);
}

bool
sbx_has_fuse(void)
{
	SBX_AUTOCLOSE int device = sbx_fuse_open();

	return device != -1;
}

static int
mount_at(const char *source, const char *target, const char *type, unsigned long flags, const char *options,
    struct sbx_error *e)
{
	if (mount(source, target, type, flags, options) == -1)
		return sbx_fail(e, errno, "mount %s", target);
	return 0;
}

int
sbx_mount_point(int dir, const char *name, struct sbx_error *e)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return mkdirat(dir, name, 0755) == 0 ? 0 : sbx_fail(e, errno, "mkdir /%s", name);
	return S_ISDIR(st.st_mode) ? 0 : sbx_fail(e, ENOTDIR, "the image's /%s", name);
}

int
sbx_mount_file(int mount, int root, const char *path, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = mount;

	if (fd == -1)
		return -1;
	if (mknodat(root, path + 1, S_IFREG, 0) == -1)
		return sbx_fail(e, errno, "make %s", path);
	return sbx_mount_attach(fd, root, path + 1, e);
}

int
sbx_mount_fd_links(struct sbx_error *e)
{
	static const char *const links[][2] = { { "/proc/self/fd", "dev/fd" },
		{ "/proc/self/fd/0", "dev/stdin" }, { "/proc/self/fd/1", "dev/stdout" },
		{ "/proc/self/fd/2", "dev/stderr" } };

	for (size_t i = 0; i < SBX_COUNT(links); i++)
		if (symlink(links[i][0], links[i][1]) == -1)
			return sbx_fail(e, errno, "make /%s", links[i][1]);
	return 0;
}

static int
fill_dev(int64_t shm_bytes, struct sbx_error *e)
{
	static const char *const nodes[] = { "/dev/null", "/dev/zero", "/dev/full", "/dev/random",
		"/dev/urandom", "/dev/tty" };
	char shm[96];

	for (size_t i = 0; i < SBX_COUNT(nodes); i++) {
		if (mknod(nodes[i] + 1, S_IFREG, 0) == -1)
			return sbx_fail(e, errno, "make %s", nodes[i]);
		if (mount_at(nodes[i], nodes[i] + 1, NULL, MS_BIND, NULL, e) == -1)
			return -1;
	}
	if (sbx_mount_fd_links(e) == -1)
		return -1;
	if (symlink("pts/ptmx", "dev/ptmx") == -1)
		return sbx_fail(e, errno, "make /dev/ptmx");
	if (mkdir("dev/pts", 0755) == -1 || mkdir("dev/shm", 0755) == -1)
		return sbx_fail(e, errno, "mkdir in /dev");

	/* The host has one pool of terminals for everyone. */
	snprintf(shm, sizeof(shm), "mode=1777,size=%lld,nr_inodes=%lld", (long long)shm_bytes,
	    (long long)shm_bytes / 16384 + 64);
	if (mount_at("devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
		"newinstance,ptmxmode=0666,mode=0620,max=256", e) == -1)
		return -1;
	return mount_at("shm", "dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, shm, e);
}

int
sbx_mount_system(int root, int64_t shm_bytes, struct sbx_error *e)
{
	if (fchdir(root) == -1)
		return sbx_fail(e, errno, "enter the new root");
	/* Relative paths are safe only once the image has been shown to hold directories there. */
	if (sbx_mount_point(root, "dev", e) == -1 || sbx_mount_point(root, "proc", e) == -1 ||
	    mount_at("dev", "dev", "tmpfs", HARMLESS, "mode=755,size=2m,nr_inodes=256", e) == -1 ||
	    fill_dev(shm_bytes, e) == -1)
		return -1;
	if (mount_at("proc", "proc", "proc", HARMLESS, NULL, e) == 0)
		return 0;
	return e->errnum != EPERM ? -1 :
				    sbx_refuse(e, SBX_UNSUPPORTED,
					"%s: parts of the host's /proc are hidden, as in a container; "
					"run on the host, or start the container with --privileged",
					e->msg);
}

int
sbx_mount_pivot(int root, struct sbx_error *e)
{
	if (fchdir(root) == -1 || syscall(SYS_pivot_root, ".", ".") == -1 || umount2(".", MNT_DETACH) == -1 ||
	    chdir("/") == -1)
		return sbx_fail(e, errno, "pivot_root");
	return 0;
}

int
sbx_mount_masked_proc(struct sbx_error *e)
{
	static const char *const files[] = { "/proc/cmdline", "/proc/config.gz", "/proc/interrupts",
		"/proc/kallsyms", "/proc/kcore", "/proc/key-users", "/proc/keys", "/proc/latency_stats",
		"/proc/modules", "/proc/sched_debug", "/proc/sysrq-trigger", "/proc/timer_list" };
	static const char *const directories[] = { "/proc/acpi", "/proc/asound", "/proc/bus", "/proc/fs",
		"/proc/irq", "/proc/scsi" };
	const char *empty = NULL;

	if (mount_at("proc", "/proc", "proc", HARMLESS, NULL, e) == -1 ||
	    mount_at("/proc/sys", "/proc/sys", NULL, MS_BIND, NULL, e) == -1 ||
	    mount_at(NULL, "/proc/sys", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | HARMLESS, NULL, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(files); i++)
		if (mount_at("/dev/null", files[i], NULL, MS_BIND, NULL, e) == -1 && e->errnum != ENOENT)
			return -1;
	/* One empty file system serves all, since each costs time to make and to take down. */
	for (size_t i = 0; i < SBX_COUNT(directories); i++) {
		if ((empty == NULL ?
			    mount_at("empty", directories[i], "tmpfs", MS_RDONLY | HARMLESS, "mode=555", e) :
			    mount_at(empty, directories[i], NULL, MS_BIND, NULL, e)) == 0)
			empty = directories[i];
		else if (e->errnum != ENOENT)
			return -1;
	}
	return 0;
}
