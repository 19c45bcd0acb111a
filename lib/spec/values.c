#include "spec/values.h"

#include <stdio.h>
#include <string.h>

#include "base/core.h"
#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "spec/env.h"

#define BOM "\xef\xbb\xbf"

/* A shorter value is a part of other variables by chance. A file's line ends may come on top of a value. */
enum { DISTINCTIVE = 8, MAX_TEXT = 2 * SBX_MAX_VALUE };

static bool
is_listed(const struct sbx_list *names, const char *name, size_t len)
{
	for (size_t i = 0; i < names->len; i++)
		if (strncmp(names->items[i], name, len) == 0 && names->items[i][len] == '\0')
			return true;
	return false;
}

void
sbx_secret_names(json_object *policy, struct sbx_list *names)
{
	json_object *grants = sbx_json_get(policy, "secret");

	for (size_t i = 0; i < sbx_json_length(grants); i++) {
		const char *grant = sbx_json_as_str(json_object_array_get_idx(grants, i));

		if (grant != NULL && !is_listed(names, grant, strcspn(grant, "@")))
			sbx_list_printf(names, "%.*s", (int)strcspn(grant, "@"), grant);
	}
}

bool
sbx_is_injected_name(const char *name)
{
	return strchr(name, '.') != NULL;
}

json_object *
sbx_policy_without_sources(json_object *policy)
{
	json_object *rest = sbx_json_object();

	sbx_json_merge(rest, policy);
	sbx_json_unset(rest, "secret_file");
	sbx_json_unset(rest, "secret_command");
	return rest;
}

static const char *
find_source(json_object *policy, const char *key, const char *name)
{
	json_object *sources = sbx_json_get(policy, key);

	for (size_t i = 0; i < sbx_json_length(sources); i++) {
		const char *source = sbx_json_as_str(json_object_array_get_idx(sources, i));

		if (source != NULL && (source = sbx_after(source, name)) != NULL && source[0] == '=')
			return source + 1;
	}
	return NULL;
}

bool
sbx_secret_is_variable(json_object *policy, const char *name)
{
	return find_source(policy, "secret_file", name) == NULL &&
	    find_source(policy, "secret_command", name) == NULL;
}

static int
check_value(const char *value, size_t len, struct sbx_error *e)
{
	if (len == 0)
		return sbx_refuse(e, SBX_INVALID, "its value is empty");
	if (len > SBX_MAX_VALUE)
		return sbx_refuse(e, SBX_LIMIT, "its value is larger than 16 KiB");
	for (size_t i = 0, n; i < len; i += n) {
		if ((n = sbx_utf8_length(value + i, len - i)) == 0)
			return sbx_refuse(e, SBX_INVALID, "its value is not UTF-8");
		if (sbx_is_control(sbx_utf8_value(value + i, n)))
			return sbx_refuse(e, SBX_INVALID,
			    "its value has a line break or a control character");
	}
	return 0;
}

static int
blame(const char *name, struct sbx_error *e)
{
	return sbx_refuse(e, e->code == SBX_LIMIT ? SBX_LIMIT : SBX_INVALID, "secret %.128s: %s", name,
	    e->msg);
}

int
sbx_values_check(json_object *secrets, struct sbx_error *e)
{
	size_t total = 0;

	SBX_JSON_EACH(secrets, it) {
		const char *value = sbx_json_str(it.val, "value");
		size_t len = value != NULL ? strlen(value) : 0;

		if (check_value(value, len, e) == -1)
			return blame(it.key, e);
		total += len;
	}
	return total <= SBX_MAX_VALUES ? 0 :
					 sbx_refuse(e, SBX_LIMIT, "the secrets come to more than 256 KiB");
}

static int
read_file(const char *path, struct sbx_buf *text, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	/* What names no file may be the value itself. */
	if (fd == -1)
		return sbx_fail(e, errno, "open its --secret-file");
	return sbx_read_fd(fd, "its value", MAX_TEXT, text, e);
}

static int
run_command(const char *command, struct sbx_buf *text, struct sbx_error *e)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");

	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .path = "/bin/sh",
				  .argv = (char *[]){ "sh", "-c", (char *)command, NULL },
				  .stdio = { SBX_DEV_NULL, ends[1], STDERR_FILENO } },
	    e);
	close(ends[1]);

	int result = pid != -1 ? sbx_read_fd(ends[0], "its value", MAX_TEXT, text, e) : -1;
	close(ends[0]);

	int status = pid != -1 ? sbx_wait_status(pid) : 0;
	if (result == 0 && status != 0)
		return sbx_refuse(e, SBX_INVALID, "its --secret-command ended with status %d", status);
	return result;
}

static int
read_value(json_object *policy, const char *name, struct sbx_buf *value, struct sbx_error *e)
{
	const char *path = find_source(policy, "secret_file", name);
	const char *command = find_source(policy, "secret_command", name);

	sbx_buf_puts(value, "");
	if (path == NULL && command == NULL) {
		if (getenv(name) == NULL)
			return sbx_refuse(e, SBX_INVALID,
			    "the variable is not set: export it, or give --secret-file or --secret-command");
		sbx_buf_puts(value, getenv(name));
		return check_value(value->data, value->len, e);
	}
	if ((path != NULL ? read_file(path, value, e) : run_command(command, value, e)) == -1)
		return e->code == SBX_LIMIT && e->errnum == 0 ? check_value(value->data, value->len, e) : -1;
	if (sbx_after(value->data, BOM) != NULL)
		sbx_buf_drop(value, strlen(BOM));
	while (value->len > 0 && (value->data[value->len - 1] == '\n' || value->data[value->len - 1] == '\r'))
		sbx_buf_resize(value, value->len - 1);
	return check_value(value->data, value->len, e);
}

static bool
holds(const char *assignment, const char *value)
{
	return value != NULL && strlen(value) >= DISTINCTIVE &&
	    strstr(strchrnul(assignment, '='), value) != NULL;
}

/* The name of the secret whose value a variable holds, or NULL. */
static const char *
find_held(const char *assignment, const struct sbx_list *names, json_object *secrets)
{
	for (size_t i = 0; i < names->len; i++)
		if (holds(assignment, sbx_json_str(sbx_json_get(secrets, names->items[i]), "value")) ||
		    holds(assignment, getenv(names->items[i])))
			return names->items[i];
	return NULL;
}

/* /proc shows the strings that a process started with, whatever it has unset since. */
static void
wipe_environment(const struct sbx_list *names, json_object *secrets)
{
	for (size_t i = 0; environ != NULL && environ[i] != NULL;) {
		char *entry = environ[i];
		size_t len = strcspn(entry, "=");
		SBX_AUTOFREE char *name = sbx_must(strndup(entry, len));

		if (entry[len] == '=' && !sbx_describes_host(name) &&
		    (is_listed(names, name, len) || find_held(entry, names, secrets) != NULL) &&
		    unsetenv(name) == 0)
			explicit_bzero(entry, strlen(entry));
		else
			i++;
	}
}

int
sbx_values_read_named(json_object *holder, const struct sbx_list *names, json_object *policy,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *secrets = sbx_json_object();

	sbx_core_hide_memory();
	for (size_t i = 0; i < names->len; i++) {
		const char *name = names->items[i];
		SBX_AUTOBUF struct sbx_buf value = { 0 };

		sbx_json_copy(secrets, sbx_json_get(holder, "secrets"), name);
		if (sbx_json_get(secrets, name) != NULL)
			continue;
		if (read_value(policy, name, &value, e) == -1)
			return blame(name, e);
		sbx_json_set(secrets, name, SBX_OBJECT(SBX_STR("value", value.data)));
		explicit_bzero(value.data, value.len);
	}
	wipe_environment(names, secrets);
	sbx_json_set(holder, "secrets", json_object_get(secrets));
	return sbx_values_check(secrets, e);
}

int
sbx_values_read(json_object *spec, struct sbx_error *e)
{
	json_object *policy = sbx_json_get(spec, "policy");
	SBX_AUTOLIST struct sbx_list names = { 0 };

	sbx_secret_names(policy, &names);
	if (names.len == 0)
		return 0;
	if (sbx_values_read_named(spec, &names, policy, e) == -1)
		return -1;
	sbx_spec_withhold(spec);
	return 0;
}

void
sbx_values_forget(json_object *spec)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	sbx_secret_names(sbx_json_get(spec, "policy"), &names);
	if (names.len > 0)
		wipe_environment(&names, NULL);
}

void
sbx_values_withhold(const struct sbx_list *names, json_object *secrets, struct sbx_list *env)
{
	size_t kept = 0;

	for (size_t i = 0; i < env->len; i++) {
		char *entry = env->items[i], shown[256];
		size_t len = strcspn(entry, "=");
		bool named = is_listed(names, entry, len);
		const char *held = named ? NULL : find_held(entry, names, secrets);

		if (held != NULL) {
			sbx_escape(shown, sizeof(shown), entry, len);
			fprintf(stderr, "%s: withheld from the sandbox: %s, which holds the secret %s\n",
			    program_invocation_short_name, shown, held);
		}
		if (named || held != NULL)
			free(entry);
		else
			env->items[kept++] = entry;
	}
	if (kept < env->len)
		env->items[env->len = kept] = NULL;
}

void
sbx_spec_withhold_from(json_object *spec, struct sbx_list *env)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	sbx_secret_names(sbx_json_get(spec, "policy"), &names);
	sbx_values_withhold(&names, sbx_json_get(spec, "secrets"), env);
}

void
sbx_spec_withhold(json_object *spec)
{
	SBX_AUTOLIST struct sbx_list env = { 0 };
	struct sbx_error checked_before;

	if (sbx_json_get(sbx_json_get(spec, "policy"), "secret") == NULL ||
	    sbx_json_words(spec, "env", &env, &checked_before) == -1 || env.len == 0)
		return;
	sbx_spec_withhold_from(spec, &env);
	sbx_json_set(spec, "env", sbx_json_words_of(&env));
}
