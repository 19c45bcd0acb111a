#include "filter/repository.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"

enum { GIT_MS = 60000, MAX_ANSWER = 1 << 20, MAX_TRACKED = 8000000, PIECE = 64 << 10 };

int
sbx_patterns_read(const char *path, int flags, struct sbx_buf *text, struct sbx_error *e)
{
	struct stat st;

	if (fstatat(AT_FDCWD, path, &st, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0) == -1)
		return errno == ENOENT || errno == ENOTDIR ? 0 : sbx_fail(e, errno, "read %s", path);
	if (!S_ISREG(st.st_mode))
		return 0;

	SBX_AUTOCLOSE int fd = open(path, (SBX_O_FILE & ~O_NOFOLLOW) | flags);
	return fd != -1 ? sbx_read_fd(fd, path, SBX_MAX_RULES_FILE, text, e) :
			  sbx_fail(e, errno, "read %s", path);
}

static void
go_to(struct sbx_buf *dir, const char *path)
{
	if (path[0] == '/')
		sbx_buf_resize(dir, 0);
	sbx_buf_printf(dir, "%s%s", path[0] == '/' ? "" : "/", path);
}

/* If dir has such a file, and that names a directory after the prefix, dir becomes that. */
static bool
follow(struct sbx_buf *dir, const char *name, const char *prefix)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };
	struct sbx_error ignored;

	sbx_buf_printf(&path, "%s/%s", dir->data, name);
	if (sbx_patterns_read(path.data, 0, &text, &ignored) == -1 || text.len == 0 ||
	    sbx_after(text.data, prefix) == NULL)
		return false;
	text.data[strcspn(text.data, "\r\n")] = '\0';
	go_to(dir, text.data + strlen(prefix));
	return true;
}

/* Finds the directory that all of a repository's work trees share. One that cannot be read counts. */
static bool
find_common_dir(const char *root, struct sbx_buf *dir)
{
	SBX_AUTOBUF struct sbx_buf head = { 0 };

	sbx_buf_printf(&head, "%s/.git", root);
	if (access(head.data, F_OK) == -1)
		return false;
	sbx_buf_puts(dir, root);
	if (!follow(dir, ".git", "gitdir: "))
		go_to(dir, ".git");
	sbx_buf_resize(&head, 0);
	sbx_buf_printf(&head, "%s/HEAD", dir->data);
	if (faccessat(AT_FDCWD, head.data, F_OK, AT_SYMLINK_NOFOLLOW) == -1 && errno != EACCES)
		return false;
	follow(dir, "commondir", "");
	return true;
}

bool
sbx_repository_is_at(const char *root)
{
	SBX_AUTOBUF struct sbx_buf dir = { 0 };

	return find_common_dir(root, &dir);
}

/* git takes extensions from that one file, and from none that it includes. */
bool
sbx_repository_has_sha256(const char *path)
{
	static const char key[] = "objectformat";
	SBX_AUTOBUF struct sbx_buf dir = { 0 }, text = { 0 };
	SBX_AUTOFREE char *root = sbx_must(strdup(path));
	struct sbx_error ignored;

	for (char *slash; !find_common_dir(root, &dir); *slash = '\0') {
		if ((slash = strrchr(root, '/')) == NULL)
			return false;
		sbx_buf_resize(&dir, 0);
	}
	go_to(&dir, "config");
	if (sbx_patterns_read(dir.data, 0, &text, &ignored) == -1)
		return false;
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) != NULL;)
		if (strncasecmp(line + strspn(line, " \t"), key, strlen(key)) == 0)
			return strstr(line, "sha256") != NULL;
	return false;
}

/* The caller may be a hook of another repository. And a partial clone must not fetch what it lacks. */
static void
add_environment(struct sbx_list *env)
{
	for (char **v = environ; v != NULL && *v != NULL; v++)
		if (sbx_after(*v, "GIT_") == NULL || sbx_after(*v, "GIT_CONFIG_") != NULL)
			sbx_list_add(env, *v);
	sbx_list_add(env, "GIT_NO_LAZY_FETCH=1");
	sbx_list_add(env, "GIT_ALLOW_PROTOCOL=");
	sbx_list_add(env, "GIT_OPTIONAL_LOCKS=0");
}

typedef void answer_taker(struct sbx_repository *r, const char *answer, void *arg);

/* Each answer ends with a NUL. Returns false with errno set. */
static bool
read_answers(struct sbx_repository *r, int fd, answer_taker *take, void *arg)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	for (int64_t deadline = sbx_now() + GIT_MS; sbx_wait_fd(fd, POLLIN, deadline) == 0;) {
		ssize_t n = sbx_read_some(fd, sbx_buf_room(&text, PIECE), PIECE);
		size_t at = 0;

		if (n <= 0)
			return n == 0;
		sbx_buf_resize(&text, text.len + (size_t)n);
		for (size_t len; at + (len = strlen(text.data + at)) < text.len; at += len + 1)
			take(r, text.data + at, arg);
		sbx_buf_drop(&text, at);
		errno = EFBIG;
		if (text.len > MAX_ANSWER || r->tracked.len > MAX_TRACKED)
			break;
	}
	return false;
}

/*
 * The repository may be a stranger's. Of all the programs that its configuration can name, "config" and
 * "ls-files" would run only a monitor and a transport. A status up to worst is a success.
 */
static int
ask_git(struct sbx_repository *r, const char *const *words, int worst, answer_taker *take, void *arg,
    struct sbx_error *e)
{
	const char *first[] = { "git", "--no-pager", "-C", r->root, "-c", "core.fsmonitor=", "-c",
		"core.hooksPath=/dev/null" };
	SBX_AUTOLIST struct sbx_list argv = { 0 }, env = { 0 };
	SBX_AUTOBUF struct sbx_buf said = { 0 };
	char program[PATH_MAX];
	int ends[2];

	if (!sbx_find_program("git", program) || access(r->root, F_OK) == -1)
		return 0;
	for (size_t i = 0; i < SBX_COUNT(first); i++)
		sbx_list_add(&argv, first[i]);
	for (; *words != NULL; words++)
		sbx_list_add(&argv, *words);
	add_environment(&env);

	SBX_AUTOCLOSE int errors = sbx_memory_file("", e);
	if (errors == -1 || pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "run git");

	SBX_AUTOCLOSE int answers = ends[0];
	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .path = program,
				  .argv = argv.items,
				  .env = env.items,
				  .stdio = { SBX_DEV_NULL, ends[1], errors },
				  .close_others = true },
	    e);
	close(ends[1]);
	if (pid == -1)
		return -1;
	if (!read_answers(r, answers, take, arg)) {
		sbx_error_sys(e, errno, "ask git what it ignores in %s", r->root);
		kill(pid, SIGKILL);
		sbx_wait(pid);
		return -1;
	}
	if (sbx_wait_status(pid) <= worst)
		return 0;
	sbx_buf_puts(&said, "");
	sbx_memory_file_read(errors, MAX_ANSWER, &said, e);
	for (char *c = said.data; (c = strpbrk(c, "\n\t")) != NULL;)
		*c = ' ';
	return sbx_refuse(e, SBX_DENIED, "git cannot tell what it ignores in %s: %s", r->root, said.data);
}

static void
take_tracked(struct sbx_repository *r, const char *path, void *arg)
{
	for (const char *end = path + strlen(path); end != NULL;
	     end = memrchr(path, '/', (size_t)(end - path))) {
		uint64_t key = sbx_map_key(&r->tracked, path, (size_t)(end - path));

		if (sbx_map_get(&r->tracked, key) != 0)
			return;
		sbx_map_set(&r->tracked, key, 1);
	}
}

static int
list_tracked(struct sbx_repository *r, struct sbx_error *e)
{
	if (r->unlisted &&
	    ask_git(r, (const char *[]){ "ls-files", "-z", NULL }, 0, take_tracked, NULL, e) == -1) {
		sbx_map_free(&r->tracked);
		return -1;
	}
	r->unlisted = false;
	return 0;
}

struct settings {
	struct sbx_buf *excludes;
	bool own; /* git has read the repository's own configuration */
};

static void
take_setting(struct sbx_repository *r, const char *answer, void *arg)
{
	struct settings *s = arg;
	const char *value;

	s->own |= strcmp(answer, "local") == 0;
	if ((value = sbx_after(answer, "core.excludesfile\n")) != NULL) {
		sbx_buf_resize(s->excludes, 0);
		sbx_buf_puts(s->excludes, r->root);
		go_to(s->excludes, value);
	} else if ((value = sbx_after(answer, "core.ignorecase\n")) != NULL) {
		r->any_case = strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
		    strcasecmp(value, "on") == 0 || strtol(value, NULL, 10) != 0;
	}
}

static int
add_rules(struct sbx_repository *r, const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	int result = sbx_patterns_read(path, 0, &text, e);

	sbx_patterns_add_file(&r->rules, text.data, text.len);
	return result;
}

int
sbx_repository_open(struct sbx_repository *r, const char *root, struct sbx_error *e)
{
	static const char *const question[] = { "config", "-z", "--show-scope", "--type=path", "--get-regexp",
		"^core\\.(excludesfile|ignorecase|repositoryformatversion)$", NULL };
	SBX_AUTOBUF struct sbx_buf common = { 0 }, excludes = { 0 };
	const char *config = sbx_setting("XDG_CONFIG_HOME"), *home = sbx_setting("HOME");
	struct settings s = { .excludes = &excludes };
	bool exists = find_common_dir(root, &common);

	r->root = sbx_must(strdup(root));
	r->unlisted = exists;
	if (config != NULL || home != NULL)
		sbx_buf_printf(&excludes, "%s%s/git/ignore", config != NULL ? config : home,
		    config != NULL ? "" : "/.config");
	/* After su, HOME may be another user's. */
	if (excludes.len > 0 && access(excludes.data, F_OK) == -1)
		sbx_buf_resize(&excludes, 0);
	/* "config" passes over a repository that git distrusts without a word, whereas "ls-files" fails. */
	if (ask_git(r, question, 1, take_setting, &s, e) == -1 || (!s.own && list_tracked(r, e) == -1) ||
	    (excludes.len > 0 && add_rules(r, excludes.data, e) == -1))
		return -1;
	if (!exists)
		return 0;
	go_to(&common, "info/exclude");
	return add_rules(r, common.data, e);
}

int
sbx_repository_tracks(struct sbx_repository *r, const char *path, struct sbx_error *e)
{
	if (list_tracked(r, e) == -1)
		return -1;
	return sbx_map_get(&r->tracked, sbx_map_key(&r->tracked, path, strlen(path))) != 0;
}

void
sbx_repository_close(struct sbx_repository *r)
{
	free(r->root);
	sbx_patterns_free(&r->rules);
	sbx_map_free(&r->tracked);
}
