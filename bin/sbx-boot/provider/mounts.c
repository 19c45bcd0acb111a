#include "sbx-boot/provider/mounts.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/mount.h"
#include "sbx-boot/mirror/mirror.h"
#include "sbx-boot/mirror/tree.h"
#include "state/home.h"
#include "wire/message.h"

enum { DYING_MS = 60000 };

struct sbx_mount sbx_mounts[SBX_MAX_ATTACHMENTS + 1];

static void
add_literal(struct sbx_list *patterns, const char *path)
{
	SBX_AUTOBUF struct sbx_buf pattern = { 0 };

	for (; *path != '\0'; path++)
		sbx_buf_printf(&pattern, "%s%c", strchr("*?[\\ ", *path) != NULL ? "\\" : "", *path);
	sbx_list_add(patterns, pattern.data);
}

int
sbx_mount_patterns(const struct sbx_boot *boot, const struct sbx_attachment *a, struct sbx_list *patterns,
    struct sbx_error *e)
{
	if (sbx_json_words(boot->spec, "hide", patterns, e) == -1)
		return -1;
	for (size_t i = 0; i < boot->attachments.count; i++) {
		const char *rest = sbx_after(boot->attachments.all[i].dest, a->dest);

		if (rest != NULL && rest[0] == '/')
			add_literal(patterns, rest);
	}
	return 0;
}

static int
write_order(const struct sbx_mount *mount, const char *id, const struct sbx_boot *boot, struct sbx_error *e)
{
	const struct sbx_attachment *a = mount->given;
	SBX_AUTOLIST struct sbx_list patterns = { 0 };

	if (sbx_mount_patterns(boot, a, &patterns, e) == -1)
		return -1;

	SBX_AUTOPUT json_object *order = SBX_OBJECT(SBX_STR("id", id),
	    { "exclude", sbx_json_words_of(&patterns) }, SBX_BOOL("gitignore", a->gitignore),
	    SBX_BOOL("pooled", sbx_spec_has(boot->spec, "pool")),
	    SBX_STR("copy", mount->way == SBX_WAY_BIND ? mount->copy : NULL));
	sbx_json_set_bytes(order, "source", a->source, strlen(a->source));
	if (!a->read_only)
		sbx_json_set_bytes(order, "path", a->dest, strlen(a->dest));
	return sbx_memory_file(sbx_json_text(order, NULL), e);
}

void
sbx_mounts_environment(struct sbx_list *env)
{
	static const char *const names[] = { "PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL",
		"GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "SUDO_UID" };

	sbx_list_printf(env, "SBX_HOME=%s", sbx_home_path());
	for (size_t i = 0; i < SBX_COUNT(names); i++)
		if (getenv(names[i]) != NULL)
			sbx_list_printf(env, "%s=%s", names[i], getenv(names[i]));
}

static int
start_mirror(struct sbx_mount *mount, int order, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list env = { 0 };
	int pair[2];

	if (order == -1)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "start a mirror");
	mount->line = pair[0];
	sbx_mounts_environment(&env);

	SBX_AUTOCLOSE int far = pair[1];
	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .path = "/proc/self/exe",
				  .argv = (char *[]){ "sbx-mirror", SBX_MIRROR_OPTION, NULL },
				  .env = env.items,
				  .stdio = { order, far, SBX_DEV_NULL } },
	    e);
	mount->mirror = pid != -1 ? pid : 0;
	return pid != -1 ? 0 : -1;
}

static int
await_copy(struct sbx_mount *mount, const struct sbx_machine *m, struct sbx_error *e)
{
	SBX_AUTOCLOSE int line = sbx_take_fd(&mount->line);
	SBX_AUTOPUT json_object *reply = sbx_await_fd(m->unwanted, line, SBX_NEVER, e) != -1 ?
	    sbx_reply_read(line, SBX_NEVER, NULL, e) :
	    NULL;

	if (reply == NULL)
		return -1;
	sbx_wait(mount->mirror);
	mount->mirror = 0;
	return 0;
}

/* Through a link, the inner one would take the place of other files, which a diff would then call deleted. */
static int
check_way(const struct sbx_attachment *outer, int top, const char *inner, struct sbx_error *e)
{
	const char *rest = sbx_after(inner, outer->dest);
	struct stat st;

	if (rest == NULL || *rest++ != '/')
		return 0;
	for (const char *end = rest; (end = strchr(end, '/')) != NULL; end++) {
		SBX_AUTOFREE char *path = sbx_must(strndup(rest, (size_t)(end - rest)));

		if (fstatat(top, path, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(st.st_mode))
			return sbx_refuse(e, SBX_INVALID, "nothing can be mounted on %s, as %s/%s is a link",
			    inner, outer->source, path);
	}
	return 0;
}

int
sbx_mounts_check(const struct sbx_boot *boot, struct sbx_error *e)
{
	if (sbx_json_length(sbx_json_get(boot->spec, "hide")) > 0 &&
	    sbx_json_length(sbx_json_get(boot->spec, "mounts")) == 0)
		return sbx_refuse(e, SBX_INVALID, "--hide keeps paths out of a --mount, and there is none");
	for (size_t i = 0; i < boot->attachments.count; i++) {
		SBX_AUTO(sbx_tree_close) struct sbx_tree tree = { .top = -1 };
		const struct sbx_attachment *a = &boot->attachments.all[i];

		if (a->volume)
			continue;
		if (sbx_tree_open(&tree, a->source, e) == -1)
			return -1;
		for (size_t inner = i + 1; inner < boot->attachments.count; inner++)
			if (check_way(a, tree.top, boot->attachments.all[inner].dest, e) == -1)
				return -1;
	}
	return 0;
}

int
sbx_mounts_prepare(struct sbx_machine *m, const struct sbx_boot *boot, bool can_mirror, struct sbx_error *e)
{
	can_mirror = can_mirror && boot->attachments.count > 0 && sbx_has_fuse();
	for (size_t i = 0; i < boot->attachments.count; i++) {
		const struct sbx_attachment *a = &boot->attachments.all[i];
		struct sbx_mount *mount = &sbx_mounts[i];

		*mount = (struct sbx_mount){ .given = a, .line = -1 };
		if (a->volume || (!can_mirror && !a->read_only))
			continue;
		mount->way = can_mirror ? SBX_WAY_MIRROR : SBX_WAY_BIND;
		snprintf(mount->copy, sizeof(mount->copy), "mount-%u", (unsigned)i);

		SBX_AUTOCLOSE int order = write_order(mount, m->id, boot, e);
		if (start_mirror(mount, order, e) == -1 || (!can_mirror && await_copy(mount, m, e) == -1))
			return -1;
	}
	return 0;
}

int
sbx_mounts_mirror_system(struct sbx_error *e)
{
	SBX_AUTOCLOSE int order = sbx_memory_file("{\"system\":true}", e);

	return start_mirror(SBX_SYSTEM_MOUNT, order, e);
}

void
sbx_mounts_halt(void)
{
	for (struct sbx_mount *mount = sbx_mounts; mount < sbx_mounts + SBX_COUNT(sbx_mounts); mount++) {
		if (mount->mirror == 0)
			continue;
		kill(mount->mirror, SIGKILL);
		sbx_wait(mount->mirror);
		mount->mirror = 0;
	}
}

int
sbx_mounts_await_jail(const struct sbx_jail *jail, struct sbx_error *e)
{
	return sbx_wait_fd(jail->pidfd, POLLIN, sbx_now() + DYING_MS) != -1 ?
	    0 :
	    sbx_refuse(e, SBX_TIMEOUT, "its processes have not ended");
}

void
sbx_mounts_record(const struct sbx_boot *boot, json_object *record)
{
	for (size_t i = 0; i < boot->attachments.count; i++) {
		const struct sbx_attachment *a = &boot->attachments.all[i];

		if (a->volume)
			continue;
		if (sbx_json_get(record, "mounts") == NULL)
			sbx_json_set(record, "mounts", sbx_json_array());

		json_object *shown = sbx_json_object();
		sbx_json_set_bytes(shown, "source", a->source, strlen(a->source));
		sbx_json_set_bytes(shown, "dest", a->dest, strlen(a->dest));
		sbx_json_set_bool(shown, "read_only", a->read_only);
		sbx_json_set_bool(shown, "copied", sbx_mounts[i].way != SBX_WAY_MIRROR);
		sbx_json_append(sbx_json_get(record, "mounts"), shown);
	}
}

json_object *
sbx_mounts_unsaved(const struct sbx_boot *boot)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOPUT json_object *unsaved = sbx_json_object();

	for (size_t i = 0; i < boot->attachments.count; i++)
		if (boot->attachments.all[i].read_only && sbx_mounts[i].way != SBX_WAY_PUT)
			sbx_attachment_add(&words, &boot->attachments.all[i]);
	if (words.len > 0) {
		sbx_json_set(unsaved, "mounts", sbx_json_words_of(&words));
		sbx_json_copy(unsaved, boot->spec, "hide");
	}
	sbx_json_copy(unsaved, boot->spec, "volumes");
	return json_object_object_length(unsaved) > 0 ? json_object_get(unsaved) : NULL;
}
