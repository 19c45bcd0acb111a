#include "cli/neighbours.h"

#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"

static bool
is_tool(int process)
{
	SBX_AUTOCLOSE int fd = openat(process, "comm", O_RDONLY | O_CLOEXEC);
	char name[32] = "";

	return read(fd, name, sizeof(name) - 1) > 0 &&
	    (sbx_after(name, "sbx-") != NULL || strcmp(name, "fc-boot\n") == 0 ||
		strcmp(name, "fc-snap\n") == 0);
}

/* Returns the pid of the process that entry names in /proc, if it is a tool with that pipe as its end. */
static pid_t
holder(int proc, const char *entry, const char *end, const struct stat *pipe)
{
	pid_t pid = (pid_t)strtol(entry, NULL, 10);
	SBX_AUTOCLOSE int process = pid > 0 ? openat(proc, entry, SBX_O_PATH) : -1;
	struct stat st;

	/* The name comes first, as another program's file may be on a server that does not answer. */
	bool holds = process != -1 && is_tool(process) && fstatat(process, end, &st, 0) == 0 &&
	    st.st_dev == pipe->st_dev && st.st_ino == pipe->st_ino;
	return holds && pid != getpid() ? pid : 0;
}

/* Sends sig, which may be 0, to each, and returns whether there was any. readdir(3) would allocate. */
static bool
reach(int ours, const char *theirs, int sig)
{
	SBX_AUTOCLOSE int proc = open("/proc", SBX_O_DIR);
	_Alignas(struct dirent64) char entries[4096];
	bool found = false;
	struct stat pipe;

	if (fstat(ours, &pipe) == -1 || !S_ISFIFO(pipe.st_mode))
		return false;
	for (ssize_t len; (len = getdents64(proc, entries, sizeof(entries))) > 0;) {
		for (ssize_t at = 0; at < len;) {
			const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
			pid_t pid = holder(proc, entry->d_name, theirs, &pipe);

			found |= pid != 0 && sigqueue(pid, sig, (union sigval){ 0 }) == 0;
			at += entry->d_reclen;
		}
	}
	return found;
}

void
sbx_neighbours_signal(int sig)
{
	reach(STDIN_FILENO, "fd/1", sig);
}

bool
sbx_neighbour_reads(void)
{
	return reach(STDOUT_FILENO, "fd/0", 0);
}
