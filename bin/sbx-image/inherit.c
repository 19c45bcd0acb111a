#include "sbx-image/inherit.h"

#include <string.h>

#include "base/io.h"
#include "image/fold.h"
#include "image/notes.h"
#include "image/tree.h"
#include "state/home.h"

struct estate {
	const struct sbx_fold *fold;
	const struct sbx_list *users;
	json_object *notes; /* of the files made here, only the directories are added */
	FILE *out;
};

/* Returns a note without a path, or NULL for root. */
static json_object *
owner_for(const struct estate *s, const char *path)
{
	for (size_t i = 0; i < s->users->len; i++)
		if (strcmp(path, s->users->items[i]) == 0)
			return SBX_OBJECT(SBX_INT("uid", SBX_USER_ID), SBX_INT("gid", SBX_USER_ID));

	SBX_AUTOFREE char *parent = sbx_must(strndup(path, (size_t)(strrchr(path, '/') - path)));
	const char *text = sbx_json_str(s->notes, parent);
	SBX_AUTOPUT json_object *note = text != NULL ?
	    sbx_json_parse(text, strlen(text), &(struct sbx_error){ 0 }) :
	    NULL;
	int64_t uid = sbx_json_int(note, "uid", 0), gid = sbx_json_int(note, "gid", 0);

	return uid != 0 ? SBX_OBJECT(SBX_INT("uid", uid), SBX_INT("gid", gid)) : NULL;
}

static int
note_owner(void *arg, const struct sbx_visit *file, struct sbx_error *e)
{
	const struct estate *s = arg;
	SBX_AUTOPUT json_object *note = sbx_json_get(s->notes, file->path) == NULL ?
	    owner_for(s, file->path) :
	    NULL;

	if (note == NULL)
		return 0;
	if (S_ISDIR(file->st.st_mode))
		sbx_json_set_str(s->notes, file->path, sbx_json_text(note, NULL));
	sbx_json_set_bytes(note, "path", file->path, strlen(file->path));
	return sbx_note_write(s->out, note, e);
}

static int
note_owners(void *arg, struct sbx_error *e)
{
	struct estate *s = arg;
	const struct sbx_view *variants = &s->fold->variants;

	if (sbx_notes_gather_all(variants, &s->notes, e) == -1)
		return -1;
	if ((s->out = sbx_notes_append(variants->dirs[0], e)) == NULL)
		return -1;

	int result = sbx_tree_walk(s->fold->trees.dirs[0], note_owner, s, e);
	sbx_json_putp(&s->notes);
	return fclose(s->out) != 0 && result == 0 ? sbx_fail(e, errno, "write the image") : result;
}

int
sbx_owners_inherit(const struct sbx_stack *stack, const struct sbx_list *users, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	SBX_AUTOFOLD struct sbx_fold fold = { 0 };

	if (home == -1 || sbx_fold_open(&fold, stack, home, e) == -1)
		return -1;
	return sbx_image_enter(&stack->ids, note_owners, &(struct estate){ .fold = &fold, .users = users },
	    e);
}
