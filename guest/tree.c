/*
 * Kills a command's descendants, which each platform knows by something that a workload cannot leave, as it
 * can a process group, a session or a parent.
 */
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "command.h"

enum { PATIENCE_ROUNDS = 16 };
/* Processes outside the tree can wake those inside, so stopping them all may never succeed. */
enum { MAX_STOP_PASSES = 8 };

void
pids_add(struct pids *list, pid_t pid)
{
	list->all = sbx_must(reallocarray(list->all, list->count + 1, sizeof(pid)));
	list->all[list->count++] = pid;
}

pid_t
next_process(DIR *proc)
{
	for (struct dirent *entry; proc != NULL && (entry = sbx_next_entry(proc)) != NULL;) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			return pid;
	}
	return 0;
}

/*
 * Returns whether none was found. A process that vanished unseen may have left a child. *found changes with
 * the set of those that were.
 */
static bool
signal_all(const struct command *c, signal_if_member *signal_member, int sig, uint64_t *found)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	bool clean = true;

	*found = 0;
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		enum sighting seen = signal_member(c, dirfd(proc), pid, sig);

		if (seen == MEMBER)
			*found = *found * 1000003 + (uint64_t)pid;
		clean &= seen == STRANGER;
	}
	return clean;
}

/* Stops them until no new one turns up, so that the slots that the dead leave are not filled by new forks. */
static bool
stop_all(const struct command *c, signal_if_member *signal_member, uint64_t *found)
{
	for (int pass = 0; pass < MAX_STOP_PASSES; pass++) {
		uint64_t before = *found;

		if (signal_all(c, signal_member, SIGSTOP, found))
			return true;
		if (pass > 0 && *found == before)
			break;
	}
	return false;
}

/* Patience runs out only while the same processes stay, however slow a loaded sandbox makes each round. */
void
kill_each(const struct command *c, signal_if_member *signal_member)
{
	int64_t deadline = sbx_now() + KILL_PATIENCE_MS;
	uint64_t found = 0, former = 0;

	for (int rounds = 0; !stop_all(c, signal_member, &found); usleep(500)) {
		signal_all(c, signal_member, SIGKILL, &found);
		if (found != former) {
			former = found;
			rounds = 0;
			deadline = sbx_now() + KILL_PATIENCE_MS;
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
	platform.kill_descendants(c);
}

bool
borrow_owners_ids(int process)
{
	struct stat owner;

	if (fstat(process, &owner) == -1)
		return false;
	setfsgid(owner.st_gid);
	setfsuid(owner.st_uid);
	return true;
}

void
return_owners_ids(void)
{
	setfsuid(geteuid());
	setfsgid(getegid());
}
