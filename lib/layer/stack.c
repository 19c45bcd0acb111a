#include "layer/stack.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "state/home.h"

void
sbx_variant_name(const struct sbx_idmap *ids, char name[SBX_NAME_SIZE])
{
	snprintf(name, SBX_NAME_SIZE, "%s-%u-%u", ids->several ? "several" : "one", ids->uid, ids->gid);
}

int
sbx_stack_push(struct sbx_stack *s, const char *version, struct sbx_error *e)
{
	if (s->count == SBX_MAX_LAYERS)
		return sbx_refuse(e, SBX_CORRUPT, "it has more than %d layers", SBX_MAX_LAYERS);
	strlcpy(s->versions[s->count++], version, SBX_VERSION_PATH_SIZE);
	return 0;
}

int
sbx_stack_read(struct sbx_stack *s, json_object *record, struct sbx_error *e)
{
	json_object *below = sbx_json_get(record, SBX_BELOW);

	s->count = 0;
	for (size_t i = 0; i < sbx_json_length(below); i++) {
		const char *version = sbx_json_as_str(json_object_array_get_idx(below, i));

		if (sbx_versions_of(version, NULL) == NULL)
			return sbx_refuse(e, SBX_CORRUPT, "its list of layers is damaged");
		if (sbx_stack_push(s, version, e) == -1)
			return -1;
	}
	return 0;
}

void
sbx_stack_note(const struct sbx_stack *s, size_t count, json_object *record)
{
	json_object *below = count > 0 ? sbx_json_array() : NULL;

	for (size_t i = 0; i < count; i++)
		sbx_json_add_word(below, s->versions[i]);
	sbx_json_unset(record, SBX_BELOW);
	if (below != NULL)
		sbx_json_set(record, SBX_BELOW, below);
	sbx_versions_set_format(record);
}

size_t
sbx_stack_images(const struct sbx_stack *s)
{
	size_t count = 0;

	while (count < s->count && sbx_versions_of(s->versions[count], NULL) == &sbx_images)
		count++;
	return count;
}

void
sbx_stack_path(const struct sbx_stack *s, size_t layer, const char *part, char path[PATH_MAX])
{
	char dir[SBX_NAME_SIZE] = SBX_SNAPSHOT_DATA;

	if (sbx_versions_of(s->versions[layer], NULL) == &sbx_images)
		sbx_variant_name(&s->ids, dir);
	snprintf(path, PATH_MAX, "%s/%s/%s", s->versions[layer], dir, part);
}

int
sbx_stack_open(const struct sbx_stack *s, int home, size_t first, size_t end, const char *part,
    struct sbx_view *v, struct sbx_error *e)
{
	char path[PATH_MAX];

	for (size_t i = end; i-- > first;) {
		sbx_stack_path(s, i, part, path);
		if (sbx_view_add(v, home, path) == 0 || (errno == ENOENT && strcmp(part, "usr") == 0))
			continue;
		return errno == ENOENT ? sbx_refuse(e, SBX_CORRUPT, "the layer %s is missing", path) :
					 sbx_fail(e, errno, "open %s", path);
	}
	return 0;
}
