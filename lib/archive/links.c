#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "base/io.h"

enum { MAX_LINKS_FOLLOWED = 40 };

/*
 * Follows target from *dir as far as it exists. ".." may only come first: after a name it would
 * climb from wherever that name leads, and a later entry could change that.
 * Returns 1 if *dir is where it ends, 0 if it stays inside but ends in no directory, else -1.
 */
static int
follow(int *dir, int *depth, const char *target, int *budget)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(target));
	bool descended = false;
	int found = 1;

	if (target[0] == '/' || --*budget < 0)
		return -1;
	for (char *rest = copy, *name; (name = strsep(&rest, "/")) != NULL;) {
		bool up = strcmp(name, "..") == 0;
		char next[PATH_MAX] = "";

		if (name[0] == '\0' || strcmp(name, ".") == 0)
			continue;
		if (up && (descended || *depth <= 0))
			return -1;
		descended = !up;
		if (found == 0)
			continue;

		/* A link that was there before the copy may itself lead out. */
		if (readlinkat(*dir, name, next, sizeof(next) - 1) > 0) {
			if ((found = follow(dir, depth, next, budget)) == -1)
				return -1;
			continue;
		}

		int fd = openat(*dir, name, SBX_O_PATH | O_DIRECTORY | O_NOFOLLOW);
		if ((found = fd != -1)) {
			close(*dir);
			*dir = fd;
			*depth += up ? -1 : 1;
		} else if (up || (errno != ENOENT && errno != ENOTDIR)) {
			return -1;
		}
	}
	return found;
}

bool
sbx_link_stays_inside(int dir, int depth, const char *target)
{
	SBX_AUTOCLOSE int at = openat(dir, ".", SBX_O_PATH);
	int budget = MAX_LINKS_FOLLOWED;

	return at != -1 && depth >= 0 && follow(&at, &depth, target, &budget) != -1;
}
