/*
 * Namespaces for a caller without subordinate ids. Every account is the same id underneath, and any but
 * "user" is that id seen through a user namespace of the command's own.
 */
#include <sched.h>
#include <sys/prctl.h>

#include "agent.h"
#include "base/io.h"
#include "jail/idmap.h"
#include "jail/jail.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "procfiles.h"

static int
start(const char *self, struct sbx_error *e)
{
	return pidns_start(sbx_mount_masked_proc, true, e) == 0 ? sbx_drop_stdio(e) : -1;
}

static int
finish_start(struct sbx_error *e)
{
	int first = pidns_await(e);

	return first == 1 ? procfiles_start(e) : first;
}

static int
become(const struct account *a, struct sbx_error *e)
{
	return sbx_caps_bound(SBX_CAPS_WORKLOAD, e) == 0 ? account_set_capabilities(a, e) : -1;
}

static int
check_account(const struct account *a, bool grouped, struct sbx_error *e)
{
	if ((a->pw.uid != 0 && a->pw.uid != SBX_USER_ID) || (grouped && a->pw.gid != a->pw.uid))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "without subordinate ids the only accounts are user and root; see sbx-doctor");
	return 0;
}

static void
note_account(const struct account *a, json_object *reply)
{
	if (a->pw.uid == 0)
		sbx_json_set_bool(reply, "shared_account", true);
}

static bool
is_mapped(const struct account *a)
{
	return a->pw.uid != SBX_USER_ID || a->pw.gid != SBX_USER_ID;
}

static int
enter_user_ns(const struct account *a)
{
	return is_mapped(a) ? unshare(CLONE_NEWUSER) : 0;
}

/*
 * The maps can be written only while the process may be traced, so that comes after the filter and with no
 * descriptor of the agent's left.
 */
static int
restrict_self(const struct account *a, struct sbx_error *e)
{
	if (install_filter(a, e) == -1)
		return -1;
	if (!is_mapped(a))
		return 0;
	if (prctl(PR_SET_DUMPABLE, 1L) == -1)
		return sbx_fail(e, errno, "prctl");
	if (sbx_write_control(AT_FDCWD, "/proc/self/uid_map", e, "%u %d 1", a->pw.uid, SBX_USER_ID) == -1)
		return -1;
	return sbx_write_control(AT_FDCWD, "/proc/self/gid_map", e, "%u %d 1", a->pw.gid, SBX_USER_ID);
}

static struct platform
with_one_id(struct platform p)
{
	p.become = become;
	p.chown = NULL;
	p.make_pipe = NULL;
	p.check_account = check_account;
	p.note_account = note_account;
	p.nproc_offset = 2; /* the agent, and the nested PID 1 or the multiplexer */
	p.enter_user_ns = enter_user_ns;
	p.restrict_self = restrict_self;
	return p;
}

struct platform
ns_one_id_platform(void)
{
	struct platform p = with_one_id(ns_platform);

	p.start = start;
	p.finish_start = finish_start;
	return p;
}

/* For an outside provider's container that has no root. */
struct platform
container_one_id_platform(void)
{
	return with_one_id(container_platform);
}
