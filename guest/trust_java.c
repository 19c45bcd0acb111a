/* Where Java looks for its roots. */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "spec/env.h"
#include "trust.h"

enum { MAX_JVMS = 64 };

/* Another account could turn a part of the path into a link while the agent writes there. */
static bool
is_roots_alone(const char *path)
{
	struct stat st;

	for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
		SBX_AUTOFREE char *dir = sbx_must(strndup(path, (size_t)(end - path)));

		if (lstat(dir, &st) == -1 ||
		    ((st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH))) &&
			access(dir, W_OK) == 0))
			return false;
	}
	return true;
}

static void
add_place(struct sbx_list *paths, const char *dir, const char *rest)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	sbx_buf_printf(&path, "%s/%s/cacerts", dir, rest);

	SBX_AUTOFREE char *real = access(path.data, F_OK) == 0 ? realpath(path.data, NULL) : NULL;
	if (real != NULL && !sbx_list_has(paths, real) && is_roots_alone(real))
		sbx_list_add(paths, real);
}

void
trust_java_find(struct sbx_list *paths)
{
	SBX_AUTOLIST struct sbx_list names = { 0 }, homes = { 0 };
	const char *home = sbx_env_get(&agent.env, "JAVA_HOME");
	struct sbx_error ignored;

	add_place(paths, "/etc/ssl/certs", "java");
	add_place(paths, "/etc/pki", "java");
	if (home != NULL && home[0] == '/')
		sbx_list_add(&homes, home);
	sbx_list_dir(AT_FDCWD, TRUST_JVMS, &names, &ignored);
	for (size_t i = 0; i < SBX_MIN(names.len, MAX_JVMS); i++)
		sbx_list_printf(&homes, TRUST_JVMS "/%s", names.items[i]);
	for (size_t i = 0; i < homes.len; i++) {
		add_place(paths, homes.items[i], "lib/security");
		add_place(paths, homes.items[i], "jre/lib/security");
	}
}
