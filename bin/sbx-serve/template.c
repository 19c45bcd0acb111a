/* What a template's name stands for. */
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "client/call.h"
#include "image/image.h"
#include "pool/pool.h"
#include "snapshot/snapshot.h"
#include "spec/env.h"
#include "template.h"

int
template_name(const char *given, char name[SBX_NAME_SIZE], struct sbx_error *e)
{
	const char *tag = given + strcspn(given, ":");
	SBX_AUTOFREE char *bare =
	    sbx_must(strndup(given, strcmp(tag, ":default") == 0 ? (size_t)(tag - given) : strlen(given)));

	if (sbx_name_check(bare, e) == -1)
		return -1;
	if (sbx_catalog_is_store_name(bare))
		return sbx_refuse(e, SBX_INVALID, "names such as %s are sbx's own", bare);
	strlcpy(name, bare, SBX_NAME_SIZE);
	return 0;
}

/* Returns 1 if there is one of that name. */
static int
look_up(struct template *t, struct sbx_error *e)
{
	SBX_AUTOPOOL struct sbx_pool pool = SBX_NO_POOL;
	char version[SBX_NAME_SIZE];

	t->kind = IMAGE;
	if (sbx_name_check(t->name, e) == -1)
		return 0;
	if (sbx_snapshot_resolve(t->name, version, e) == -1)
		return -1;
	if (sbx_pool_open(&pool, t->name, 0, e) == 0 && !sbx_json_bool(pool.config, "empty"))
		t->kind = POOL;
	else if (version[0] != '\0')
		t->kind = SNAPSHOT;
	if (t->kind != IMAGE || sbx_image_check(t->name, e) == 0)
		return 1;
	return e->code == SBX_NOT_FOUND ? 0 : -1;
}

/* What the operator has named need not be ours: it may be an image of a container engine. */
int
template_find(struct exchange *x, const char *given, struct template *t)
{
	struct sbx_error *e = &x->e;
	char *name = t->shown;

	if (template_name(given, name, e) == 0) {
		const char *other = sbx_env_get(&config.templates, name);

		strlcpy(t->name, other != NULL ? other : name, sizeof(t->name));

		int found = look_up(t, e);
		if (found != 0 || other != NULL)
			return found == -1 ? -1 : 0;
		snprintf(t->name, sizeof(t->name), "host");
		if (strcmp(name, "base") == 0)
			return 0;
	}
	return sbx_refuse(e, SBX_NOT_FOUND, "template '%.100s' not found: it is no pool, snapshot or image",
	    given);
}

json_object *
boot_unconfigured(json_object *spec, struct sbx_error *e)
{
	return sbx_call_with((char *[]){ "sbx-boot", "--spec=-", UNCONFIGURED_TTL, NULL }, spec, e);
}

json_object *
template_launch(struct exchange *x, struct template *t, json_object *spec)
{
	char *take[] = { "sbx-pool", "take", t->name, "--refill", UNCONFIGURED_TTL, NULL };

	return t->kind == POOL ? sbx_call_with(take, NULL, &x->e) : boot_unconfigured(spec, &x->e);
}
