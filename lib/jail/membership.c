#include "jail/membership.h"

#include <string.h>

#include "base/io.h"
#include "base/text.h"

bool
sbx_list_has_word(const char *list, const char *word)
{
	size_t len = strlen(word);

	for (const char *at = list; (at = strstr(at, word)) != NULL; at += len)
		if ((at == list || at[-1] == ',' || at[-1] == ' ') && strchr(", \n", at[len]) != NULL)
			return true;
	return false;
}

void
sbx_membership_read(struct sbx_list *lines)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	if (sbx_read_file(AT_FDCWD, "/proc/self/cgroup", 1 << 16, &text, &e) == 0)
		for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) != NULL;)
			sbx_list_add(lines, line);
}

/* Each line is ID:CONTROLLERS:PATH, and the path may hold colons. */
const char *
sbx_membership_group(const struct sbx_list *lines, const char *controller)
{
	for (size_t i = 0; i < lines->len; i++) {
		SBX_AUTOFREE char *copy = sbx_must(strdup(lines->items[i]));
		char *path = copy;
		const char *number = strsep(&path, ":"), *controllers = strsep(&path, ":");

		if (path != NULL && path[0] == '/' && strstr(path, "/..") == NULL &&
		    (controller == NULL ? strcmp(number, "0") == 0 :
					  sbx_list_has_word(controllers, controller)))
			return lines->items[i] + (path - copy);
	}
	return NULL;
}

bool
sbx_membership_directory(const struct sbx_list *lines, const char *controller, char path[PATH_MAX])
{
	const char *group = sbx_membership_group(lines, controller);
	struct sbx_error e;

	return group != NULL &&
	    sbx_format(path, PATH_MAX, &e, SBX_CGROUP_MOUNT "/%s%s", controller,
		group[1] != '\0' ? group : "") == 0;
}
