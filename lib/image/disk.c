#include "image/disk.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/units.h"
#include "image/builtin.h"
#include "state/home.h"

#define DISK "disk.ext4"

struct survey {
	struct sbx_buf script; /* for debugfs */
	int64_t bytes, files;
};

/* The tree belongs to the caller, so every owner is set afterwards. That takes no privilege. */
static int
survey(int root, const char *path, struct survey *s, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	int owner = sbx_image_is_users(path + (path[1] != '\0' ? 2 : 1)) ? SBX_USER_ID : 0;
	struct stat st;

	if (fstatat(root, path, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return sbx_fail(e, errno, "read the image's %s", path);
	sbx_buf_printf(&s->script, "sif \"%s\" uid %d\nsif \"%s\" gid %d\n", path, owner, path, owner);
	s->bytes += st.st_size + 4096;
	s->files++;
	if (S_ISDIR(st.st_mode) && sbx_list_dir(root, path, &names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOBUF struct sbx_buf child = { 0 };

		sbx_buf_printf(&child, "%s/%s", path, names.items[i]);
		if (survey(root, child.data, s, e) == -1)
			return -1;
	}
	return 0;
}

static int
run(char *const argv[], struct sbx_error *e)
{
	struct sbx_child child;

	return sbx_program_start(&child, "e2fsprogs", argv, e) == 0 ? sbx_program_finish(&child, e) : -1;
}

/* The paths are relative to $SBX_HOME, which is the working directory. */
static int
make_disk(int dir, const char *variant, struct sbx_error *e)
{
	SBX_AUTOCLOSE int root = openat(dir, "root", SBX_O_PATH);
	SBX_AUTOBUF struct sbx_buf tree = { 0 }, draft = { 0 }, script = { 0 }, text = { 0 };
	SBX_AUTOCLOSE int fd = -1;
	struct survey s = { 0 };
	char inodes[24];

	int result = survey(root, ".", &s, e);
	text = s.script;
	unlinkat(dir, ".new", 0);
	if (result == -1 || sbx_publish(dir, ".script", text.data, 0, e) == -1)
		return -1;
	if ((fd = sbx_new_file(dir, ".new", 0644)) == -1 ||
	    ftruncate(fd, (s.bytes + s.bytes / 8 + 4 * SBX_MIB) / 4096 * 4096) == -1)
		return sbx_fail(e, errno, "make a disk in %s", variant);
	sbx_buf_printf(&tree, "%s/root", variant);
	sbx_buf_printf(&draft, "%s/.new", variant);
	sbx_buf_printf(&script, "%s/.script", variant);
	snprintf(inodes, sizeof(inodes), "%lld", (long long)s.files + 64);
	if (run((char *[]){ "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-I", "256", "-N", inodes, "-O",
		    "^has_journal,^resize_inode", "-d", tree.data, draft.data, NULL },
		e) == -1 ||
	    run((char *[]){ "debugfs", "-w", "-f", script.data, draft.data, NULL }, e) == -1 ||
	    run((char *[]){ "debugfs", "-w", "-R", "rmdir lost+found", draft.data, NULL }, e) == -1)
		return -1;
	unlinkat(dir, ".script", 0);
	if (fsync(fd) == -1 || renameat(dir, ".new", dir, DISK) == -1)
		return sbx_fail(e, errno, "make a disk in %s", variant);
	return 0;
}

int
sbx_image_disk(const char *name, int to_dir, const char *to, json_object **config, struct sbx_error *e)
{
	struct sbx_idmap own = { .uid = geteuid(), .gid = getegid() };
	struct sbx_image image;

	if (strcmp(name, "host") == 0)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a virtual machine cannot use the host image: use -p ns");
	if (sbx_image_open(name, &own, &image, e) == -1)
		return -1;
	if (config != NULL)
		*config = image.config;
	image.tree[strlen(image.tree) - strlen("/root")] = '\0';

	/* Its users hold the lock on the directory itself. */
	SBX_AUTOCLOSE int turn = openat(image.dir, "root", SBX_O_DIR);
	if (faccessat(image.dir, DISK, F_OK, 0) == -1 &&
	    (sbx_lock(turn, LOCK_EX, e) == -1 ||
		(faccessat(image.dir, DISK, F_OK, 0) == -1 && make_disk(image.dir, image.tree, e) == -1)))
		return -1;
	return sbx_share_at(image.dir, DISK, to_dir, to) == 0 ?
	    0 :
	    sbx_fail(e, errno, "link to the image's disk");
}
