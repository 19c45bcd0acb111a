/*
 * Finds a command's descendants by the cgroup namespace that it was given. Unlike a process group,
 * a session or a parent, that is something a workload cannot leave.
 */
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "command.h"

/* Only a process that is frozen or stuck in the kernel outlasts this, and it has its SIGKILL. */
enum { PATIENCE_MS = 2000 };

static bool
has_tag(int process, const struct stat *tag)
{
	char path[NAME_MAX + 16];
	struct stat st;

	if (fstatat(process, "ns/cgroup", &st, 0) == 0)
		return st.st_ino == tag->st_ino;

	/* Its first thread has exited, but others may be running. */
	SBX_AUTODIR DIR *threads = sbx_open_dir(process, "task");
	for (struct dirent *entry; threads != NULL && (entry = sbx_next_entry(threads)) != NULL;) {
		snprintf(path, sizeof(path), "%s/ns/cgroup", entry->d_name);
		if (fstatat(dirfd(threads), path, &st, 0) == 0)
			return st.st_ino == tag->st_ino;
	}
	return false;
}

/* Returns whether none was found. A process that vanished unseen may have left a child. */
static bool
signal_all(const struct stat *tag, int sig)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	bool clean = true;

	for (struct dirent *entry; proc != NULL && (entry = sbx_next_entry(proc)) != NULL;) {
		if (!isdigit((unsigned char)entry->d_name[0]))
			continue;

		SBX_AUTOCLOSE int process = openat(dirfd(proc), entry->d_name, SBX_O_DIR);
		if (process != -1 && has_tag(process, tag)) {
			sbx_pidfd_signal(process, sig);
			clean = false;
		} else if (process == -1 || sbx_pidfd_signal(process, 0) == -1) {
			clean = false;
		}
	}
	return clean;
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

int
tree_prepare(struct command *c, struct sbx_error *e)
{
	if (!agent.in_vm)
		return 0;
	sbx_random_name(c->group_name, sizeof(c->group_name) - 1);
	if (mkdirat(agent.cgroup, c->group_name, 0755) == -1 ||
	    (c->group = openat(agent.cgroup, c->group_name, SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "make a cgroup");
	return 0;
}

void
tree_release(const struct command *c)
{
	if (c->group != -1 && unlinkat(agent.cgroup, c->group_name, AT_REMOVEDIR) == -1) {
		remove_old_groups();
		fchmod(c->group, 01755);
	}
}

static void
kill_group(int group, int64_t deadline)
{
	SBX_AUTOCLOSE int events = openat(group, "cgroup.events", O_RDONLY | O_CLOEXEC);
	struct sbx_error ignored;
	char text[64] = "";

	sbx_write_control(group, "cgroup.kill", &ignored, "1");
	while (pread(events, text, sizeof(text) - 1, 0) > 0 && sbx_after(text, "populated 1") != NULL &&
	    sbx_wait_fd(events, POLLPRI, deadline) == 0)
		continue;
}

void
kill_tree(const struct command *c)
{
	int64_t deadline = sbx_now() + PATIENCE_MS;
	struct stat tag;
	bool tagged = fstat(c->tag, &tag) == 0;

	kill(-c->pid, SIGKILL);
	kill(c->pid, SIGKILL);
	if (c->group != -1)
		kill_group(c->group, deadline);
	/* Stopped first, so that the slots that the dead leave are not filled by new forks. */
	while (tagged && !signal_all(&tag, SIGSTOP)) {
		signal_all(&tag, SIGKILL);
		if (sbx_now() >= deadline)
			return;
		usleep(500);
	}
}
