#include "client/events.h"

#include <string.h>

#include "client/host_disk.h"
#include "state/history.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-./"

enum { MAX_NAME = 64 };

/* The word that text starts with, unless that is more than a plain name or path, such as an assignment. */
static json_object *
first_word(const char *text)
{
	text += strspn(text, " \t\n");

	size_t len = strspn(text, PLAIN);
	bool plain = len > 0 && len <= MAX_NAME && strchr(" \t\n;|&<>", text[len]) != NULL;
	return plain ? sbx_must(json_object_new_string_len(text, (int)len)) : NULL;
}

/* As in "sh -c SCRIPT" and "bash -l -c SCRIPT", or NULL. */
static const char *
script_of(const struct sbx_list *argv)
{
	const char *ending = strrchr(argv->items[0], 's');

	for (size_t i = 1; ending != NULL && strcmp(ending, "sh") == 0 && i < 3 && i + 1 < argv->len; i++)
		if (strcmp(argv->items[i], "-c") == 0)
			return argv->items[i + 1];
	return NULL;
}

void
sbx_events_command(const char *id, const struct sbx_list *argv, int64_t pid)
{
	if (!sbx_history_covers(id) || argv->len == 0)
		return;

	json_object *name = script_of(argv) != NULL ? first_word(script_of(argv)) : NULL;
	if (name == NULL)
		name = first_word(argv->items[0]);
	sbx_history_add(id, "command", SBX_OBJECT({ "command", name }, SBX_INT("pid", pid)));
}

void
sbx_events_exit(const char *id, int64_t pid, json_object *result)
{
	static const char *const keys[] = { "reason", "exit_code", "wall_ms", "cpu_ms", "max_rss_kb" };

	if (!sbx_history_covers(id))
		return;
	if (sbx_json_is(result, "reason", "timeout"))
		sbx_history_add(id, "limit", SBX_OBJECT(SBX_STR("limit", "timeout"), SBX_INT("pid", pid)));
	if (sbx_json_int(result, "oom_kills", 0) > 0 || sbx_json_is(result, "reason", "oom"))
		sbx_history_add(id, "limit", SBX_OBJECT(SBX_STR("limit", "memory"), SBX_INT("pid", pid)));
	if (sbx_json_int(result, "exit_code", 0) != 0 && sbx_host_disk_is_full(id)) {
		sbx_json_set_bool(result, "host_disk_full", true);
		sbx_history_add(id, "limit", SBX_OBJECT(SBX_STR("limit", "host_disk"), SBX_INT("pid", pid)));
	}

	json_object *fields = SBX_OBJECT(SBX_INT("pid", pid));
	for (size_t i = 0; i < SBX_COUNT(keys); i++)
		sbx_json_copy(fields, result, keys[i]);
	sbx_history_add(id, "exit", fields);
}
