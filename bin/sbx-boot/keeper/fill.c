/* Mounts that no provider has attached go in as copies, which sbx-fs makes on connections from the keeper. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "sbx-boot/keeper/internal.h"
#include "sbx-boot/provider/mounts.h"
#include "wire/message.h"
#include "wire/unix.h"

static bool
is_put(const struct sbx_boot *boot, size_t i)
{
	return !boot->attachments.all[i].volume && sbx_mounts[i].way == SBX_WAY_PUT;
}

static int
tell_agent(struct sbx_keeper *k, const char *op, const struct sbx_attachment *a, struct sbx_error *e)
{
	const struct sbx_boot *boot = k->start->boot;
	SBX_AUTOPUT json_object *request = sbx_request_new(op);
	json_object *attached = sbx_json_array();

	for (size_t i = 0; i < boot->attachments.count; i++)
		if (!is_put(boot, i) || &boot->attachments.all[i] < a)
			sbx_json_add_word(attached, boot->attachments.all[i].dest);
	sbx_json_set(request, "attached", attached);
	sbx_json_set_bytes(request, "path", a->dest, strlen(a->dest));
	sbx_json_set_bool(request, "restored",
	    boot->snapshot.dir != -1 && sbx_snapshot_has_memory(boot->snapshot.meta));
	return sbx_machine_call(&k->machine, request, e);
}

/* Returns once sbx-fs has closed the line. */
static int
lend_connections(struct sbx_machine *m, int line, struct sbx_error *e)
{
	for (char byte; sbx_await_fd(m->unwanted, line, SBX_NEVER, e) != -1;) {
		if (read(line, &byte, 1) != 1)
			return 0;

		SBX_AUTOCLOSE int conn = sbx_machine_dial(m, SBX_ROLE_CLIENT, e);
		if (conn == -1)
			return -1;
		sbx_send_fds(line, &byte, 1, &conn, 1);
	}
	return -1;
}

static int
add_arguments(const struct sbx_keeper *k, const struct sbx_attachment *a, struct sbx_list *argv,
    struct sbx_error *e)
{
	const char *const first[] = { "sbx-fs", "put", "--keeper-fd=0", "--json", "-s", k->machine.id };
	SBX_AUTOLIST struct sbx_list patterns = { 0 };

	if (sbx_mount_patterns(k->start->boot, a, &patterns, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(first); i++)
		sbx_list_add(argv, first[i]);
	for (size_t i = 0; i < patterns.len; i++)
		sbx_list_printf(argv, "--exclude=%s", patterns.items[i]);
	if (a->gitignore)
		sbx_list_add(argv, "--gitignore");
	if (a->read_only)
		sbx_list_add(argv, "--no-baseline");
	sbx_list_add(argv, a->source);
	sbx_list_add(argv, a->dest);
	return 0;
}

static pid_t
start_put(const struct sbx_keeper *k, const struct sbx_attachment *a, int *line, int printed,
    struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 }, env = { 0 };
	int pair[2];

	if (add_arguments(k, a, &argv, e) == -1)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "start sbx-fs");
	*line = pair[0];
	sbx_mounts_environment(&env);

	SBX_AUTOCLOSE int far = pair[1];
	return sbx_spawn(&(struct sbx_spawn){ .tool = "sbx-fs",
			     .argv = argv.items,
			     .env = env.items,
			     .stdio = { far, printed, SBX_DEV_NULL } },
	    e);
}

static int
put(struct sbx_keeper *k, const struct sbx_attachment *a, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOCLOSE int printed = sbx_memory_file("", e);
	SBX_AUTOCLOSE int line = -1;
	pid_t pid = printed != -1 ? start_put(k, a, &line, printed, e) : -1;

	if (pid == -1)
		return -1;
	if (lend_connections(&k->machine, line, e) == -1) {
		kill(pid, SIGKILL);
		sbx_wait(pid);
		return -1;
	}
	if (sbx_wait(pid) == 0)
		return 0;

	SBX_AUTOPUT json_object *record = sbx_memory_file_read(printed, SBX_MAX_REQUEST, &text, e) == 0 ?
	    sbx_json_parse(text.data, text.len, e) :
	    NULL;
	return sbx_json_error(record, e) == -1 ? -1 : sbx_refuse(e, SBX_INTERNAL, "sbx-fs could not copy it");
}

/* A mount may lie outside --fs-root, so that comes into force only afterwards. */
static int
set_fs_root(struct sbx_keeper *k, bool lifted, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("environment");

	if (!sbx_spec_has(k->settings, "fs_root"))
		return 0;
	sbx_json_merge(request, k->settings);
	if (lifted) {
		sbx_json_unset(request, "fs_root");
		sbx_json_set_str(request, "fs_root", "/");
	}
	return sbx_machine_call(&k->machine, request, e);
}

static int
put_all(struct sbx_keeper *k, struct sbx_error *e)
{
	const struct sbx_boot *boot = k->start->boot;
	bool any = false;

	for (size_t i = 0; i < boot->attachments.count; i++) {
		const struct sbx_attachment *a = &boot->attachments.all[i];

		if (!is_put(boot, i))
			continue;
		if ((!any && set_fs_root(k, true, e) == -1) || tell_agent(k, "clear", a, e) == -1 ||
		    put(k, a, e) == -1 || (a->read_only && tell_agent(k, "protect", a, e) == -1))
			return sbx_refuse(e, e->code, "--mount %s: %s", a->source, e->msg);
		any = true;
	}
	return any ? set_fs_root(k, false, e) : 0;
}

static bool
is_covered(const struct sbx_boot *boot, json_object *copy)
{
	SBX_AUTOBUF struct sbx_buf dest = { 0 };
	struct sbx_error ignored;
	bool covered = sbx_json_path(copy, "dest", &dest, &ignored) == -1;

	for (size_t i = 0; i < boot->attachments.count && !covered; i++)
		covered = sbx_lies_in(dest.data, boot->attachments.all[i].dest);
	return covered;
}

static void
note_protected(const struct sbx_boot *boot, json_object *record)
{
	SBX_AUTOPUT json_object *copies = sbx_json_array();
	json_object *inherited = sbx_json_get(record, SBX_PROTECTED), *own = sbx_json_get(record, "mounts");

	for (size_t i = 0; i < sbx_json_length(inherited); i++)
		if (!is_covered(boot, json_object_array_get_idx(inherited, i)))
			sbx_json_append(copies, json_object_get(json_object_array_get_idx(inherited, i)));
	for (size_t i = 0; i < sbx_json_length(own); i++) {
		json_object *mount = json_object_array_get_idx(own, i);

		if (!sbx_json_bool(mount, "read_only"))
			continue;

		json_object *copy = sbx_json_object();
		sbx_json_copy(copy, mount, "dest");
		sbx_json_copy(copy, mount, "dest_b64");
		sbx_json_append(copies, copy);
	}
	sbx_json_unset(record, SBX_PROTECTED);
	if (sbx_json_length(copies) > 0)
		sbx_json_set(record, SBX_PROTECTED, json_object_get(copies));
}

int
sbx_keeper_fill_mounts(struct sbx_keeper *k, struct sbx_error *e)
{
	/* "unsupported" would bring on a weaker provider, which is not for a guest to ask for. */
	if (put_all(k, e) == -1)
		return e->code == SBX_UNSUPPORTED ? sbx_refuse(e, SBX_INVALID, "%s", e->msg) : -1;
	sbx_mounts_record(k->start->boot, k->machine.record);
	if (k->machine.provider->own_kernel)
		note_protected(k->start->boot, k->machine.record);
	k->unsaved = sbx_mounts_unsaved(k->start->boot);
	return 0;
}

/* A guest's root may have moved one away, which must not keep the machine from its files. */
void
sbx_keeper_protect_again(struct sbx_keeper *k)
{
	json_object *mounts = sbx_json_get(k->machine.record, SBX_PROTECTED);
	struct sbx_error ignored;

	for (size_t i = 0; i < sbx_json_length(mounts); i++) {
		json_object *mount = json_object_array_get_idx(mounts, i);
		SBX_AUTOPUT json_object *request = sbx_request_new("protect");
		SBX_AUTOBUF struct sbx_buf dest = { 0 };

		if (sbx_json_path(mount, "dest", &dest, &ignored) == -1)
			continue;
		sbx_json_set_bytes(request, "path", dest.data, dest.len);
		sbx_machine_call(&k->machine, request, &ignored);
	}
}
