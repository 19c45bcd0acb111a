/*
 * Chooses and copies the files of the host's /etc that its programs need. sbx-boot-ns(1) gives the rule. A
 * file that cannot be read is one that not everybody may read, or is gone, so that is no error.
 */
#include <glob.h>
#include <nettle/md5.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "image/builtin.h"
#include "image/host.h"

#define DPKG_STATUS "/var/lib/dpkg/status"

enum { MAX_FILE = 4 << 20, MAX_STATUS = 256 << 20, MAX_LINKS = 8 };

/* Why a path is wanted. Each admits more than the one before. */
enum reason {
	PACKAGED, /* only as its package shipped it */
	LINKED,	  /* or screened; but in a directory only what a package has listed, if dpkg can tell */
	NAMED,	  /* or screened */
	TABLE,	  /* as it is */
};

/* What programs open by name, and the host may have made or changed. */
static const struct {
	const char *pattern;
	enum reason reason;
} by_name[] = {
	{ "/etc/{localtime,timezone,services,protocols,rpc,ethertypes,mime.types,magic,magic.mime}", TABLE },
	{ "/etc/{terminfo,papersize,shells,ld.so.conf,ld.so.conf.d,ld-musl-*.path}", TABLE },
	{ "/etc/{ssl/cert.pem,ca-certificates/extracted,pki/ca-trust/extracted,pki/java/cacerts}", TABLE },
	{ "/etc/pki/tls/{cert.pem,certs/ca-bundle*}", TABLE },
	{ "/etc/{ssl/openssl.cnf,pki/tls/openssl.cnf,gnutls/config,crypto-policies/back-ends}", NAMED },
	{ "/etc/{inputrc,manpath.config,man_db.conf,groff,xml,sgml,dpkg/origins,ImageMagick-*}", NAMED },
	{ "/etc/{python3*,perl,php.ini,php.d,php/*/cli,php/*/mods-available,texmf}", NAMED },
};

/* The sandbox's own. With them root can use su and sudo, and others are refused in those programs' words. */
static const struct {
	const char *path, *text;
	mode_t mode;
} own_files[] = {
	{ "etc/sudoers", "Defaults !authenticate, !fqdn, !use_pty\nroot ALL=(ALL:ALL) ALL\n", 0440 },
	{ "etc/pam.d/other",
	    "auth sufficient pam_rootok.so\nauth required pam_deny.so\naccount required pam_permit.so\n"
	    "password required pam_deny.so\nsession required pam_permit.so\n",
	    0644 },
};

struct copier {
	int root;
	json_object *shipped; /* from a path to the MD5 that its package gave */
	json_object *seen;    /* from a path to the best reason that it was wanted for */
	json_object *watched; /* has a key for each of the sources */
	struct sbx_list *sources;
	struct sbx_error *e;
};

static int want(struct copier *c, const char *path, enum reason reason, int links);

/* In dpkg's status, "Conffiles:" is followed by lines of " PATH MD5", some with a flag after that. */
static void
read_shipped(json_object *shipped)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	struct sbx_error not_debian;
	bool listing = false;

	if (sbx_read_file(AT_FDCWD, DPKG_STATUS, MAX_STATUS, &status, &not_debian) == -1)
		return;
	for (char *rest = status.data, *line; (line = strsep(&rest, "\n")) != NULL;) {
		if (line[0] != ' ')
			listing = strcmp(line, "Conffiles:") == 0;
		if (!listing || sbx_after(line, " /etc/") == NULL)
			continue;

		char *sum = strrchr(line, ' ');
		*sum++ = '\0';
		if (strlen(sum) == (size_t)2 * MD5_DIGEST_SIZE && line[0] != '\0')
			sbx_json_set_str(shipped, line + 1, sum);
	}
}

static bool
is_as_shipped(const struct copier *c, const char *path, const struct sbx_buf *content)
{
	const char *shipped = sbx_json_str(c->shipped, path);
	unsigned char sum[MD5_DIGEST_SIZE];
	char text[2 * sizeof(sum) + 1];
	struct md5_ctx md5;

	md5_init(&md5);
	md5_update(&md5, content->len, (const uint8_t *)content->data);
	md5_digest(&md5, sizeof(sum), sum);
	sbx_hex(text, sum, sizeof(sum));
	return shipped != NULL && strcmp(shipped, text) == 0;
}

static int
make_parents(const struct copier *c, const char *path)
{
	SBX_AUTOFREE char *parent = sbx_must(strdup(path + 1));

	*strrchr(parent, '/') = '\0';
	return sbx_make_dirs(c->root, parent, 0755, c->e);
}

static int
copy_file(const struct copier *c, int dir, const char *name, const char *path, enum reason reason)
{
	SBX_AUTOBUF struct sbx_buf content = { 0 }, screened = { 0 };
	SBX_AUTOCLOSE int from = openat(dir, name, SBX_O_FILE);
	const struct sbx_buf *shown = &content;
	struct sbx_error unread;
	struct stat st;

	sbx_buf_puts(&content, "");
	if (from == -1 || fstat(from, &st) == -1 || !S_ISREG(st.st_mode) || !sbx_host_grants(&st, S_IROTH) ||
	    sbx_read_fd(from, path, MAX_FILE, &content, &unread) == -1)
		return 0;
	if (reason != TABLE && !is_as_shipped(c, path, &content)) {
		if (reason == PACKAGED || !sbx_host_screen(content.data, content.len, &screened))
			return 0;
		shown = &screened;
	}
	if (make_parents(c, path) == -1)
		return -1;

	/* Python compares a source's time with that in its compiled form. */
	SBX_AUTOCLOSE int to = openat(c->root, path + 1,
	    O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, st.st_mode & S_IXOTH ? 0755 : 0644);
	if (to == -1 || sbx_write_all(to, shown->data, shown->len) == -1 ||
	    futimens(to, (struct timespec[]){ st.st_mtim, st.st_mtim }) == -1)
		return sbx_fail(c->e, errno, "copy the host's %s", path);
	return 0;
}

/* rest is what the wanted path has after the link. */
static int
copy_link(struct copier *c, int dir, const char *name, const char *path, const char *rest, enum reason reason,
    int links)
{
	SBX_AUTOBUF struct sbx_buf onward = { 0 };
	SBX_AUTOFREE char *parent = sbx_must(strdup(path));
	char target[PATH_MAX] = "", next[PATH_MAX];

	if (readlinkat(dir, name, target, sizeof(target) - 1) <= 0)
		return 0;
	if (make_parents(c, path) == -1)
		return -1;
	if (symlinkat(target, c->root, path + 1) == -1 && errno != EEXIST)
		return sbx_fail(c->e, errno, "copy the host's %s", path);
	*strrchr(parent, '/') = '\0';
	sbx_buf_printf(&onward, "%s%s", target, rest);
	return links < MAX_LINKS && sbx_host_resolve(parent, onward.data, next) ?
	    want(c, next, reason, links + 1) :
	    0;
}

static int
copy_dir(struct copier *c, int dir, const char *path, enum reason reason, int links)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	bool listed_only = reason == LINKED && json_object_object_length(c->shipped) > 0;
	struct sbx_error unread;

	if (sbx_make_dirs(c->root, path + 1, 0755, c->e) == -1)
		return -1;
	sbx_list_dir(dir, ".", &names, &unread);
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOBUF struct sbx_buf child = { 0 };
		struct stat st;

		sbx_buf_printf(&child, "%s/%s", path, names.items[i]);
		if (listed_only && sbx_json_str(c->shipped, child.data) == NULL &&
		    (fstatat(dir, names.items[i], &st, AT_SYMLINK_NOFOLLOW) == -1 || !S_ISDIR(st.st_mode)))
			continue;
		if (want(c, child.data, reason, links) == -1)
			return -1;
	}
	return 0;
}

static bool
is_mounted(const char *path)
{
	for (const char *const *part = sbx_host_parts; *part != NULL; part++) {
		const char *rest = sbx_after(path, *part);

		if (rest != NULL && (*rest == '\0' || *rest == '/'))
			return true;
	}
	return false;
}

/* Each costs every start a look. So a file that shows only as it was shipped is left to dpkg's status. */
static void
watch(const struct copier *c, const char *path, enum reason reason)
{
	if (reason != PACKAGED && !sbx_json_bool(c->watched, path)) {
		sbx_json_set_bool(c->watched, path, true);
		sbx_list_add(c->sources, path);
	}
}

/* Goes down one name at a time, since everybody must be able to, and since any name may be a link. */
static int
want(struct copier *c, const char *path, enum reason reason, int links)
{
	const char *below = sbx_after(path, "/etc/");

	if (below == NULL || strlen(path) >= PATH_MAX || sbx_host_is_barred(below) || is_mounted(path) ||
	    sbx_json_int(c->seen, path, -1) >= (int64_t)reason)
		return 0;
	sbx_json_set_int(c->seen, path, reason);

	SBX_AUTOCLOSE int dir = open("/etc", SBX_O_PATH);
	for (const char *at = below;;) {
		const char *rest = strchrnul(at, '/');
		SBX_AUTOFREE char *here = sbx_must(strndup(path, (size_t)(rest - path)));
		const char *name = here + (at - path);
		SBX_AUTOCLOSE int next = openat(dir, name, SBX_O_PATH | O_NOFOLLOW);
		struct stat st;

		watch(c, here, reason);
		if (next == -1 || fstat(next, &st) == -1)
			return 0;
		if (S_ISLNK(st.st_mode))
			return reason == PACKAGED ? 0 : copy_link(c, dir, name, here, rest, reason, links);
		if (S_ISREG(st.st_mode) && *rest == '\0')
			return copy_file(c, dir, name, path, reason);
		if (!S_ISDIR(st.st_mode) || !sbx_host_grants(&st, S_IROTH | S_IXOTH))
			return 0;
		if (*rest == '\0')
			return copy_dir(c, next, path, reason, links);
		sbx_closep(&dir);
		dir = sbx_take_fd(&next);
		at = rest + 1;
	}
}

static int
copy_all(struct copier *c, const struct sbx_list *links)
{
	int result = sbx_make_dirs(c->root, "etc/pam.d", 0755, c->e);

	for (size_t i = 0; result == 0 && i < SBX_COUNT(own_files); i++)
		result = sbx_create_file(c->root, own_files[i].path, own_files[i].mode, own_files[i].text,
		    c->e);
	for (size_t i = 0; i < SBX_COUNT(by_name); i++) {
		glob_t found = { 0 };

		glob(by_name[i].pattern, GLOB_BRACE, NULL, &found);
		for (size_t k = 0; result == 0 && k < found.gl_pathc; k++)
			result = want(c, found.gl_pathv[k], by_name[i].reason, 0);
		globfree(&found);
	}
	for (size_t i = 0; result == 0 && i < links->len; i++)
		result = want(c, links->items[i], LINKED, 0);
	json_object_object_foreach(c->shipped, path, sum)
	{
		if (result == 0 && sum != NULL)
			result = want(c, path, PACKAGED, 0);
	}
	return result;
}

int
sbx_host_copy_etc(int root, struct sbx_host_survey *s, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *shipped = sbx_json_object();
	SBX_AUTOPUT json_object *seen = sbx_json_object();
	SBX_AUTOPUT json_object *watched = sbx_json_object();

	sbx_list_add(&s->sources, DPKG_STATUS);
	read_shipped(shipped);
	return copy_all(&(struct copier){ root, shipped, seen, watched, &s->sources, e }, &s->links);
}
