/* Nobody could reach a sandbox whose directory was deleted, or stop it. */
#include <signal.h>
#include <sys/signalfd.h>

#include "base/io.h"
#include "sbx-boot/keeper/internal.h"

/* dnotify, since a user has only so many instances of inotify. The keeper has blocked SIGIO. */
void
sbx_keeper_watch_directory(struct sbx_keeper *k)
{
	sigset_t just;

	sigemptyset(&just);
	sigaddset(&just, SIGIO);
	k->deletions = signalfd(-1, &just, SFD_NONBLOCK | SFD_CLOEXEC);
	fcntl(k->machine.dir, F_NOTIFY, DN_DELETE | DN_MULTISHOT);
}

static bool
lacks(const struct sbx_keeper *k, const char *name)
{
	return faccessat(k->machine.dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == -1 && errno == ENOENT;
}

bool
sbx_keeper_lost_directory(const struct sbx_keeper *k)
{
	struct signalfd_siginfo info;

	while (read(k->deletions, &info, sizeof(info)) > 0)
		continue;
	return lacks(k, SBX_SOCKET_FILE) && lacks(k, SBX_RECORD_FILE);
}
