#include "image/builtin.h"

#include <endian.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/program.h"
#include "base/sparse.h"
#include "base/text.h"
#include "image/notes.h"
#include "image/store.h"
#include "image/tree.h"
#include "layer/digest.h"
#include "state/home.h"

/* Part of each tree's name. A running sandbox keeps the tree that it started with. */
#define LAYOUT_VERSION 4

const char *const sbx_host_parts[] = { "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs",
	"/etc/fonts", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", NULL };

static const struct {
	const char *path;
	mode_t mode;
	bool users;
} directories[] = {
	{ "dev", 0755, false },
	{ "etc", 0755, false },
	{ "etc/ssl", 0755, false },
	{ "home", 0755, false },
	{ "home/user", 0755, true },
	{ "mnt", 0755, false },
	{ "opt", 0755, false },
	{ "proc", 0555, false },
	{ "root", 0700, false },
	{ "run", 0755, false },
	{ "sys", 0555, false },
	{ "tmp", 01777, false },
	{ "usr", 0755, false },
	{ "var", 0755, false },
	{ "var/log", 0755, false },
	{ "var/tmp", 01777, false },
	{ "workspace", 0755, true },
};

static const char *const files[][2] = {
	{ "etc/passwd",
	    "root:x:0:0:root:/root:/bin/sh\nuser:x:1000:1000:user:/home/user:/bin/sh\n"
	    "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n" },
	{ "etc/group", "root:x:0:\ntty:x:5:\nuser:x:1000:\nnogroup:x:65534:\n" },
	{ "etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n" },
	{ "etc/resolv.conf", "" },
};

struct build {
	int dir;
	bool chown;
	int busybox; /* -1 for the host image */
	struct sbx_buf applets, notes;
};

static int
find_busybox(struct build *b, struct sbx_error *e)
{
	char path[PATH_MAX];

	if (!sbx_find_program("busybox", path) || (b->busybox = open(path, O_RDONLY | O_CLOEXEC)) == -1 ||
	    !sbx_is_static(path))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the default image needs a static busybox (Debian package busybox-static); "
		    "-i host does not");
	return sbx_program_run("busybox-static", (char *[]){ "busybox", "--list", NULL }, &b->applets, e);
}

static int
make_link(int root, const char *target, const char *path, struct sbx_error *e)
{
	return symlinkat(target, root, path) == 0 ? 0 : sbx_fail(e, errno, "make /%s", path);
}

static int
copy_busybox(const struct build *b, int root, const char *path, struct sbx_error *e)
{
	SBX_AUTOCLOSE int copy = openat(root, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);

	if (copy == -1 || sbx_copy_sparse(b->busybox, copy) == -1 || fsync(copy) == -1)
		return sbx_fail(e, errno, "copy busybox");
	return sbx_take_fd(&copy);
}

/*
 * BusyBox's ping needs a raw socket, so it is a copy with cap_net_raw=ep. Where the tree cannot hold that, a
 * note does, for the providers that make their own root from it.
 */
static int
add_ping(struct build *b, int root, struct sbx_error *e)
{
	const struct vfs_cap_data caps = { htole32(VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE),
		{ { htole32(1U << CAP_NET_RAW), 0 } } };
	SBX_AUTOCLOSE int copy = copy_busybox(b, root, "usr/bin/ping", e);

	if (copy == -1 || fsetxattr(copy, "security.capability", &caps, sizeof(caps), 0) == 0)
		return copy == -1 ? -1 : 0;
	sbx_buf_puts(&b->notes,
	    "{\"path\":\"/usr/bin/ping\",\"uid\":0,\"gid\":0,\"xattrs\":{\"security.capability\":\"");
	sbx_base64_encode(&b->notes, (const char *)&caps, sizeof(caps));
	sbx_buf_puts(&b->notes, "\"}}\n");
	return 0;
}

/*
 * BusyBox's shell, env and xargs run an applet in preference to the file of that name, and the applet would
 * lack the capability. So this copy's sorted table of applets gets other names for the two.
 */
static int
hide_ping_applets(const struct build *b, int copy, struct sbx_error *e)
{
	static const char names[] = "\0ping\0ping6", hidden[] = "\0pin_\0pin_6";
	SBX_AUTOBUF struct sbx_buf program = { 0 };

	if (lseek(b->busybox, 0, SEEK_SET) == -1 ||
	    sbx_read_fd(b->busybox, "busybox", 64 << 20, &program, e) == -1)
		return sbx_fail(e, errno, "read busybox");

	const char *at = memmem(program.data, program.len, names, sizeof(names));
	if (at != NULL &&
	    (pwrite(copy, hidden, sizeof(hidden), at - program.data) == -1 || fsync(copy) == -1))
		return sbx_fail(e, errno, "copy busybox");
	return 0;
}

static int
add_busybox(struct build *b, int root, struct sbx_error *e)
{
	SBX_AUTOCLOSE int copy = -1;
	char path[PATH_MAX];

	if (sbx_make_dirs(root, "usr/bin", 0755, e) == -1 ||
	    sbx_make_dirs(root, "usr/local/bin", 0755, e) == -1 ||
	    make_link(root, "usr/bin", "bin", e) == -1 || make_link(root, "usr/bin", "sbin", e) == -1 ||
	    make_link(root, "bin", "usr/sbin", e) == -1)
		return -1;
	if ((copy = copy_busybox(b, root, "usr/bin/busybox", e)) == -1 || add_ping(b, root, e) == -1 ||
	    hide_ping_applets(b, copy, e) == -1)
		return -1;
	for (char *rest = b->applets.data, *name; (name = strsep(&rest, "\n")) != NULL;)
		if (name[0] != '\0' && strcmp(name, "busybox") != 0 && strcmp(name, "ping") != 0 &&
		    (sbx_format(path, sizeof(path), e, "usr/bin/%s", name) == -1 ||
			make_link(root, strcmp(name, "ping6") == 0 ? "ping" : "busybox", path, e) == -1))
			return -1;
	return 0;
}

/* Where the host has a link into /usr, so has the image. Everything else gets a mount point. */
static int
add_host_parts(int root, struct sbx_error *e)
{
	for (const char *const *part = sbx_host_parts; *part != NULL; part++) {
		bool etc = sbx_after(*part, "/etc/") != NULL;
		char target[PATH_MAX] = "";
		struct stat st;
		int result = 0;

		if (!etc && readlink(*part, target, sizeof(target) - 1) > 0)
			result = make_link(root, target, *part + 1, e);
		else if (strcmp(*part, "/etc/ld.so.cache") == 0)
			result = sbx_create_file(root, *part + 1, 0644, "", e);
		else if (etc || stat(*part, &st) == 0)
			result = sbx_make_dirs(root, *part + 1, 0755, e);
		if (result == -1)
			return -1;
	}
	return make_link(root, "../usr/lib/os-release", "etc/os-release", e);
}

static int
build_tree(void *arg, struct sbx_error *e)
{
	struct build *b = arg;
	SBX_AUTOCLOSE int root = -1;

	if (mkdirat(b->dir, "root", 0755) == -1 || (root = openat(b->dir, "root", SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "make an image");
	for (size_t i = 0; i < SBX_COUNT(directories); i++) {
		const char *path = directories[i].path;

		if (mkdirat(root, path, 0700) == -1 || fchmodat(root, path, directories[i].mode, 0) == -1 ||
		    (b->chown && directories[i].users &&
			fchownat(root, path, SBX_USER_ID, SBX_USER_ID, 0) == -1))
			return sbx_fail(e, errno, "make /%s", path);
		if (!b->chown && directories[i].users)
			sbx_buf_printf(&b->notes, "{\"path\":\"/%s\",\"uid\":%d,\"gid\":%d}\n", path,
			    SBX_USER_ID, SBX_USER_ID);
	}
	for (size_t i = 0; i < SBX_COUNT(files); i++) {
		if (sbx_create_file(root, files[i][0], 0644, files[i][1], e) == -1)
			return -1;

		SBX_AUTOCLOSE int fd = openat(root, files[i][0], O_RDONLY | O_CLOEXEC);
		if (fsync(fd) == -1)
			return sbx_fail(e, errno, "sync /%s", files[i][0]);
	}
	if (make_link(root, "/proc/self/mounts", "etc/mtab", e) == -1 ||
	    make_link(root, "../run", "var/run", e) == -1)
		return -1;
	if ((b->busybox != -1 ? add_busybox(b, root, e) : add_host_parts(root, e)) == -1 ||
	    (b->notes.len > 0 && sbx_create_file(b->dir, SBX_NOTES_FILE, 0644, b->notes.data, e) == -1))
		return -1;
	return sbx_summary_write(b->dir, e);
}

static void
free_build(struct build *b)
{
	sbx_closep(&b->dir);
	sbx_closep(&b->busybox);
	sbx_buf_free(&b->applets);
	sbx_buf_free(&b->notes);
}

static int
make_layer(int image, const char *link, bool host, const struct sbx_idmap *ids, struct sbx_error *e)
{
	SBX_AUTO(sbx_version_discard) struct sbx_version v = { .dir = -1, .record = sbx_json_object() };
	SBX_AUTO(free_build) struct build b = { .dir = -1, .chown = ids->several, .busybox = -1 };
	SBX_AUTOCLOSE int turn = openat(image, ".", SBX_O_DIR);
	char variant[SBX_NAME_SIZE], target[SBX_VERSION_PATH_SIZE];

	if (sbx_lock(turn, LOCK_EX, e) == -1)
		return -1;
	if (faccessat(image, link, F_OK, 0) == 0)
		return 0;
	sbx_variant_name(ids, variant);
	if ((!host && find_busybox(&b, e) == -1) || sbx_version_draft(&v, e) == -1 ||
	    (b.dir = sbx_variant_begin(v.dir, e)) == -1 || sbx_idmap_run(ids, build_tree, &b, e) == -1 ||
	    sbx_variant_commit(v.dir, b.dir, variant, e) == -1 ||
	    sbx_version_store(&v, &(struct sbx_stack){ .ids = *ids }, SBX_PUBLISH_SYNC, e) == -1)
		return -1;
	snprintf(target, sizeof(target), "../" SBX_VERSIONS "/%.20s", v.id);
	unlinkat(image, link, 0);
	if (symlinkat(target, image, link) == -1)
		return sbx_fail(e, errno, "publish an image");
	sbx_version_close(&v);
	return 0;
}

bool
sbx_image_is_builtin(const char *name)
{
	return strcmp(name, "host") == 0 || strcmp(name, "default") == 0;
}

int
sbx_builtin_open(const char *name, const struct sbx_idmap *ids, struct sbx_image *image, struct sbx_error *e)
{
	SBX_AUTOCLOSE int images = -1;
	SBX_AUTOCLOSE int dir = -1;
	char link[48], target[SBX_VERSION_PATH_SIZE] = "", now[SBX_VERSION_PATH_SIZE] = "";

	image->host_usr = strcmp(name, "host") == 0;
	if ((images = sbx_home_open("images", e)) == -1 || (dir = sbx_private_dir(images, name, 0, e)) == -1)
		return -1;
	snprintf(link, sizeof(link), "v%d-%u-%u", LAYOUT_VERSION, ids->uid, ids->gid);
	/* It may be removed while we wait for its lock. */
	for (image->dir = -1; image->dir == -1 || strcmp(target, now) != 0;) {
		sbx_closep(&image->dir);
		if ((faccessat(dir, link, F_OK, 0) == -1 &&
			make_layer(dir, link, image->host_usr, ids, e) == -1) ||
		    sbx_stored_link(dir, link, target, sizeof(target), e) == -1)
			return -1;
		if ((image->dir = openat(dir, link, SBX_O_DIR)) == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "open images/%s", name);
		if ((image->dir != -1 && sbx_lock(image->dir, LOCK_SH, e) == -1) ||
		    sbx_stored_link(dir, link, now, sizeof(now), e) == -1)
			return -1;
	}
	if (sbx_after(target, "../" SBX_VERSIONS "/") == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "image %s is damaged: 'sbx-image remove %s' renews it",
		    name, name);
	image->stack.ids = *ids;
	image->stack.count = 1;
	sbx_versions_path(&sbx_images, strrchr(target, '/') + 1, image->stack.versions[0]);
	sbx_random_name(image->version, SBX_ID_LENGTH);
	if (symlinkat(image->version, dir, SBX_VERSION_LINK) == -1 && errno != EEXIST)
		return sbx_fail(e, errno, "write in images/%s", name);
	if (sbx_image_resolve(name, image->version, e) == -1)
		return -1;
	image->config = NULL;
	return 0;
}

void
sbx_image_host_system(struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	sbx_buf_puts(out, "");
	sbx_read_file(AT_FDCWD, "/usr/lib/os-release", 65536, &text, &e);
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) != NULL;)
		if ((sbx_after(line, "ID=") != NULL || sbx_after(line, "VERSION_ID=") != NULL) &&
		    out->len < 128)
			sbx_buf_printf(out, "%s%.64s", out->len > 0 ? " " : "", line);
}
