/*
 * The CA in the image's own files, for programs that have lost their variables. A journal beside them lists
 * the changes, so that they can be undone in any copy of the files. A change that fails is left out.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "procfiles.h"
#include "trust.h"

#define SUDOERS "/etc/sudoers"

static const struct {
	const char *program, *policy;
} browsers[] = { { "/usr/bin/chromium", "/etc/chromium/policies/managed/sbx-trust.json" },
	{ "/usr/bin/chromium-browser", "/etc/chromium/policies/managed/sbx-trust.json" },
	{ "/opt/google/chrome", "/etc/opt/chrome/policies/managed/sbx-trust.json" } };

/* The note comes before the change. */
static bool
note(enum sbx_edit what, const char *path)
{
	return !volumes_have(path) && sbx_journal_note(what, path);
}

static void
make_parents(const char *path)
{
	for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
		SBX_AUTOFREE char *dir = sbx_must(strndup(path, (size_t)(end - path)));

		if (access(dir, F_OK) == -1 && note(SBX_MADE, dir))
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

	if (exists && !sbx_edit_read(path, &text, &st))
		return;
	sbx_buf_printf(&block, SBX_ADDED_BEGIN "%s" SBX_ADDED_END, lines);
	if (exists && text.len >= block.len && strcmp(text.data + text.len - block.len, block.data) == 0)
		return;
	sbx_cut_added(&text);
	if (text.len > 0 && text.data[text.len - 1] != '\n')
		sbx_buf_puts(&text, "\n");
	sbx_buf_add(&text, block.data, block.len);
	if (!exists)
		make_parents(path);
	if (note(SBX_EXTENDED, path) && !sbx_edit_write(path, &text, exists ? &st : NULL) && errno == EROFS &&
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

	if (!sbx_edit_read(SUDOERS, &rules, &st))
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

	if (!sbx_pem_decode(trust.certificate, &der))
		return;
	sbx_buf_puts(&policy, "{\"CACertificates\":[\"");
	sbx_base64_encode(&policy, der.data, der.len);
	sbx_buf_puts(&policy, "\"]}\n");
	make_parents(path);
	if (note(SBX_MADE, path))
		sbx_edit_write(path, &policy, NULL);
}

/* Java reads JKS under the name of any format. */
static void
add_to_key_store(const char *path)
{
	SBX_AUTOBUF struct sbx_buf former = { 0 }, store = { 0 }, kept = { 0 };
	struct stat st;

	if (!sbx_edit_read(path, &former, &st))
		return;

	bool other = sbx_key_store_convert(&former, &store);
	if (!other) {
		store.len = 0;
		sbx_buf_add(&store, former.data, former.len);
	}
	if (!sbx_key_store_add(&store, trust.certificate) || sbx_buf_is_same(&store, &former) ||
	    !note(SBX_KEY_STORE, path))
		return;
	sbx_buf_printf(&kept, "%s" SBX_KEPT, path);
	if (((other && !sbx_edit_write(kept.data, &former, &st)) || !sbx_edit_write(path, &store, &st)) &&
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
