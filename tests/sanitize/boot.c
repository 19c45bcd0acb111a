/*
 * Linked into sbx-boot, which then starts the agent in $SBX_TEST_AGENT_DIR. That is a dynamic program, and an
 * image has none of its libraries, so they and the loader are reached through a descriptor of that directory.
 */
#include "base/buf.h"
#include "base/io.h"
#include "inherited.h"
#include "jail/jail.h"

#define FILES "/proc/self/fd/201"
_Static_assert(FILES_FD == 201, "FILES names it");

__typeof__(sbx_jail_start) __wrap_sbx_jail_start, __real_sbx_jail_start;
__typeof__(sbx_jail_exec) __wrap_sbx_jail_exec, __real_sbx_jail_exec;

int
__wrap_sbx_jail_start(struct sbx_jail *jail, const struct sbx_jail_plan *plan, struct sbx_error *e)
{
	const char *path = getenv("SBX_TEST_AGENT_DIR");
	SBX_AUTOCLOSE int dir = open(path != NULL ? path : "", SBX_O_PATH);
	SBX_AUTOCLOSE int file = openat(dir, "reports", O_WRONLY | O_APPEND | O_CLOEXEC);
	SBX_AUTOCLOSE int reports = fcntl(file, F_DUPFD, REPORT_FD);
	SBX_AUTOCLOSE int files = fcntl(dir, F_DUPFD, FILES_FD);

	if (reports != REPORT_FD || files != FILES_FD)
		return sbx_refuse(e, SBX_NOT_FOUND, "cannot pass on $SBX_TEST_AGENT_DIR/reports");
	return __real_sbx_jail_start(jail, plan, e);
}

int
__wrap_sbx_jail_exec(const struct sbx_idmap *ids, const int stdio[3], int program, char *const argv[],
    uint64_t caps, struct sbx_error *e)
{
	static const char *const start[] = { "sbx-agent", "--library-path", FILES, (FILES "/sbx-agent") };
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOCLOSE int loader = openat(FILES_FD, "loader", SBX_O_PATH);

	for (size_t i = 0; i < SBX_COUNT(start); i++)
		sbx_list_add(&words, start[i]);
	for (size_t i = 1; argv[i] != NULL; i++)
		sbx_list_add(&words, argv[i]);
	return __real_sbx_jail_exec(ids, stdio, loader, words.items, caps, e);
}
