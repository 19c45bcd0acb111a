#include "jail/delegation.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/membership.h"

/* Takes the processes of a group that is to hand controllers down. */
#define LEAF "callers"

enum { MOVE_ROUNDS = 16, SCOPE_MS = 25000 };

/* The caller's group. */
struct place {
	const char *mount;
	char path[PATH_MAX], above[PATH_MAX]; /* the second is "" at the top */
};

static bool
has_word(int dir, const char *name, const char *word)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	return sbx_read_file(dir, name, 4096, &text, &e) == 0 && sbx_list_has_word(text.data, word);
}

bool
sbx_delegation_enable(int dir, const char *controller)
{
	struct sbx_error e;

	return has_word(dir, "cgroup.subtree_control", controller) ||
	    sbx_write_control(dir, "cgroup.subtree_control", &e, "+%s", controller) == 0;
}

/*
 * Memory is tried first since it is refused where processes live, whereas pids or cpu would be accepted there
 * and turn the group into a threaded one.
 */
bool
sbx_delegation_works(int dir)
{
	return sbx_delegation_enable(dir, "memory") || has_word(dir, "cgroup.subtree_control", "pids");
}

static bool
works(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);

	return faccessat(dir, "cgroup.procs", W_OK, 0) == 0 && sbx_delegation_works(dir);
}

static bool
locate(struct place *p)
{
	SBX_AUTOLIST struct sbx_list m = { 0 };
	struct sbx_error e;
	struct statfs fs;

	sbx_membership_read(&m);
	p->mount = statfs(SBX_CGROUP_MOUNT, &fs) == 0 && fs.f_type == CGROUP2_SUPER_MAGIC ? SBX_CGROUP_MOUNT :
											    SBX_CGROUP_MOUNT
	    "/unified";
	p->above[0] = '\0';

	const char *own = sbx_membership_group(&m, NULL);
	if (own == NULL ||
	    sbx_format(p->path, PATH_MAX, &e, "%s%s", p->mount, own[1] != '\0' ? own : "") == -1)
		return false;
	if (own[1] != '\0')
		snprintf(p->above, PATH_MAX, "%.*s", (int)(strrchr(p->path, '/') - p->path), p->path);
	return true;
}

static bool
ends_with(const char *s, const char *end)
{
	return strlen(s) >= strlen(end) && strcmp(s + strlen(s) - strlen(end), end) == 0;
}

static bool
is_unit(const char *path)
{
	return ends_with(path, ".scope") || ends_with(path, ".service") || ends_with(path, ".slice");
}

static bool
has_limit(int dir, const char *name)
{
	return faccessat(dir, name, F_OK, 0) == 0 && !has_word(dir, name, "max");
}

static bool
limits_memory_or_cpu(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);

	return has_limit(dir, "memory.max") || has_limit(dir, "memory.high") || has_limit(dir, "cpu.max");
}

/* UINT64_MAX for no limit. */
static unsigned long long
most_tasks(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	return has_limit(dir, "pids.max") && sbx_read_file(dir, "pids.max", 64, &text, &e) == 0 ?
	    strtoull(text.data, NULL, 10) :
	    UINT64_MAX;
}

/*
 * Whether it has been given away: as a container's root (the host's has no type), with systemd's mark, or to
 * another owner than that of the group above.
 */
static bool
is_delegated(const struct place *p, const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_DIR);
	struct stat own, above;
	char mark;

	if (strcmp(path, p->mount) == 0)
		return faccessat(dir, "cgroup.type", F_OK, 0) == 0;
	if ((fgetxattr(dir, "user.delegate", &mark, 1) == 1 ||
		fgetxattr(dir, "trusted.delegate", &mark, 1) == 1) &&
	    mark == '1')
		return true;
	return fstat(dir, &own) == 0 && fstatat(dir, "..", &above, 0) == 0 && own.st_uid != above.st_uid;
}

/* Whether the caller has only stepped aside, so that the group above can hand controllers down. */
static bool
is_leaf(const struct place *p)
{
	return p->above[0] != '\0' && !is_unit(p->path) && !limits_memory_or_cpu(p->path) &&
	    most_tasks(p->path) == UINT64_MAX && (ends_with(p->path, "/" LEAF) || is_delegated(p, p->above));
}

/* The processes stay within the group and its limits. They may fork meanwhile. */
static bool
make_room(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
	struct sbx_error e;

	if (!has_word(dir, "cgroup.controllers", "memory") ||
	    faccessat(dir, "cgroup.subtree_control", W_OK, 0) == -1 ||
	    (mkdirat(dir, LEAF, 0755) == -1 && errno != EEXIST))
		return false;
	for (int round = 0; round < MOVE_ROUNDS; round++) {
		SBX_AUTOBUF struct sbx_buf pids = { 0 };

		if (sbx_read_file(dir, "cgroup.procs", 64 << 20, &pids, &e) == -1)
			return false;
		for (char *rest = pids.data, *pid; (pid = strsep(&rest, "\n")) != NULL && pid[0] != '\0';)
			sbx_write_control(dir, LEAF "/cgroup.procs", &e, "%s", pid);
		if (sbx_delegation_works(dir))
			return true;
	}
	return false;
}

static bool
find_bus(char path[PATH_MAX])
{
	const char *runtime = getenv("XDG_RUNTIME_DIR");

	if (geteuid() == 0)
		snprintf(path, PATH_MAX, "/run/dbus/system_bus_socket");
	else if (runtime != NULL && runtime[0] == '/')
		snprintf(path, PATH_MAX, "%s/bus", runtime);
	else
		snprintf(path, PATH_MAX, "/run/user/%u/bus", geteuid());
	return access("/run/systemd/system", F_OK) == 0 && access(path, W_OK) == 0;
}

/*
 * Only a scope, such as a login's or a terminal's, is left: a service is to end all that it started. The new
 * one is in the same slice, unless the caller's manager has no say there. It is then below that slice.
 */
static bool
ask_for_scope(const struct place *p, const char *name)
{
	char bus[PATH_MAX], address[PATH_MAX + 32], pid[16], tasks[24];
	bool same_slice = ends_with(p->above, ".slice") && access(p->above, W_OK) == 0;
	char home[32];
	struct sbx_error e;

	snprintf(home, sizeof(home), "/user-%u.slice", geteuid());
	if (!ends_with(p->path, ".scope") || limits_memory_or_cpu(p->path) || !find_bus(bus) ||
	    (same_slice ? geteuid() == 0 && strstr(p->path, ".service/") != NULL :
			  !ends_with(p->above, home)))
		return false;
	snprintf(address, sizeof(address), "--address=unix:path=%s", bus);
	snprintf(pid, sizeof(pid), "%d", getpid());
	snprintf(tasks, sizeof(tasks), "%llu", most_tasks(p->path));

	const char *argv[] = { "busctl", address, "--timeout=25", "--auto-start=no", "--", "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", "5", "PIDs", "au", "1", pid,
		"Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "TasksMax", "t", tasks,
		"Slice", "s", same_slice ? strrchr(p->above, '/') + 1 : "app.slice", "0", NULL };
	return sbx_program_run("systemd", (char *const *)argv, NULL, &e) == 0;
}

/* systemd answers once it has queued the job. */
static bool
enter_scope(struct place *p, const char *id)
{
	char name[NAME_MAX];

	snprintf(name, sizeof(name), "/sandbox-%s.scope", id);
	if (!ask_for_scope(p, name + 1))
		return false;
	for (int64_t deadline = sbx_now() + SCOPE_MS; locate(p) && sbx_now() < deadline; usleep(500))
		if (ends_with(p->path, name))
			return true;
	return false;
}

bool
sbx_delegation_find(const char *id, bool controllers, char parent[PATH_MAX])
{
	struct place p;

	if (!locate(&p))
		return false;
	if (controllers && !works(p.path)) {
		if (is_leaf(&p) && works(p.above)) {
			memcpy(parent, p.above, PATH_MAX);
			return true;
		}
		if (is_delegated(&p, p.path) || enter_scope(&p, id))
			make_room(p.path);
	}
	memcpy(parent, p.path, PATH_MAX);
	return access(parent, W_OK) == 0;
}
