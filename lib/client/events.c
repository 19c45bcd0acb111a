#include "client/events.h"

#include <stdio.h>
#include <string.h>

#include "client/exec.h"
#include "client/host_disk.h"
#include "state/history.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-./"

enum { MAX_NAME = 64, KEY_SIZE = 24 };

/* The word that text starts with, unless that is more than a plain name or path, such as an assignment. */
static json_object *
first_word(const char *text)
{
	text += strspn(text, " \t\n");

	size_t len = strspn(text, PLAIN);
	bool plain = len > 0 && len <= MAX_NAME && strchr(" \t\n;|&<>", text[len]) != NULL;
	return plain ? sbx_must(json_object_new_string_len(text, (int)len)) : NULL;
}

static bool
is_among(json_object *word, const char *words)
{
	char padded[MAX_NAME + 3];

	snprintf(padded, sizeof(padded), " %s ", word != NULL ? sbx_json_as_str(word) : "");
	return strstr(words, padded) != NULL;
}

/* The program that a script starts with. What follows a keyword, an option or a redirection may be data. */
static json_object *
first_program(const char *script)
{
	SBX_AUTOPUT json_object *word = first_word(script);

	while (is_among(word, " exec time ")) {
		script += strspn(script, " \t\n") + strlen(sbx_json_as_str(word));
		sbx_json_putp(&word);
		word = first_word(script);
	}

	const char *name = sbx_json_as_str(word);
	if (name == NULL || name[0] == '-' || name[strspn(name, "0123456789")] == '\0' ||
	    is_among(word, " case coproc for function if select until while "))
		return NULL;
	return json_object_get(word);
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

	json_object *name = script_of(argv) != NULL ? first_program(script_of(argv)) : NULL;
	if (name == NULL)
		name = first_word(argv->items[0]);
	sbx_history_add(id, "command", SBX_OBJECT({ "command", name }, SBX_INT("pid", pid)));
}

static void
add_limit(const char *id, int64_t pid, const char *limit)
{
	sbx_history_add(id, "limit", SBX_OBJECT(SBX_STR("limit", limit), SBX_INT("pid", pid)));
}

static void
add_exit(const char *id, int64_t pid, json_object *result)
{
	static const char *const keys[] = { "reason", "exit_code", "wall_ms", "cpu_ms", "max_rss_kb" };

	if (sbx_json_is(result, "reason", "timeout"))
		add_limit(id, pid, "timeout");
	if (sbx_json_int(result, "oom_kills", 0) > 0 || sbx_json_is(result, "reason", "oom"))
		add_limit(id, pid, "memory");
	if (sbx_json_bool(result, "host_disk_full"))
		add_limit(id, pid, "host_disk");

	json_object *fields = SBX_OBJECT(SBX_INT("pid", pid));
	for (size_t i = 0; i < SBX_COUNT(keys); i++)
		sbx_json_copy(fields, result, keys[i]);
	sbx_history_add(id, "exit", fields);
}

void
sbx_events_exit(const char *id, int64_t pid, json_object *result)
{
	if (!sbx_history_covers(id))
		return;
	if (sbx_json_int(result, "exit_code", 0) != 0 && sbx_host_disk_is_full(id))
		sbx_json_set_bool(result, "host_disk_full", true);
	add_exit(id, pid, result);
}

static const char *
key_of(int64_t pid, char key[KEY_SIZE])
{
	snprintf(key, KEY_SIZE, "%lld", (long long)pid);
	return key;
}

void
sbx_events_collect(json_object *results, int64_t pid, json_object *end)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();
	struct sbx_error ignored;
	char key[KEY_SIZE];

	if (sbx_exec_take_result(end, result, &ignored) == 0)
		sbx_json_set(results, key_of(pid, key), json_object_get(result));
}

/* An exit is owed only if the pid's latest event is its start, so a guest cannot make commands up. */
static bool
settle(json_object *event, void *results)
{
	int64_t pid = sbx_json_int(event, "pid", 0);
	bool owed = sbx_json_is(event, "event", "command");
	char key[KEY_SIZE];
	json_object *result = sbx_json_get(results, key_of(pid, key));

	if (result != NULL && owed)
		add_exit(sbx_json_str(event, "id"), pid, result);
	if (owed || sbx_json_is(event, "event", "exit"))
		json_object_object_del(results, key);
	return json_object_object_length(results) == 0;
}

void
sbx_events_late_exits(const char *id, json_object *results)
{
	if (json_object_object_length(results) == 0 || !sbx_history_covers(id))
		return;

	SBX_AUTOCLOSE int turn = sbx_history_lock();
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	sbx_list_add(&ids, id);
	if (turn != -1)
		sbx_history_look_back(&ids, settle, results);
}

void
sbx_events_late_exit(const char *id, int64_t pid, json_object *end)
{
	SBX_AUTOPUT json_object *results = sbx_json_object();

	sbx_events_collect(results, pid, end);
	sbx_events_late_exits(id, results);
}
