#include "boot/settings.h"

#include <stddef.h>
#include <string.h>
#include <sys/stat.h>

#include "boot/env.h"
#include "image/image.h"
#include "provider/provider.h"

static const struct field {
	const char *key, *option;
	size_t offset;
} fields[] = {
	{ "millicpus", "--cpus", offsetof(struct sbx_limits, millicpus) },
	{ "memory", "--memory", offsetof(struct sbx_limits, memory) },
	{ "pids", "--pids", offsetof(struct sbx_limits, pids) },
	{ "disk", "--disk", offsetof(struct sbx_limits, disk) },
};

static struct sbx_limit *
limit_in(const struct sbx_limits *limits, const struct field *f)
{
	return (struct sbx_limit *)((const char *)limits + f->offset);
}

json_object *
sbx_settings_of(const struct sbx_boot *boot)
{
	json_object *settings = sbx_json_object(), *limits = sbx_json_object();

	sbx_json_set_str(settings, "image", boot->image);
	if (boot->fs_root != NULL)
		sbx_json_set_bytes(settings, "fs_root", boot->fs_root, strlen(boot->fs_root));
	sbx_json_set(settings, "env", sbx_json_words_of(&boot->env));
	sbx_json_set(settings, "labels", json_object_get(boot->labels));
	for (size_t i = 0; i < SBX_COUNT(fields); i++)
		if (limit_in(&boot->limits, &fields[i])->asked)
			sbx_json_set_int(limits, fields[i].key, limit_in(&boot->limits, &fields[i])->value);
	sbx_json_set(settings, "limits", limits);
	if (boot->config != NULL)
		sbx_json_set(settings, "config", json_object_get(boot->config));
	return settings;
}

void
sbx_settings_drop_loose_limits(json_object *settings)
{
	json_object *limits = sbx_json_get(settings, "limits");

	for (size_t i = 0; i < SBX_COUNT(fields); i++) {
		int64_t value = sbx_json_int(limits, fields[i].key, -1);
		int64_t usual = limit_in(&sbx_default_limits, &fields[i])->value;

		if (value == 0 || (usual != 0 && value > usual))
			sbx_json_unset(limits, fields[i].key);
	}
}

static int
apply_limit(struct sbx_limits *limits, json_object *stored, const struct field *f, bool fixed,
    struct sbx_error *e)
{
	struct sbx_limit *limit = limit_in(limits, f);
	int64_t value = sbx_json_int(stored, f->key, -1);

	if (sbx_json_get(stored, f->key) == NULL)
		return 0;
	if (value != 0 &&
	    (value < limit_in(&sbx_least_limits, f)->value ||
		value > limit_in(&sbx_greatest_limits, f)->value))
		return sbx_refuse(e, SBX_CORRUPT, "its %s is out of range", f->option);
	if (fixed && limit->asked && limit->value != value)
		return sbx_refuse(e, SBX_UNSUPPORTED, "a clone of a virtual machine cannot have another %s",
		    f->option);
	if (!limit->asked)
		*limit = (struct sbx_limit){ value, true };
	return 0;
}

static int
apply_env(struct sbx_list *env, json_object *settings, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list own = *env;

	*env = (struct sbx_list){ 0 };
	if (sbx_json_words(settings, "env", env, e) == -1)
		return -1;
	for (size_t i = 0; i < own.len; i++)
		sbx_env_put(env, own.items[i]);
	return 0;
}

static int
apply_paths(struct sbx_boot *boot, json_object *settings, struct sbx_error *e)
{
	const char *image = sbx_json_str(settings, "image");

	if (image != NULL && sbx_image_reference_check(image, e) == -1)
		return -1;
	if (image != NULL && boot->image != NULL && strcmp(image, boot->image) != 0)
		return sbx_refuse(e, SBX_INVALID, "the snapshot is of image %s, not of %s", image,
		    boot->image);
	boot->image = image != NULL ? image : boot->image;
	if (boot->fs_root != NULL)
		return 0;

	int found = sbx_json_bytes(settings, "fs_root", &boot->stored_root, e);
	if (found == 1 && (boot->stored_root.len == 0 || boot->stored_root.data[0] != '/'))
		return sbx_refuse(e, SBX_CORRUPT, "its --fs-root is not absolute");
	boot->fs_root = found == 1 ? boot->stored_root.data : NULL;
	return found == -1 ? -1 : 0;
}

int
sbx_settings_apply(struct sbx_boot *boot, json_object *settings, bool fixed, struct sbx_error *e)
{
	json_object *limits = sbx_json_get(settings, "limits");

	if (!json_object_is_type(limits, json_type_object))
		return sbx_refuse(e, SBX_CORRUPT, "its limits are no object");
	boot->config = sbx_json_get(settings, "config");
	if (boot->config != NULL && !json_object_is_type(boot->config, json_type_object))
		return sbx_refuse(e, SBX_CORRUPT, "its image's configuration is no object");
	for (size_t i = 0; i < SBX_COUNT(fields); i++)
		if (apply_limit(&boot->limits, limits, &fields[i], fixed, e) == -1)
			return -1;
	if (apply_paths(boot, settings, e) == -1 || apply_env(&boot->env, settings, e) == -1)
		return -1;
	return sbx_labels_inherit(boot->labels, sbx_json_get(settings, "labels"), e);
}

int
sbx_settings_check(json_object *settings, struct sbx_error *e)
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot scratch;

	sbx_boot_init(&scratch);
	return sbx_settings_apply(&scratch, settings, false, e);
}

int
sbx_boot_resolve(struct sbx_boot *boot, struct sbx_error *e)
{
	struct sbx_snapshot *s = &boot->snapshot;

	if (boot->from != NULL && s->dir == -1) {
		if (sbx_snapshot_open(s, boot->from, e) == -1)
			return -1;
		/* Eviction goes by this time. */
		futimens(s->dir, NULL);
	}
	if (s->dir != -1) {
		if (sbx_settings_apply(boot, sbx_json_get(s->meta, "settings"),
			sbx_snapshot_has_memory(s->meta), e) == -1)
			return -1;
		/* A fork or a resume stays with its sandbox's provider, whatever the environment says. */
		if (boot->provider == NULL && boot->from != NULL)
			boot->provider = getenv("SBX_PROVIDER");
		if (sbx_provider_is_auto(boot->provider))
			boot->provider = sbx_json_str(s->meta, "provider");
	}
	boot->image = boot->image != NULL ? boot->image : "default";
	return 0;
}

int
sbx_boot_find_image(const struct sbx_boot *boot, struct sbx_error *e)
{
	if (boot->snapshot.dir != -1)
		return 0;
	if ((strstr(boot->image, ".tar") != NULL || strstr(boot->image, ".tgz") != NULL) &&
	    (sbx_name_check(boot->image, e) == -1 ||
		(sbx_image_check(boot->image, e) == -1 && e->code == SBX_NOT_FOUND)))
		return sbx_refuse(e, SBX_NOT_FOUND, "no such image: %s (" SBX_IMPORT_HINT ")", boot->image);
	if (sbx_name_check(boot->image, e) == -1)
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "no such image: %s ('sbx-pull %s' fetches it, and prints the name to use)", boot->image,
		    boot->image);
	return sbx_image_check(boot->image, e);
}
