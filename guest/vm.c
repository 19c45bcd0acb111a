/*
 * The platform of a virtual machine. Its kernel is its own, so there is nothing to hide or to filter. Anyone
 * may make namespaces here, so a command's descendants are known by a cgroup.
 */
#include <linux/random.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "command.h"
#include "procfiles.h"

enum { MAX_LAG_MS = 10000 };

static int
mount_proc(struct sbx_error *e)
{
	if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == -1)
		return sbx_fail(e, errno, "mount /proc");
	return 0;
}

static int
start(const char *self, struct sbx_error *e)
{
	return vm_boot(e) == 0 ? pidns_start(mount_proc, false, e) : -1;
}

static int
finish_start(struct sbx_error *e)
{
	int first = pidns_await(e);

	if (first == -1)
		return -1;
	return first == 1 && agent.shown_bytes != 0 ? procfiles_start(e) : 0;
}

/* Exiting would panic the kernel, and bury the message under a trace. */
static void
stop(const struct sbx_error *e)
{
	if (e != NULL)
		sbx_warn("%s", e->msg);
	tcdrain(STDERR_FILENO);
	reboot(RB_AUTOBOOT);
	_exit(1);
}

/* A clone finds its parent's file, of the same length. To write over that takes a fraction of the time. */
static bool
overwrite_file(const char *path, const char *text)
{
	struct stat st;

	if (lstat(path, &st) == -1 || st.st_mode != (S_IFREG | 0644) || st.st_uid != 0 || st.st_nlink != 1 ||
	    st.st_size != (off_t)strlen(text))
		return false;

	/* The workload is frozen, or has not begun. */
	SBX_AUTOCLOSE int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	return fd != -1 && sbx_write_all(fd, text, strlen(text)) == 0;
}

static int
reseed(const char *entropy, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	size_t len = strlen(entropy);
	SBX_AUTOFREE struct rand_pool_info *pool = sbx_must(malloc(sizeof(*pool) + len + 1));

	/* It is in hex, so four bits to a byte. */
	pool->buf_size = (int)len;
	pool->entropy_count = 4 * (int)len;
	memcpy(pool->buf, entropy, len + 1);
	if (ioctl(fd, RNDADDENTROPY, pool) == -1 || ioctl(fd, RNDRESEEDCRNG) == -1)
		return sbx_fail(e, errno, "reseed the kernel's randomness");
	return 0;
}

static int
catch_up(json_object *request, struct sbx_error *e)
{
	const char *entropy = sbx_json_str(request, "entropy");
	int64_t ms = sbx_json_int(request, "time_ms", 0);

	if (entropy == NULL)
		return sbx_refuse(e, SBX_INVALID, "the request has no \"entropy\"");
	if (clock_settime(CLOCK_REALTIME, &(struct timespec){ ms / 1000, ms % 1000 * 1000000 }) == -1)
		return sbx_fail(e, errno, "set the clock");
	return reseed(entropy, e);
}

/*
 * The clock is set by a request, and so lags by the time that the request took to arrive. A file that is put
 * and then changed here must not come out older than it went in.
 */
static void
advance_clock(int64_t ms)
{
	int64_t now = sbx_wall_clock();

	if (ms >= now && ms < now + MAX_LAG_MS)
		clock_settime(CLOCK_REALTIME, &(struct timespec){ ms / 1000, ms % 1000 * 1000000 + 999999 });
}

/* A snapshot is taken with the workload frozen, so that no clone's runs before it has its own randomness. */
static int
freeze(bool frozen, struct sbx_error *e)
{
	return sbx_write_control(agent.cgroup, "cgroup.freeze", e, "%d", frozen);
}

static int
make_group(struct command *c, struct sbx_error *e)
{
	sbx_random_name(c->group_name, sizeof(c->group_name) - 1);
	if (mkdirat(agent.cgroup, c->group_name, 0755) == -1 ||
	    (c->group = openat(agent.cgroup, c->group_name, SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "make a cgroup");
	return 0;
}

/* A group in which a daemon outlived its command has the sticky bit. rmdir fails until it is empty. */
static void
remove_old_groups(void)
{
	SBX_AUTODIR DIR *groups = sbx_open_dir(agent.cgroup, ".");
	struct stat st;

	for (struct dirent *entry; groups != NULL && (entry = sbx_next_entry(groups)) != NULL;)
		if (entry->d_type == DT_DIR && fstatat(agent.cgroup, entry->d_name, &st, 0) == 0 &&
		    (st.st_mode & S_ISVTX))
			unlinkat(agent.cgroup, entry->d_name, AT_REMOVEDIR);
}

static void
remove_group(const struct command *c)
{
	if (c->group != -1 && unlinkat(agent.cgroup, c->group_name, AT_REMOVEDIR) == -1) {
		remove_old_groups();
		fchmod(c->group, 01755);
	}
}

static void
kill_group(const struct command *c)
{
	SBX_AUTOCLOSE int events = openat(c->group, "cgroup.events", O_RDONLY | O_CLOEXEC);
	int64_t deadline = sbx_now() + KILL_PATIENCE_MS;
	struct sbx_error ignored;
	char text[64] = "";

	sbx_write_control(c->group, "cgroup.kill", &ignored, "1");
	while (pread(events, text, sizeof(text) - 1, 0) > 0 && sbx_after(text, "populated 1") != NULL &&
	    sbx_wait_fd(events, POLLPRI, deadline) == 0)
		continue;
}

static int
tag_self(const struct command *c, int *cgroup_ns, struct sbx_error *e)
{
	return unshare(CLONE_NEWCGROUP) == 0 ? 0 : sbx_fail(e, errno, "make a cgroup namespace");
}

static int
serve_listeners(struct sbx_listeners *l, int conn, json_object *reply, struct sbx_error *e)
{
	struct sbx_error obstacle;

	if (vm_load_later_modules(&obstacle) == -1 || sbx_redirect_install(&obstacle) == -1)
		sbx_json_set_str(reply, "obstacle", obstacle.msg);
	return network_start_helper(l, conn, reply, e);
}

const struct platform vm_platform = {
	.start = start,
	.finish_start = finish_start,
	.tick = procfiles_tick,
	.stop = stop,
	.set_hostname = sethostname,
	.overwrite_file = overwrite_file,
	.catch_up = catch_up,
	.advance_clock = advance_clock,
	.freeze = freeze,
	.become = account_take_ids,
	.chown = fchown,
	.prepare_command = make_group,
	.start_child = fork_child,
	.kill_descendants = kill_group,
	.release_command = remove_group,
	.poll = poll_until,
	.tag_self = tag_self,
	.pin_root = pin_root_by_mount,
	.serve_listeners = serve_listeners,
	.advice_32_bits = ": it needs 32-bit libraries, and a kernel that runs such programs",
};
