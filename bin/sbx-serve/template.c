/* What a template's name stands for. */
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"
#include "client/call.h"
#include "image/image.h"
#include "image/steps.h"
#include "pool/pool.h"
#include "snapshot/snapshot.h"
#include "spec/env.h"
#include "spec/spec.h"
#include "template.h"

static bool
is_private(const char *name)
{
	return sbx_catalog_is_store_name(name) || sbx_image_is_step(name);
}

bool
is_common_image(const char *name)
{
	struct sbx_error absent;

	return sbx_name_check(name, &absent) == 0 && !is_private(name) && sbx_image_check(name, &absent) == 0;
}

static bool
is_pool(const char *name)
{
	SBX_AUTOPOOL struct sbx_pool pool = SBX_NO_POOL;
	struct sbx_error absent;

	return sbx_pool_open(&pool, name, 0, &absent) == 0 && !sbx_json_bool(pool.config, "empty");
}

/* Each of these returns 1 if it has found the template, or 0, or -1. */
static int
find_built(struct exchange *x, const char *given, struct template *t)
{
	struct title title;

	if (title_parse(x->team, given, &title, &x->e) == -1)
		return 0;

	SBX_AUTOPUT json_object *record = built_peek(x->team, title.alias, &x->e);
	json_object *build = built_tagged(record, title.tag);
	if (build == NULL)
		return record != NULL || x->e.code == SBX_NOT_FOUND ? 0 : -1;
	t->maker = TEAM_BUILD;
	strlcpy(t->name, sbx_json_str(build, "image"), sizeof(t->name));
	strlcpy(t->shown, sbx_json_str(record, "id"), sizeof(t->shown));
	t->kind = is_pool(t->name) ? POOL : sbx_json_bool(build, "saved") ? SNAPSHOT : IMAGE;
	t->cpus = sbx_json_int(build, "cpus", 0);
	t->memory_mib = sbx_json_int(build, "memory_mib", 0);
	return 1;
}

/* What the operator has named need not be ours: it may be an image of a container engine. */
static int
find_named(struct exchange *x, const char *given, struct template *t)
{
	const char *other = sbx_env_get(&config.templates, t->shown);
	char version[SBX_NAME_SIZE] = "";

	if (other == NULL)
		return 0;
	strlcpy(t->name, other, sizeof(t->name));
	if (sbx_name_check(other, &x->e) == 0 && sbx_snapshot_resolve(other, version, &x->e) == -1)
		return -1;
	t->kind = is_pool(other) ? POOL : version[0] != '\0' ? SNAPSHOT : IMAGE;
	return 1;
}

static int
find_pool(struct exchange *x, const char *given, struct template *t)
{
	strlcpy(t->name, t->shown, sizeof(t->name));
	t->kind = POOL;
	return !is_private(t->name) && is_pool(t->name);
}

static int
find_snapshot(struct exchange *x, const char *given, struct template *t)
{
	if (snapshot_find(x->team, given, t->name, &x->e) == -1)
		return -1;
	t->kind = SNAPSHOT;
	t->maker = t->name[0] != '\0' ? TEAM_SNAPSHOT : OPERATOR;
	return t->name[0] != '\0';
}

static int
find_image(struct exchange *x, const char *given, struct template *t)
{
	strlcpy(t->name, t->shown, sizeof(t->name));
	t->kind = IMAGE;
	if (sbx_name_check(t->name, &x->e) == -1 || is_private(t->name))
		return 0;
	if (sbx_image_check(t->name, &x->e) == 0)
		return 1;
	if (x->e.code != SBX_NOT_FOUND)
		return -1;
	snprintf(t->name, sizeof(t->name), "host");
	return strcmp(t->shown, "base") == 0;
}

static int
not_built(const char *name, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_NOT_FOUND,
	    "template '%s' not found: the command 'sbx-templates %s' builds it, on the gateway's host", name,
	    name);
}

static bool
is_stand_in(const struct template *t)
{
	return t->kind == IMAGE && strcmp(t->shown, "base") == 0 && strcmp(t->name, "host") == 0;
}

int
template_find(struct exchange *x, const char *given, struct template *t)
{
	static int (*const ways[])(struct exchange *, const char *, struct template *) = { find_built,
		find_named, find_pool, find_snapshot, find_image };
	char *tag;

	*t = (struct template){ .maker = OPERATOR };
	strlcpy(t->shown, given, sizeof(t->shown));
	if ((tag = strchr(t->shown, ':')) != NULL && strcmp(tag + 1, DEFAULT_TAG) == 0)
		*tag = '\0';
	for (size_t i = 0; i < SBX_COUNT(ways); i++) {
		int found = ways[i](x, given, t);

		if (found != 0)
			return found == 1 ? 0 : -1;
	}
	if (strcmp(t->shown, "code-interpreter-v1") == 0 || strcmp(t->shown, "desktop") == 0)
		return not_built(t->shown, &x->e);
	return sbx_refuse(&x->e, SBX_NOT_FOUND,
	    "template '%.100s' not found: it is no finished build with that tag, and no pool, snapshot or image",
	    given);
}

/* The operator may have lowered the bounds since the build. */
void
template_size(const struct template *t, json_object *spec)
{
	json_object *limits = sbx_json_get(spec, "limits");

	if (t->kind == IMAGE && t->cpus != 0)
		sbx_json_set_int(limits, "millicpus",
		    SBX_MIN(t->cpus * 1000, (int64_t)(config.most_cpus * 1000)));
	if (t->kind == IMAGE && t->memory_mib != 0)
		sbx_json_set_int(limits, "memory", SBX_MIN(t->memory_mib, config.most_memory_mib) * SBX_MIB);
}

int
template_image(const struct template *t, char image[SBX_REFERENCE_SIZE], struct sbx_error *e)
{
	SBX_AUTOPOOL struct sbx_pool pool = SBX_NO_POOL;
	const char *name = t->kind == IMAGE || t->maker == TEAM_BUILD ? t->name : NULL;

	if (is_stand_in(t))
		return not_built("base", e);
	if (name == NULL && t->kind == POOL && sbx_pool_open(&pool, t->name, 0, e) == 0)
		name = sbx_json_str(pool.config, "image");
	if (name == NULL || strcmp(name, "host") == 0 || sbx_image_check(name, e) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a build starts from a stored image or from another build, and '%.100s' is neither",
		    t->shown);
	strlcpy(image, name, SBX_REFERENCE_SIZE);
	return 0;
}

json_object *
boot_unconfigured(json_object *spec, struct sbx_error *e)
{
	return sbx_call_with((char *[]){ "sbx-boot", "--spec=-", UNCONFIGURED_TTL, NULL }, spec, e);
}

static bool
runs_start_command(const struct template *t)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	struct sbx_error absent;

	if (t->kind == SNAPSHOT)
		return sbx_snapshot_open(&s, t->name, &absent) == 0 && !sbx_snapshot_has_memory(s.meta) &&
		    sbx_image_has_service(sbx_json_get(sbx_json_get(s.meta, "settings"), "config"));

	SBX_AUTOPUT json_object *image = sbx_image_describe(t->name, &absent);
	return sbx_image_has_service(sbx_json_get(image, "config"));
}

static bool
has_provider(json_object *spec, const char *image)
{
	SBX_AUTOPUT json_object *other = sbx_json_object();
	struct sbx_error e;

	sbx_json_merge(other, spec);
	sbx_json_set_str(other, "image", image);

	SBX_AUTOPUT json_object *choice = sbx_call_with((char *[]){ "sbx-boot", "--spec=-", "--check", NULL },
	    other, &e);
	return choice != NULL;
}

json_object *
template_launch(struct exchange *x, struct template *t, json_object *spec, json_object *request)
{
	char *take[] = { "sbx-pool", "take", t->name, "--refill", "--team", x->team, UNCONFIGURED_TTL, NULL };

	if (t->kind == POOL)
		return sbx_call_with(take, NULL, &x->e);
	/* A start command may need the network, as it had when its template was built. */
	if (t->maker != OPERATOR && !sbx_json_bool(request, "off") && runs_start_command(t))
		sbx_json_copy(spec, request, "policy");

	json_object *record = boot_unconfigured(spec, &x->e);
	if (record == NULL && is_stand_in(t) && !has_provider(spec, "host") && has_provider(spec, "default"))
		not_built("base", &x->e);
	return record;
}
