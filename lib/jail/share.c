#include "jail/share.h"

#include <sys/resource.h>

#include "base/io.h"

/* A setting that cannot be read is taken to be very large. */
static int64_t
setting(const char *path)
{
	SBX_AUTOCLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[32] = "";

	return fd != -1 && read(fd, text, sizeof(text) - 1) > 0 ? strtoll(text, NULL, 10) : INT32_MAX;
}

/*
 * What a user namespace queues also counts for its owner, against the limit that its maker had. Root's keeper
 * has raised its own, so the kernel's default, which is half of threads-max, is what root has elsewhere.
 */
void
sbx_share_before_jail(void)
{
	rlim_t usual = (rlim_t)setting("/proc/sys/kernel/threads-max") / 2;
	struct rlimit limit;

	getrlimit(RLIMIT_SIGPENDING, &limit);
	limit.rlim_cur = SBX_MIN(limit.rlim_max, usual) / 2;
	setrlimit(RLIMIT_SIGPENDING, &limit);
}

static int64_t
part_of(const char *path, int parts)
{
	return (setting(path) + parts - 1) / parts;
}

int64_t
sbx_share_of_inotify(void)
{
	return part_of("/proc/sys/fs/inotify/max_user_instances", SBX_INOTIFY_PARTS);
}

static void
lower(const char *path, int64_t value)
{
	struct sbx_error ignored;

	sbx_write_control(AT_FDCWD, path, &ignored, "%lld", (long long)value);
}

/* Editors and bundlers need many watches, but few instances. */
void
sbx_share_in_jail(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_SIGPENDING, &limit);
	limit.rlim_cur = limit.rlim_max = SBX_MIN(limit.rlim_cur, SBX_MOST_SIGNALS);
	setrlimit(RLIMIT_SIGPENDING, &limit);
	lower("/proc/sys/user/max_inotify_instances", sbx_share_of_inotify());
	lower("/proc/sys/user/max_inotify_watches", part_of("/proc/sys/fs/inotify/max_user_watches", 2));
}

int64_t
sbx_share_of_tasks(void)
{
	int64_t pids = setting("/proc/sys/kernel/pid_max"), threads = setting("/proc/sys/kernel/threads-max");

	return SBX_MIN(pids, threads) / 2;
}
