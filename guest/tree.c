/*
 * Finds a command's descendants by the cgroup namespace, the cgroup or the mark that it was given. Unlike a
 * process group, a session or a parent, that is something a workload cannot leave.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "command.h"
#include "mark.h"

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

enum sighting { STRANGER, MEMBER, VANISHED };

static enum sighting
signal_tagged(int proc, pid_t pid, int tag, int sig)
{
	char name[16];
	struct stat st;

	snprintf(name, sizeof(name), "%d", pid);

	SBX_AUTOCLOSE int process = openat(proc, name, SBX_O_DIR);
	if (process != -1 && fstat(tag, &st) == 0 && has_tag(process, &st)) {
		sbx_pidfd_signal(process, sig);
		return MEMBER;
	}
	return process == -1 || sbx_pidfd_signal(process, 0) == -1 ? VANISHED : STRANGER;
}

/* The command itself keeps its mark until its helper has waited for it. */
static enum sighting
signal_marked(const struct command *c, pid_t pid, int sig)
{
	int64_t mark = mark_of(pid);
	struct sbx_process_stat st;

	if (mark != c->mark)
		return mark == -1 ? VANISHED : STRANGER;
	kill(pid, sig);
	return pid == c->pid && sbx_process_stat(pid, &st) && st.ended ? STRANGER : MEMBER;
}

/*
 * Returns whether none was found. A process that vanished unseen may have left a child. *found changes with
 * the set of those that were.
 */
static bool
signal_all(const struct command *c, int sig, uint64_t *found)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	bool clean = true;

	*found = 0;
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		enum sighting seen = c->mark != 0 ? signal_marked(c, pid, sig) :
						    signal_tagged(dirfd(proc), pid, c->tag, sig);

		if (seen == MEMBER)
			*found = *found * 1000003 + (uint64_t)pid;
		clean &= seen == STRANGER;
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
stop_all(const struct command *c, uint64_t *found)
{
	for (int pass = 0; pass < MAX_STOP_PASSES; pass++) {
		uint64_t before = *found;

		if (signal_all(c, SIGSTOP, found))
			return true;
		if (pass > 0 && *found == before)
			break;
	}
	return false;
}

/* Patience runs out only while the same processes stay, however slow a loaded sandbox makes each round. */
static void
kill_each(const struct command *c)
{
	int64_t deadline = sbx_now() + PATIENCE_MS;
	uint64_t found = 0, former = 0;

	for (int rounds = 0; !stop_all(c, &found); usleep(500)) {
		signal_all(c, SIGKILL, &found);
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
	kill(-c->pid, SIGKILL);
	kill(c->pid, SIGKILL);
	if (c->group != -1)
		kill_group(c->group, sbx_now() + PATIENCE_MS);
	if (c->tag != -1 || c->mark != 0)
		kill_each(c);
}
