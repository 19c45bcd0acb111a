/* Reading a job's fields. The tools that get the values judge them. */
#include "sbx-batch/job.h"

#include <string.h>

const struct sbx_job_option sbx_job_options[] = {
	{ "provider", 'p', SBX_STEP_BOOT, SBX_JOB_TEXT },
	{ "image", 'i', SBX_STEP_BOOT, SBX_JOB_TEXT },
	{ "min-isolation", 0, SBX_STEP_BOOT, SBX_JOB_TEXT },
	{ "label", 0, SBX_STEP_BOOT, SBX_JOB_LABELS },
	{ "cpus", 0, SBX_STEP_BOOT, SBX_JOB_AMOUNT },
	{ "memory", 0, SBX_STEP_BOOT, SBX_JOB_AMOUNT },
	{ "pids", 0, SBX_STEP_BOOT, SBX_JOB_AMOUNT },
	{ "disk", 0, SBX_STEP_BOOT, SBX_JOB_AMOUNT },
	{ "ttl", 0, SBX_STEP_BOOT, SBX_JOB_AMOUNT },
	{ "fs-root", 0, SBX_STEP_BOOT, SBX_JOB_TEXT },
	{ "allow", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "deny", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "allow-private", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "policy", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "dns", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "resolve", 0, SBX_STEP_EGRESS, SBX_JOB_LIST },
	{ "upstream", 0, SBX_STEP_EGRESS, SBX_JOB_TEXT },
	{ "resolver", 0, SBX_STEP_EGRESS, SBX_JOB_TEXT },
	{ "idle-timeout", 0, SBX_STEP_EGRESS, SBX_JOB_AMOUNT },
	{ "max-connections", 0, SBX_STEP_EGRESS, SBX_JOB_AMOUNT },
	{ "user", 'u', SBX_STEP_EXEC, SBX_JOB_TEXT },
	{ "workdir", 'w', SBX_STEP_EXEC, SBX_JOB_TEXT },
	{ "timeout", 0, SBX_STEP_EXEC, SBX_JOB_AMOUNT },
	{ "tty", 't', SBX_STEP_EXEC, SBX_JOB_FLAG },
	{ "entrypoint", 0, SBX_STEP_EXEC, SBX_JOB_FLAG },
	{ "inherit-env", 0, SBX_STEP_EXEC, SBX_JOB_FLAG },
	{ "env", 'e', SBX_STEP_EXEC, SBX_JOB_ENV },
	{ "env-file", 0, SBX_STEP_OWN, SBX_JOB_ENV_FILE },
	{ "with-git", 0, SBX_STEP_GET, SBX_JOB_FLAG },
	{ "force", 0, SBX_STEP_GET, SBX_JOB_FLAG },
	{ "command", 'c', SBX_STEP_OWN, SBX_JOB_TEXT },
	{ "from", 0, SBX_STEP_OWN, SBX_JOB_TEXT },
	{ "pool", 0, SBX_STEP_OWN, SBX_JOB_TEXT },
	{ "put", 0, SBX_STEP_OWN, SBX_JOB_LIST },
	{ "get", 0, SBX_STEP_OWN, SBX_JOB_LIST },
	{ NULL, 0, SBX_STEP_OWN, SBX_JOB_TEXT },
};

/* The names that other records use for the same things. */
static const char *const aliases[][2] = { { "labels", "label" }, { "cwd", "workdir" },
	{ "script", "command" }, { "snapshot", "from" }, { "files", "put" } };

/* Only the caller can lift the guards of get, and a job's "force" may well be its own data. */
static const struct sbx_job_option *
find_option(const char *field)
{
	SBX_AUTOFREE char *name = sbx_must(strdup(field));
	const char *wanted = name;

	for (char *underscore; (underscore = strchr(name, '_')) != NULL;)
		*underscore = '-';
	for (size_t i = 0; i < SBX_COUNT(aliases); i++)
		wanted = strcmp(name, aliases[i][0]) == 0 ? aliases[i][1] : wanted;
	for (const struct sbx_job_option *o = sbx_job_options; o->name != NULL; o++)
		if (strcmp(o->name, wanted) == 0 && o->step != SBX_STEP_GET)
			return o;
	return NULL;
}

void
sbx_settings_add(json_object *settings, const struct sbx_job_option *option, const char *word)
{
	if (sbx_json_get(settings, option->name) == NULL || option->type < SBX_JOB_LIST)
		sbx_json_set(settings, option->name, sbx_json_array());
	sbx_json_add_word(sbx_json_get(settings, option->name), word != NULL ? word : "");
}

static const char *
text_or_number(json_object *value)
{
	return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double) ?
	    sbx_json_text(value, NULL) :
	    sbx_json_as_str(value);
}

static int
take_labels(json_object *settings, const struct sbx_job_option *option, json_object *labels,
    struct sbx_error *e)
{
	SBX_JSON_EACH(labels, label) {
		SBX_AUTOBUF struct sbx_buf word = { 0 };

		if (text_or_number(label.val) == NULL || strchr(label.key, '=') != NULL)
			return sbx_refuse(e, SBX_INVALID,
			    "the label \"%.64s\" needs a key without '=', and a string or a number",
			    label.key);
		sbx_buf_printf(&word, "%s=%s", label.key, text_or_number(label.val));
		sbx_settings_add(settings, option, word.data);
	}
	return 0;
}

static int
take_list(json_object *settings, const struct sbx_job_option *option, json_object *holder, const char *field,
    struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };

	if (sbx_json_words(holder, field, &words, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" must be a string without NUL, or an array of them",
		    field);
	for (size_t i = 0; i < words.len; i++)
		sbx_settings_add(settings, option, words.items[i]);
	return 0;
}

static int
take(json_object *settings, const struct sbx_job_option *option, json_object *holder, const char *field,
    struct sbx_error *e)
{
	json_object *value = sbx_json_get(holder, field);
	const char *word = option->type == SBX_JOB_AMOUNT ? text_or_number(value) : sbx_json_as_str(value);

	/* sbx-exec reads a job's variables itself, so that none is seen in ps(1) or names one of the host's.
	 */
	if (value == NULL || option->type == SBX_JOB_ENV)
		return 0;
	if (option->type == SBX_JOB_ENV_FILE)
		return sbx_refuse(e, SBX_INVALID,
		    "\"%s\" is only an option: a job has its variables in \"env\"", field);
	if (sbx_json_get(settings, option->name) != NULL)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is given twice", option->name);
	if (option->type == SBX_JOB_FLAG) {
		if (!json_object_is_type(value, json_type_boolean))
			return sbx_refuse(e, SBX_INVALID, "\"%s\" must be true or false", field);
		sbx_json_set(settings, option->name, sbx_json_array());
		word = json_object_get_boolean(value) ? "" : NULL;
	} else if (option->type == SBX_JOB_LABELS && json_object_is_type(value, json_type_object)) {
		return take_labels(settings, option, value, e);
	} else if (word == NULL && option->type >= SBX_JOB_LIST) {
		return take_list(settings, option, holder, field, e);
	} else if (word == NULL) {
		return sbx_refuse(e, SBX_INVALID, "\"%s\" must be a string without NUL%s", field,
		    option->type == SBX_JOB_AMOUNT ? ", or a number" : "");
	}
	if (word != NULL)
		sbx_settings_add(settings, option, word);
	return 0;
}

static int
take_limits(json_object *settings, json_object *limits, struct sbx_error *e)
{
	if (limits != NULL && !json_object_is_type(limits, json_type_object))
		return sbx_refuse(e, SBX_INVALID, "\"limits\" must be an object");
	SBX_JSON_EACH(limits, limit) {
		const struct sbx_job_option *option = find_option(limit.key);

		if (option == NULL || option->type != SBX_JOB_AMOUNT)
			return sbx_refuse(e, SBX_INVALID,
			    "\"%.64s\" in \"limits\" is not cpus, memory, pids, disk, timeout or ttl",
			    limit.key);
		if (take(settings, option, limits, limit.key, e) == -1)
			return -1;
	}
	return 0;
}

json_object *
sbx_job_settings(json_object *job, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *settings = sbx_json_object();

	SBX_JSON_EACH(job, field) {
		const struct sbx_job_option *option = find_option(field.key);
		int result = option != NULL	     ? take(settings, option, job, field.key, e) :
		    strcmp(field.key, "limits") == 0 ? take_limits(settings, field.val, e) :
						       sbx_job_check_spelling(field.key, e);

		if (result == -1)
			return NULL;
	}
	return json_object_get(settings);
}
