#include "sbx-boot/collector/drafts.h"

#include <glob.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "jail/idmap.h"
#include "state/home.h"

/* A writer holds a lock on the directory that is so many levels above its draft. */
static const struct {
	const char *pattern;
	int levels;
} places[] = {
	{ "{disks,host,images,kernels,snapshots}/.new*", 1 },
	{ "{images/{default,host,.store/*},kernels/current}/.new", 1 },
	{ "images/{default,host}/*/.new", 1 },
	{ "images/.store/*/*/.new", 2 },
	{ "{.,engines,secrets,pools/*}/" SBX_PUBLISH_DRAFT "*", 0 },
};

/* Unless its writer is at work, adds it to found, or with NULL removes it. */
static void
handle_draft(const char *path, int levels, struct sbx_list *found)
{
	SBX_AUTOFREE char *above = sbx_must(strdup(path));
	struct sbx_error left_to_next_time;

	for (int i = 0; i < levels; i++)
		*strrchr(above, '/') = '\0';

	SBX_AUTOCLOSE int turn = levels > 0 ? open(above, SBX_O_DIR) : -1;
	if (levels > 0 && flock(turn, LOCK_EX | LOCK_NB) == -1)
		return;
	if (found != NULL)
		sbx_list_add(found, path + (sbx_after(path, "./") != NULL ? 2 : 0));
	else
		sbx_idmap_remove(AT_FDCWD, path, -1, 0, &left_to_next_time);
}

static void
handle_all(struct sbx_list *paths)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &e);

	if (fchdir(home) == -1)
		return;
	for (size_t i = 0; i < SBX_COUNT(places); i++) {
		glob_t found = { 0 };

		glob(places[i].pattern, GLOB_BRACE, NULL, &found);
		for (size_t k = 0; k < found.gl_pathc; k++)
			handle_draft(found.gl_pathv[k], places[i].levels, paths);
		globfree(&found);
	}
}

void
sbx_drafts_sweep(void)
{
	handle_all(NULL);
}

void
sbx_drafts_list(struct sbx_list *paths)
{
	handle_all(paths);
}
