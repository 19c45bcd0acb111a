#include "image/config.h"

#include <limits.h>
#include <string.h>

enum { MAX_ENV_BYTES = 128 << 10, MAX_ENV_COUNT = 1024, MAX_USER_BYTES = 127, MAX_COMMAND_BYTES = 256 << 10 };

const char *
sbx_image_command(json_object *config, const char *label)
{
	const char *text = sbx_json_str(sbx_json_get(config, "labels"), label);

	return text != NULL && text[0] != '\0' ? text : NULL;
}

bool
sbx_image_has_service(json_object *config)
{
	return sbx_image_command(config, SBX_LABEL_START) != NULL ||
	    sbx_image_command(config, SBX_LABEL_READY) != NULL;
}

static int
take_env(json_object *config, json_object *given, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *env = sbx_json_array();
	size_t count = sbx_json_length(given), bytes = 0;

	if (given != NULL && !json_object_is_type(given, json_type_array))
		return sbx_refuse(e, SBX_CORRUPT, "the image's Env is not an array");
	for (size_t i = 0; i < count; i++) {
		const char *pair = sbx_json_as_str(json_object_array_get_idx(given, i));

		if (pair == NULL || pair[0] == '=' || pair[0] == '\0')
			return sbx_refuse(e, SBX_CORRUPT, "item %zu of the image's Env is not NAME=VALUE",
			    i + 1);
		if (i == MAX_ENV_COUNT || (bytes += strlen(pair) + 1) > MAX_ENV_BYTES)
			return sbx_refuse(e, SBX_LIMIT,
			    "the image's Env has more than %d variables or %d bytes", MAX_ENV_COUNT,
			    MAX_ENV_BYTES);
		/* To Docker, a bare name means that the variable is not set. */
		if (strchr(pair, '=') != NULL)
			sbx_json_add_word(env, pair);
	}
	if (sbx_json_length(env) > 0)
		sbx_json_set(config, "env", json_object_get(env));
	return 0;
}

/* As Docker does, this takes a string for one word, and a single empty word for none. */
static int
take_words(json_object *config, const char *key, json_object *oci_config, const char *oci_key,
    struct sbx_error *e)
{
	json_object *given = sbx_json_get(oci_config, oci_key), *words = sbx_json_array();
	bool array = json_object_is_type(given, json_type_array);
	size_t count = array ? sbx_json_length(given) : given != NULL;

	sbx_json_set(config, key, words);
	for (size_t i = 0; i < count; i++) {
		const char *word = sbx_json_as_str(array ? json_object_array_get_idx(given, i) : given);

		if (word == NULL)
			return sbx_refuse(e, SBX_CORRUPT, "item %zu of the image's %s is not text", i + 1,
			    oci_key);
		if (count > 1 || word[0] != '\0')
			sbx_json_add_word(words, word);
	}
	if (strlen(sbx_json_text(words, NULL)) > MAX_COMMAND_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "the image's %s is longer than %d bytes", oci_key,
		    MAX_COMMAND_BYTES);
	return 0;
}

/* No command depends on them, so labels that are too long or no texts are left out, and fail nothing. */
static void
take_labels(json_object *config, json_object *given)
{
	SBX_AUTOPUT json_object *labels = sbx_json_object();

	SBX_JSON_EACH(given, it)
		sbx_json_set_str(labels, it.key, sbx_json_as_str(it.val));
	if (sbx_json_first(labels) != NULL && strlen(sbx_json_text(labels, NULL)) <= SBX_IMAGE_LABEL_BYTES)
		sbx_json_set(config, "labels", json_object_get(labels));
}

/* Returns "" if there is none. */
static const char *
text_of(json_object *oci_config, const char *key, size_t max, struct sbx_error *e)
{
	json_object *value = sbx_json_get(oci_config, key);
	const char *text = value == NULL ? "" : sbx_json_as_str(value);

	if (text == NULL)
		sbx_error_set(e, SBX_CORRUPT, "the image's %s is not text", key);
	else if (strlen(text) > max)
		sbx_error_set(e, SBX_LIMIT, "the image's %s is longer than %zu bytes", key, max);
	else
		return text;
	return NULL;
}

json_object *
sbx_image_config_of(json_object *oci_config, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *config = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf absolute = { 0 };
	const char *workdir = text_of(oci_config, "WorkingDir", PATH_MAX - 2, e);
	const char *user = workdir == NULL ? NULL : text_of(oci_config, "User", MAX_USER_BYTES, e);

	if (user == NULL || take_env(config, sbx_json_get(oci_config, "Env"), e) == -1 ||
	    take_words(config, "entrypoint", oci_config, "Entrypoint", e) == -1 ||
	    take_words(config, "cmd", oci_config, "Cmd", e) == -1 ||
	    (sbx_json_get(oci_config, "Shell") != NULL &&
		take_words(config, "shell", oci_config, "Shell", e) == -1))
		return NULL;
	take_labels(config, sbx_json_get(oci_config, "Labels"));
	sbx_buf_printf(&absolute, "%s%s", workdir[0] == '/' ? "" : "/", workdir);
	sbx_json_set_str(config, "workdir", workdir[0] != '\0' ? absolute.data : NULL);
	sbx_json_set_str(config, "user", user[0] != '\0' ? user : NULL);
	return json_object_get(config);
}

/* To an engine, no user means root. The account is given by number, as the image may not have it. */
json_object *
sbx_image_config_to_oci(json_object *config, struct sbx_error *e)
{
	static const char *const keys[][2] = { { "env", "Env" }, { "workdir", "WorkingDir" },
		{ "user", "User" }, { "entrypoint", "Entrypoint" }, { "cmd", "Cmd" }, { "shell", "Shell" },
		{ "labels", "Labels" } };
	SBX_AUTOPUT json_object *oci = sbx_json_object();

	if (config == NULL)
		sbx_json_set_str(oci, "User", "1000:1000");
	for (size_t i = 0; i < SBX_COUNT(keys); i++) {
		json_object *value = sbx_json_get(config, keys[i][0]);

		for (size_t k = 0; k < sbx_json_length(value); k++)
			if (sbx_json_as_str(json_object_array_get_idx(value, k)) == NULL) {
				sbx_error_set(e, SBX_UNSUPPORTED,
				    "item %zu of the image's %s is not UTF-8, as OCI needs it", k + 1,
				    keys[i][1]);
				return NULL;
			}
		if (value != NULL)
			sbx_json_set(oci, keys[i][1], json_object_get(value));
	}
	return json_object_get(oci);
}
