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
enum { PATIENCE_MS = 2000, PATIENCE_ROUNDS = 16 };
/* Processes outside the tree can wake those inside, so stopping them all may never succeed. */
enum { MAX_STOP_PASSES = 8 };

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

/*
 * Returns whether none was found. A process that vanished unseen may have left a child. *found changes with
 * the set of those that were.
 */
static bool
signal_all(const struct stat *tag, int sig, uint64_t *found)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	bool clean = true;

	*found = 0;
	for (struct dirent *entry; proc != NULL && (entry = sbx_next_entry(proc)) != NULL;) {
		if (!isdigit((unsigned char)entry->d_name[0]))
			continue;

		SBX_AUTOCLOSE int process = openat(dirfd(proc), entry->d_name, SBX_O_DIR);
		if (process != -1 && has_tag(process, tag)) {
			sbx_pidfd_signal(process, sig);
			*found = *found * 1000003 + strtoul(entry->d_name, NULL, 10);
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

/* Stops them until no new one turns up, so that the slots that the dead leave are not filled by new forks. */
static bool
stop_all(const struct stat *tag, uint64_t *found)
{
	for (int pass = 0; pass < MAX_STOP_PASSES; pass++) {
		uint64_t before = *found;

		if (signal_all(tag, SIGSTOP, found))
			return true;
		if (pass > 0 && *found == before)
			break;
	}
	return false;
}

/* Patience runs out only while the same processes stay, however slow a loaded sandbox makes each round. */
static void
kill_tagged(const struct stat *tag)
{
	int64_t deadline = sbx_now() + PATIENCE_MS;
	uint64_t found = 0, former = 0;

	for (int rounds = 0; !stop_all(tag, &found); usleep(500)) {
		signal_all(tag, SIGKILL, &found);
		if (found != former) {
			former = found;
			rounds = 0;
			deadline = sbx_now() + PATIENCE_MS;
		} else if (++rounds >= PATIENCE_ROUNDS && sbx_now() >= deadline) {
			return;
		}
	}
}

void
kill_tree(const struct command *c)
{
	struct stat tag;
	bool tagged = fstat(c->tag, &tag) == 0;

	kill(-c->pid, SIGKILL);
	kill(c->pid, SIGKILL);
	if (c->group != -1)
		kill_group(c->group, sbx_now() + PATIENCE_MS);
	if (tagged)
		kill_tagged(&tag);
}
