/*
 * The CA in the image's own files, for programs that have lost their variables. A journal beside them lists
 * the changes, so that they can be undone in any copy of the files. A change that fails is left out.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "procfiles.h"
#include "trust.h"

#define JOURNAL "/etc/.sbx-trust"
#define SUDOERS "/etc/sudoers"
/* Ends the name under which a key store in another format waits. */
#define KEPT ".sbx-kept"

/* What starts a line of the journal, before a path. */
enum { MADE = '+', EXTENDED = '>', KEY_STORE = 'J' };
enum { MAX_JOURNAL = 64 << 10 };

static const struct {
	const char *program, *policy;
} browsers[] = { { "/usr/bin/chromium", "/etc/chromium/policies/managed/sbx-trust.json" },
	{ "/usr/bin/chromium-browser", "/etc/chromium/policies/managed/sbx-trust.json" },
	{ "/opt/google/chrome", "/etc/opt/chrome/policies/managed/sbx-trust.json" } };

static bool
read_whole(const char *path, struct sbx_buf *text, struct stat *st)
{
	SBX_AUTOCLOSE int fd = open(path, SBX_O_FILE);
	struct sbx_error ignored;

	if (fd == -1 || fstat(fd, st) == -1 || !S_ISREG(st->st_mode) || st->st_size > SBX_MAX_ROOTS)
		return false;
	sbx_buf_room(text, 2 * (size_t)st->st_size + 4096);
	sbx_buf_puts(text, "");
	return sbx_read_fd(fd, path, SBX_MAX_ROOTS, text, &ignored) == 0;
}

/* The note comes before the change. */
static bool
note(char what, const char *path)
{
	SBX_AUTOBUF struct sbx_buf journal = { 0 }, line = { 0 };
	SBX_AUTOCLOSE int fd = open(JOURNAL,
	    O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
	struct sbx_error ignored;

	sbx_buf_printf(&line, "%c%s\n", what, path);
	sbx_buf_puts(&journal, "");
	return fd != -1 && strchr(path, '\n') == NULL && !volumes_have(path) &&
	    sbx_read_fd(fd, JOURNAL, MAX_JOURNAL, &journal, &ignored) == 0 &&
	    (strstr(journal.data, line.data) != NULL || sbx_write_all(fd, line.data, line.len) == 0);
}

static void
make_parents(const char *path)
{
	for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
		SBX_AUTOFREE char *dir = sbx_must(strndup(path, (size_t)(end - path)));

		if (access(dir, F_OK) == -1 && note(MADE, dir))
			mkdir(dir, 0755);
	}
}

/* Only for a file that is read-only, as in the host's image: nothing can be renamed over a mount. */
static void
cover(const char *path, const struct sbx_buf *text)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int fd = procfiles_cover(path, text, &ignored);
}

/* A file that was made here may have been replaced since, so it too goes only if nothing else is in it. */
static void
extend(const char *path, const char *lines)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 }, block = { 0 };
	struct stat st;
	bool exists = lstat(path, &st) == 0;

	if (exists && !read_whole(path, &text, &st))
		return;
	sbx_buf_printf(&block, SBX_ADDED_BEGIN "%s" SBX_ADDED_END, lines);
	if (text.len > block.len && strcmp(text.data + text.len - block.len, block.data) == 0)
		return;
	sbx_cut_added(&text);
	if (text.len > 0 && text.data[text.len - 1] != '\n')
		sbx_buf_puts(&text, "\n");
	sbx_buf_add(&text, block.data, block.len);
	if (!exists)
		make_parents(path);
	if (note(EXTENDED, path) && !trust_write(path, &text, exists ? &st : NULL) && errno == EROFS &&
	    exists && (st.st_mode & S_IROTH))
		cover(path, &text);
}

static void
add_to_roots(void)
{
	SBX_AUTOFREE char *last = NULL;

	for (const char *const *path = sbx_root_files; *path != NULL; path++) {
		char *real = realpath(*path, NULL);

		if (real != NULL && (last == NULL || strcmp(real, last) != 0))
			extend(real, trust.certificate);
		if (real != NULL) {
			free(last);
			last = real;
		}
	}
	if (last == NULL)
		extend(SBX_USUAL_ROOTS, trust.certificate);
}

/* A file of its own spares dpkg a changed sudoers. */
static void
add_to_sudo(void)
{
	SBX_AUTOBUF struct sbx_buf rules = { 0 }, line = { 0 };
	struct stat st;

	if (!read_whole(SUDOERS, &rules, &st))
		return;
	sbx_buf_puts(&line, "Defaults env_keep += \"");
	trust_name_variables(&line);
	sbx_buf_puts(&line, "\"\n");
	extend(strstr(rules.data, "\n@includedir /etc/sudoers.d") != NULL ||
		    strstr(rules.data, "\n#includedir /etc/sudoers.d") != NULL ?
		SUDOERS ".d/sbx-trust" :
		SUDOERS,
	    line.data);

	/* visudo takes any other mode for a fault. */
	SBX_AUTOCLOSE int own = open(SUDOERS ".d/sbx-trust", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	fchmod(own, 0440);
}

static void
add_to_browser(const char *path)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 }, policy = { 0 };

	if (!trust_decode(trust.certificate, &der))
		return;
	sbx_buf_puts(&policy, "{\"CACertificates\":[\"");
	sbx_base64_encode(&policy, der.data, der.len);
	sbx_buf_puts(&policy, "\"]}\n");
	make_parents(path);
	if (note(MADE, path))
		trust_write(path, &policy, NULL);
}

static bool
is_same(const struct sbx_buf *one, const struct sbx_buf *other)
{
	return one->len == other->len && memcmp(one->data, other->data, one->len) == 0;
}

/* Java reads JKS under the name of any format. */
static void
add_to_key_store(const char *path)
{
	SBX_AUTOBUF struct sbx_buf former = { 0 }, store = { 0 }, kept = { 0 };
	struct stat st;

	if (!read_whole(path, &former, &st))
		return;

	bool other = trust_java_convert(&former, &store);
	if (!other) {
		store.len = 0;
		sbx_buf_add(&store, former.data, former.len);
	}
	if (!trust_java_add(&store) || is_same(&store, &former) || !note(KEY_STORE, path))
		return;
	sbx_buf_printf(&kept, "%s" KEPT, path);
	if (((other && !trust_write(kept.data, &former, &st)) || !trust_write(path, &store, &st)) &&
	    errno == EROFS && (st.st_mode & S_IROTH))
		cover(path, &store);
}

/* The key stores, as they were last found. */
static struct sbx_list key_stores;

void
trust_image_add(void)
{
	sbx_list_free(&key_stores);
	trust_java_find(&key_stores);
	for (size_t i = 0; i < key_stores.len; i++)
		add_to_key_store(key_stores.items[i]);
	add_to_roots();
	add_to_sudo();
	for (size_t i = 0; i < SBX_COUNT(browsers); i++)
		if (access(browsers[i].program, F_OK) == 0)
			add_to_browser(browsers[i].policy);
}

void
trust_image_stamp(struct sbx_buf *stamp)
{
	for (const char *const *path = sbx_root_files; *path != NULL; path++)
		trust_stamp(*path, stamp);
	trust_stamp(SUDOERS, stamp);
	trust_stamp(TRUST_JVMS, stamp);
	for (size_t i = 0; i < key_stores.len; i++)
		trust_stamp(key_stores.items[i], stamp);
	for (size_t i = 0; i < SBX_COUNT(browsers); i++)
		trust_stamp(browsers[i].program, stamp);
}

static bool
put_back(const char *path, const struct sbx_buf *text, const struct stat *st)
{
	if (access(path, W_OK) == -1 && errno == EROFS)
		return umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0;
	return text->len > 0 ? trust_write(path, text, st) : unlink(path) == 0;
}

/* One that was converted gets its format back, unless a command has changed it. */
static bool
undo_key_store(const char *path)
{
	SBX_AUTOBUF struct sbx_buf store = { 0 }, kept = { 0 }, former = { 0 }, converted = { 0 };
	struct stat st, ignored;

	sbx_buf_printf(&kept, "%s" KEPT, path);
	if (read_whole(path, &store, &st) && trust_java_cut(&store)) {
		if (read_whole(kept.data, &former, &ignored) && trust_java_convert(&former, &converted) &&
		    is_same(&converted, &store))
			return rename(kept.data, path) == 0;
		if (!put_back(path, &store, &st))
			return false;
	}
	unlink(kept.data);
	return true;
}

/* Returns false if it is to be tried again. A directory that has got other files stays. */
static bool
undo(const char *line)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *path = line + 1;
	struct stat st;

	if (line[0] == MADE && rmdir(path) == -1 && strstr(path, "/sbx-trust") != NULL)
		unlink(path);
	if (line[0] == KEY_STORE)
		return undo_key_store(path);
	return line[0] != EXTENDED || !read_whole(path, &text, &st) || !sbx_cut_added(&text) ||
	    put_back(path, &text, &st);
}

void
trust_image_remove(void)
{
	SBX_AUTOBUF struct sbx_buf journal = { 0 };
	bool done = true;
	struct stat st;

	if (!read_whole(JOURNAL, &journal, &st) || journal.len > MAX_JOURNAL)
		return;
	for (char *end; (end = strrchr(journal.data, '\n')) != NULL;) {
		*end = '\0';
		end = strrchr(journal.data, '\n');
		done &= undo(end != NULL ? end + 1 : journal.data);
	}
	if (done)
		unlink(JOURNAL);
}
