#include "image/steps.h"

#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "base/io.h"
#include "base/text.h"
#include "state/home.h"

bool
sbx_image_is_step(const char *name)
{
	const char *key = sbx_after(name, SBX_STEP_PREFIX);

	return key != NULL && strlen(key) == 2 * SBX_STEP_KEY_BYTES &&
	    key[strspn(key, "0123456789abcdef")] == '\0';
}

void
sbx_step_touch(const char *name)
{
	SBX_AUTOCLOSE int names = sbx_home_open("images", &(struct sbx_error){ 0 });

	utimensat(names, name, NULL, AT_SYMLINK_NOFOLLOW);
}

void
sbx_step_forget(const char *name)
{
	SBX_AUTOCLOSE int names = sbx_home_open("images", &(struct sbx_error){ 0 });

	unlinkat(names, name, 0);
}

/* A build holds a lock on the step that it stands on, and may be about to start a sandbox by its name. */
bool
sbx_step_is_idle(int names, const char *name, int64_t seconds)
{
	struct stat st;

	if (fstatat(names, name, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    (seconds > 0 && time(NULL) - st.st_mtime < seconds))
		return false;

	SBX_AUTOCLOSE int version = openat(names, name, SBX_O_DIR);
	return version == -1 || flock(version, LOCK_EX | LOCK_NB) == 0;
}

int
sbx_steps_forget_idle(int64_t seconds, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list all = { 0 };

	if (sbx_home_names("images", &all, e) == -1)
		return -1;
	if (all.len == 0)
		return 0;

	SBX_AUTOCLOSE int names = sbx_home_lock("images", e);
	for (size_t i = 0; names != -1 && i < all.len; i++)
		if (sbx_image_is_step(all.items[i]) && sbx_step_is_idle(names, all.items[i], seconds) &&
		    unlinkat(names, all.items[i], 0) == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "remove images/%s", all.items[i]);
	return names == -1 ? -1 : 0;
}
