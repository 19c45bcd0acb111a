/* What a virtual machine has changed in its image's files, for sbx-image commit. */
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>

#include "agent.h"
#include "archive/archive.h"
#include "base/io.h"
#include "jail/mount.h"
#include "wire/frame.h"
#include "wire/message.h"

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
		result = sbx_pack_framed(call->conn, &plan, e);
		ioctl(upper, FITHAW, 0);
	}
	sbx_frame_send_end(call->conn, NULL, result == -1 ? e : NULL);
	return 0;
}
