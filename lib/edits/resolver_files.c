/*
 * Makes the sandbox's resolvers ask the stub, and ask it for the very name that a program gave. The stub has
 * an address for every name, so it would take the first guess from a search list for the name. A file that
 * will do stays as it is. In any other, the lines that are in the way become comments. The file
 * itself tells how to undo that, so a command's own changes to it are kept.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "edits/edits.h"
#include "egress/roots.h"

#define BLANKS " \t"
#define DRAFT "/etc/.sbx-draft"
#define RESOLVER "/etc/resolv.conf"
#define SWITCH "/etc/nsswitch.conf"
#define SET_ASIDE "# sbx: set aside: "
#define WAS_LINK "# sbx: this was a link to "
#define WAS_MISSING "# sbx: this file was missing\n"

enum { MAX_FILE = 64 << 10 };
enum effect { HARMLESS, SUFFICIENT, IN_THE_WAY };

/* It may cut up the line. */
typedef enum effect line_judge(char *line);

static bool
is(const char *word, const char *text)
{
	return word != NULL && strcmp(word, text) == 0;
}

/* Only UDP over IPv4 reaches the stub. */
static enum effect
judge_resolver_line(char *line)
{
	char *rest;
	const char *key = strtok_r(line, BLANKS, &rest), *word = strtok_r(NULL, BLANKS, &rest);

	if (is(key, "nameserver"))
		return word != NULL && inet_pton(AF_INET, word, &(struct in_addr){ 0 }) == 1 ? SUFFICIENT :
											       IN_THE_WAY;
	for (; word != NULL; word = strtok_r(NULL, BLANKS "\r", &rest))
		if (((is(key, "search") || is(key, "domain")) && !is(word, ".")) ||
		    (is(key, "options") && (is(word, "use-vc") || is(word, "usevc") || is(word, "tcp"))) ||
		    (is(key, "options") && (is(word, "attempts:0") || is(word, "inet6"))))
			return IN_THE_WAY;
	return HARMLESS;
}

/* The hosts file must come first. Without their daemons, mdns and resolve leave other names to the next. */
static enum effect
judge_switch_line(char *line)
{
	bool files = false, may_stop = true;
	char *rest;

	line[strcspn(line, "#")] = '\0';
	if (!is(strtok_r(line, BLANKS ":", &rest), "hosts"))
		return HARMLESS;
	for (const char *word; (word = strtok_r(NULL, BLANKS ":", &rest)) != NULL;) {
		if (is(word, "dns"))
			return files ? SUFFICIENT : IN_THE_WAY;
		if (strchr(word, '[') != NULL && (may_stop || word[0] != '['))
			return IN_THE_WAY;
		files |= is(word, "files");
		may_stop = sbx_after(word, "mdns") == NULL && !is(word, "resolve");
	}
	return IN_THE_WAY;
}

/* A link can lead anywhere, so through one only what anybody may read is taken. */
static bool
read_text(const char *path, bool is_link, struct sbx_buf *text)
{
	SBX_AUTOCLOSE int fd = open(path, is_link ? SBX_O_FILE & ~O_NOFOLLOW : SBX_O_FILE);
	struct sbx_error e;
	struct stat st;
	bool whole = fd != -1 && fstat(fd, &st) == 0 && S_ISREG(st.st_mode) &&
	    (!is_link || (st.st_mode & S_IROTH)) && sbx_read_fd(fd, path, 16 * MAX_FILE, text, &e) == 0;

	if (!whole)
		sbx_buf_free(text);
	sbx_buf_puts(text, "");
	return whole && strlen(text->data) == text->len;
}

/* A full disk leaves the file as it was. A container's engine may have mounted it. */
static bool
replace(const char *path, const struct sbx_buf *text, const struct stat *like)
{
	if (sbx_edit_write(path, text, like))
		return true;

	SBX_AUTOCLOSE int fd = errno == EBUSY ? open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) :
						-1;
	return fd != -1 && sbx_write_all(fd, text->data, text->len) == 0 &&
	    ftruncate(fd, (off_t)text->len) == 0;
}

/* Only if the link leads to this text, since a command may have changed the copy. */
static bool
restore_link(const char *path, const char *target, const struct sbx_buf *text, const struct stat *st)
{
	SBX_AUTOBUF struct sbx_buf there = { 0 };

	unlink(DRAFT);
	if (symlink(target, DRAFT) == -1)
		return false;
	read_text(DRAFT, true, &there);
	utimensat(AT_FDCWD, DRAFT, (struct timespec[]){ st->st_atim, st->st_mtim }, AT_SYMLINK_NOFOLLOW);
	if ((text->len == 0 || strcmp(there.data, text->data) == 0) && rename(DRAFT, path) == 0)
		return true;
	unlink(DRAFT);
	return false;
}

/* Returns false if it is to be tried again. */
static bool
restore(const char *path)
{
	SBX_AUTOBUF struct sbx_buf former = { 0 }, text = { 0 };
	struct stat st;

	if (!read_text(path, false, &former) || strstr(former.data, "# sbx: ") == NULL ||
	    lstat(path, &st) == -1)
		return true;

	const char *note = strstr(former.data, WAS_LINK);
	SBX_AUTOFREE char *target = note != NULL ?
	    sbx_must(strndup(note + strlen(WAS_LINK), strcspn(note + strlen(WAS_LINK), "\n"))) :
	    NULL;
	bool was_missing = strstr(former.data, WAS_MISSING) != NULL;

	if (!sbx_cut_added(&former))
		return true;
	while (sbx_cut_added(&former))
		continue;
	sbx_buf_puts(&text, "");
	for (char *rest = former.data; rest != NULL;) {
		const char *line = strsep(&rest, "\n"), *own = sbx_after(line, SET_ASIDE);

		sbx_buf_printf(&text, "%s%s", own != NULL ? own : line, rest != NULL ? "\n" : "");
	}
	if (was_missing && text.len == 0)
		return unlink(path) == 0;
	return (target != NULL && restore_link(path, target, &text, &st)) || replace(path, &text, &st);
}

/* Returns whether the file has the changes. One that still does its job is not touched. */
static bool
mend(const char *path, line_judge *judge, const char *addition, bool needed)
{
	SBX_AUTOBUF struct sbx_buf former = { 0 }, lines = { 0 }, text = { 0 };
	bool found[IN_THE_WAY + 1] = { false };
	char target[PATH_MAX] = "";
	struct stat st;
	bool exists = lstat(path, &st) == 0, is_link = readlink(path, target, sizeof(target) - 1) > 0;

	if ((!read_text(path, is_link, &former) && exists && !is_link) || former.len > MAX_FILE ||
	    strchr(target, '\n') != NULL)
		return false;

	bool has_block = strstr(former.data, SBX_ADDED_BEGIN) != NULL;
	for (char *rest = former.data; rest != NULL && *rest != '\0';) {
		const char *line = strsep(&rest, "\n");
		SBX_AUTOFREE char *copy = sbx_must(strdup(line));
		enum effect effect = judge(copy);

		found[effect] = true;
		sbx_buf_printf(&lines, "%s%s%s", effect == IN_THE_WAY ? SET_ASIDE : "", line,
		    rest != NULL ? "\n" : "");
	}
	if (!found[IN_THE_WAY] && (found[SUFFICIENT] || !needed))
		return has_block;
	if (has_block && found[SUFFICIENT] && !is_link) {
		replace(path, &lines, &st);
		return true;
	}
	sbx_buf_printf(&text, SBX_ADDED_BEGIN "%s", exists ? "" : WAS_MISSING);
	if (is_link) {
		sbx_buf_printf(&text, WAS_LINK "%s\n", target);
		st.st_mode = 0644;
	}
	sbx_buf_printf(&text, "%s" SBX_ADDED_END, addition);
	/* Of a link's file that is none of its kind, nothing is copied. */
	if (lines.len > 0 && (found[IN_THE_WAY] || !is_link))
		sbx_buf_puts(&text, lines.data);
	return replace(path, &text, exists ? &st : NULL);
}

bool
sbx_resolver_files_mend(void)
{
	bool resolver = mend(RESOLVER, judge_resolver_line, "nameserver 127.0.0.1\n", true);

	return mend(SWITCH, judge_switch_line, "hosts: files dns\n", false) || resolver;
}

bool
sbx_resolver_files_undo(void)
{
	bool resolver = restore(RESOLVER);

	return restore(SWITCH) && resolver;
}
