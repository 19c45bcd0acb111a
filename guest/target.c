/* Which file a request's path means, and whether it is confined to --fs-root. */
#include <string.h>

#include "archive/draft.h"
#include "base/text.h"
#include "files.h"
#include "wire/message.h"

/* What follows --fs-root in a path, or NULL if it starts otherwise. */
static const char *
after_fs_root(const char *path)
{
	const char *below = sbx_after(path, agent.fs_root);

	return below != NULL && (below[0] == '/' || below[0] == '\0') ? below : NULL;
}

/*
 * Finds where an absolute path first enters --fs-root, however it is spelled, and adds the way from there to
 * below. A link at the very end is a file of its own, unless it is the name that --fs-root was given by.
 */
static bool
enters_fs_root(const char *path, struct sbx_buf *below)
{
	const char *rest = after_fs_root(path);

	if (rest != NULL) {
		sbx_buf_puts(below, rest);
		return true;
	}
	for (rest = path; *rest != '\0';) {
		rest += strspn(rest, "/");
		rest += strcspn(rest, "/");

		SBX_AUTOFREE char *start = sbx_must(strndup(path, (size_t)(rest - path)));
		SBX_AUTOFREE char *real = realpath(start, NULL);
		if (real == NULL)
			break;

		const char *within = after_fs_root(real);
		bool last = rest[strspn(rest, "/")] == '\0';
		struct stat st;
		if (within != NULL &&
		    (!last || (agent.fs_root_given && within[0] == '\0') ||
			(lstat(start, &st) == 0 && !S_ISLNK(st.st_mode)))) {
			sbx_buf_printf(below, "%s%s", within, rest);
			return true;
		}
	}
	return false;
}

int
target_read(json_object *request, const char *key, struct sbx_buf *text, struct target *t,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf other = { 0 };

	if (sbx_json_path(request, key, text, e) == -1)
		return -1;
	if (starts_at_home(request)) {
		account_expand(t->account, text->data, &other);
		text->len = 0;
		sbx_path_clean(other.data, text);
	}
	t->path = text->data;
	if (text->data[0] != '/' || strcmp(agent.fs_root, "/") == 0)
		return 0;
	t->outside = !enters_fs_root(text->data, &other);
	if (t->outside)
		return agent.fs_root_given ?
		    sbx_refuse(e, SBX_DENIED, "%s is outside the sandbox's --fs-root, %s", text->data,
			agent.fs_root) :
		    0;
	/* Confined, it would come to mean another file. */
	if (sbx_path_climbs_out(other.data))
		return sbx_refuse(e, SBX_DENIED, "%s leaves %s by \"..\"", text->data, agent.fs_root);

	const char *below = other.data + strspn(other.data, "/");
	text->len = 0;
	sbx_buf_puts(text, below[0] != '\0' ? below : ".");
	t->path = text->data;
	return 0;
}
