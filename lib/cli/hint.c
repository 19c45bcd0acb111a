/* Only this side can tell that a program which the sandbox lacks is one of the host's. */
#include <bsd/string.h>
#include <string.h>
#include <sys/stat.h>

#include "base/program.h"
#include "base/text.h"
#include "base/words.h"
#include "cli/direct.h"

/* Stores where on the host a word leads, if to a program. */
static bool
find_on_host(const char *word, char real[PATH_MAX])
{
	char found[PATH_MAX];
	struct stat st;

	if (word[0] == '/')
		strlcpy(found, word, PATH_MAX);
	else if (strchr(word, '/') != NULL || !sbx_find_program(word, found))
		return false;
	return realpath(found, real) != NULL && stat(real, &st) == 0 && S_ISREG(st.st_mode) &&
	    access(real, X_OK) == 0;
}

static bool
is_system(const char *path)
{
	return sbx_after(path, "/usr/") != NULL || sbx_after(path, "/bin/") != NULL ||
	    sbx_after(path, "/sbin/") != NULL;
}

static bool
is_on_usual_path(const char *word)
{
	char found[PATH_MAX];

	return word[0] == '/' || sbx_search_path(SBX_SYSTEM_PATH, word, found);
}

void
sbx_hint_host_program(const struct sbx_list *argv, bool started)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	char real[PATH_MAX];

	sbx_words_of_command(argv, &words);
	/* A relative path is most often to something that was copied in. */
	for (size_t i = 0; i < words.len && (started || i == 0); i++) {
		const char *word = words.items[i];

		if (!find_on_host(word, real) || (is_system(real) && is_on_usual_path(word)))
			continue;
		if (is_system(real))
			sbx_warn(
			    "note: the host's %s is %s, which is not on a sandbox's PATH: with -i host, write that path or set PATH with -e",
			    word, real);
		else
			sbx_warn(
			    "note: the host's %s is %s, and even -i host shows only /usr: copy it in with --put or sbx-fs put",
			    word, strcmp(word, real) != 0 ? real : "outside /usr");
		return;
	}
}
