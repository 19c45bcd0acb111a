/* What a virtual machine has changed in its image's files, for sbx-image commit. */
#include <linux/fs.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "agent.h"
#include "archive/archive.h"
#include "base/io.h"
#include "jail/mount.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { STALL_SECONDS = 60 };

static int client;

/* Not even SIGKILL ends a write to a frozen disk, so a client that has stopped reading is cut off. */
static void
check_progress(int sig)
{
	static int64_t sent = -1;

	if (sent == sbx_frame_bytes)
		shutdown(client, SHUT_RDWR);
	sent = sbx_frame_bytes;
	alarm(STALL_SECONDS / 2);
}

static void
watch_client(int conn)
{
	sigset_t only;

	client = conn;
	sigemptyset(&only);
	sigaddset(&only, SIGALRM);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = check_progress, .sa_flags = SA_RESTART }, NULL);
	check_progress(SIGALRM);
}

/* Without what is mounted on it. */
static int
enter_bare_root(struct sbx_error *e)
{
	int root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	return root != -1 && fchdir(root) == 0 ? 0 : sbx_fail(e, errno, "open the root file system");
}

/* The disk is frozen and not the workload, which only the keeper may thaw. */
int
op_changes(struct call *call, struct sbx_error *e)
{
	if (agent.upper == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "only a virtual machine keeps its changes itself");

	SBX_AUTOCLOSE int upper = openat(agent.upper, ".", SBX_O_DIR);
	struct sbx_pack plan = { .path = ".", .whole = true, .upper = &upper };

	if (sbx_json_bool(call->request, "all"))
		plan.upper = NULL;
	if (enter_bare_root(e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);

	int result = sbx_lock(upper, LOCK_EX, e);
	if (result == 0 && ioctl(upper, FIFREEZE, 0) == -1) {
		result = sbx_fail(e, errno, "freeze the disk");
	} else if (result == 0) {
		watch_client(call->conn);
		result = sbx_pack_framed(call->conn, &plan, e);
		ioctl(upper, FITHAW, 0);
	}
	sbx_frame_send_end(call->conn, NULL, result == -1 ? e : NULL);
	return 0;
}
