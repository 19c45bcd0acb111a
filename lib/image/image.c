#include "image/image.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "image/builtin.h"
#include "image/chore.h"
#include "image/disks.h"
#include "image/steps.h"
#include "image/store.h"
#include "image/tree.h"
#include "state/home.h"

/* The image that this process uses. A keeper has one sandbox, and so one image. */
static struct {
	int dir;
	char version[SBX_NAME_SIZE];
	char name[SBX_NAME_SIZE];
} used = { .dir = -1 };

static void
note_use(const char *name, const struct sbx_image *image)
{
	used.dir = image->dir;
	memcpy(used.version, image->version, sizeof(used.version));
	strlcpy(used.name, name, sizeof(used.name));
}

static int
provide_variant(const struct sbx_stack *stack, size_t layer, int home, struct sbx_error *e)
{
	char path[PATH_MAX], imported[SBX_NAME_SIZE], variant[SBX_NAME_SIZE];

	sbx_stack_path(stack, layer, ".", path);
	if (faccessat(home, path, F_OK, 0) == 0)
		return 0;

	SBX_AUTOCLOSE int dir = openat(home, stack->versions[layer], SBX_O_DIR);
	SBX_AUTOPUT json_object *record = dir != -1 ? sbx_stored_load(dir, SBX_IMAGE_FILE, "a layer", e) :
						      NULL;
	if (dir == -1 && errno != ENOENT)
		return sbx_fail(e, errno, "open %s", stack->versions[layer]);
	if (dir == -1)
		return sbx_refuse(e, SBX_CORRUPT, "the image has lost a layer, so import it again");
	if (record == NULL)
		return -1;

	struct sbx_idmap first = sbx_record_ids(record);
	sbx_variant_name(&first, imported);
	sbx_variant_name(&stack->ids, variant);
	if (sbx_chore(SBX_CHORE_COPY, imported, variant, dir, SBX_DEV_NULL, e) == -1)
		return sbx_refuse(e, e->code,
		    "the image was imported under other ids, so import it again: %s", e->msg);
	return 0;
}

int
sbx_version_use(struct sbx_version *v, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	struct sbx_stack *stack = &image->stack;
	char own[SBX_VERSION_PATH_SIZE];

	stack->ids = *ids;
	sbx_versions_path(&sbx_images, v->id, own);
	if (home == -1 || sbx_stack_read(stack, v->record, e) == -1 ||
	    (!sbx_json_bool(v->record, SBX_IMAGE_EMPTY) && sbx_stack_push(stack, own, e) == -1))
		return -1;
	if (stack->count == 0 || stack->count > SBX_IMAGE_LAYERS || sbx_stack_images(stack) != stack->count)
		return sbx_refuse(e, SBX_CORRUPT, "image %s is damaged, so import it again", v->name);
	for (size_t i = 0; i < stack->count; i++)
		if (provide_variant(stack, i, home, e) == -1)
			return -1;
	image->host_usr = false;
	image->dir = sbx_take_fd(&v->dir);
	image->config = json_object_get(sbx_json_get(v->record, "config"));
	memcpy(image->version, v->id, sizeof(v->id));
	note_use(v->name, image);
	return 0;
}

int
sbx_image_open(const char *name, const struct sbx_idmap *ids, struct sbx_image *image, struct sbx_error *e)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };

	if (!sbx_image_is_builtin(name))
		return sbx_version_open(&v, name, e) == 0 ? sbx_version_use(&v, ids, image, e) : -1;
	if (sbx_builtin_open(name, ids, image, e) == -1)
		return -1;
	note_use(name, image);
	return 0;
}

int
sbx_image_check(const char *name, struct sbx_error *e)
{
	return sbx_image_is_builtin(name) ? 0 : sbx_version_check(name, e);
}

void
sbx_image_version_used(const char *name, char version[SBX_NAME_SIZE])
{
	if (used.dir != -1 && strcmp(name, used.name) == 0)
		memcpy(version, used.version, SBX_NAME_SIZE);
	else
		sbx_image_resolve(name, version, &(struct sbx_error){ 0 });
}

/* Children that are still ending may have the descriptor too, so closing it would not do. */
void
sbx_image_release(void)
{
	if (used.dir != -1)
		flock(used.dir, LOCK_UN);
}

void
sbx_image_collect_used(void)
{
	struct sbx_error left_to_gc;
	char now[SBX_NAME_SIZE];

	if (used.dir == -1 || sbx_image_is_builtin(used.name))
		return;
	if (sbx_image_resolve(used.name, now, &left_to_gc) == 0 && strcmp(now, used.version) != 0)
		sbx_versions_sweep(&left_to_gc);
}

int
sbx_image_names(struct sbx_list *names, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list stored = { 0 };

	sbx_list_add(names, "default");
	sbx_list_add(names, "host");
	if (sbx_home_names("images", &stored, e) == -1)
		return -1;
	for (size_t i = 0; i < stored.len; i++)
		if (!sbx_image_is_builtin(stored.items[i]) && !sbx_image_is_step(stored.items[i]))
			sbx_list_add(names, stored.items[i]);
	return 0;
}

int
sbx_image_versions(int home, const char *name, struct sbx_list *paths, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list links = { 0 };
	bool builtin = sbx_image_is_builtin(name);
	char path[PATH_MAX], target[PATH_MAX];

	snprintf(path, sizeof(path), "images/%s", builtin ? name : "");

	SBX_AUTOCLOSE int dir = openat(home, path, SBX_O_DIR);
	if (dir == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "open %s", path);
	if (!builtin)
		sbx_list_add(&links, name);
	else if (sbx_list_dir(dir, ".", &links, e) == -1)
		return -1;
	for (size_t i = 0; i < links.len; i++) {
		if (sbx_stored_link(dir, links.items[i], target, sizeof(target), e) == -1)
			return -1;

		const char *id = sbx_after(target, builtin ? "../" SBX_VERSIONS "/" : SBX_VERSIONS "/");
		if (id != NULL && sbx_is_id(id))
			sbx_list_printf(paths, "images/" SBX_VERSIONS "/%s", id);
	}
	return 0;
}

json_object *
sbx_image_describe(const char *name, struct sbx_error *e)
{
	static const char *const inner[] = { "format", "ids", SBX_BELOW, SBX_IMAGE_EMPTY, SBX_IMAGE_CHAIN,
		SBX_IMAGE_BLOBS };
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };
	bool builtin = sbx_image_is_builtin(name);

	if ((builtin ? sbx_image_resolve(name, v.id, e) : sbx_version_open(&v, name, e)) == -1)
		return NULL;

	json_object *record = sbx_json_object();
	sbx_json_set_str(record, "name", name);
	sbx_json_set_str(record, "version", v.id[0] != '\0' ? v.id : NULL);
	sbx_json_set_str(record, "kind", builtin ? "builtin" : NULL);
	sbx_json_merge(record, v.record);
	for (size_t i = 0; i < SBX_COUNT(inner); i++)
		sbx_json_unset(record, inner[i]);
	return record;
}

int
sbx_image_remove(const char *name, struct sbx_error *e)
{
	int result = sbx_image_is_builtin(name) ? sbx_builtin_remove(name, e) : sbx_version_unname(name, e);

	if (result == -1 || sbx_versions_sweep(e) == -1)
		return -1;
	sbx_disks_tidy();
	return 0;
}
