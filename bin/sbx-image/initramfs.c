/* What a virtual machine's kernel starts from: the agent, and the modules that it loads. */
#include <archive.h>
#include <archive_entry.h>

#include "base/io.h"
#include "base/text.h"
#include "sbx-image/chores.h"

/* With a NULL path the member is a directory. */
static int
add_member(struct archive *cpio, const char *name, int dir, const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };

	if (path != NULL && sbx_read_file(dir, path, 256 << 20, &bytes, e) == -1)
		return -1;

	struct archive_entry *entry = sbx_must(archive_entry_new());
	archive_entry_set_pathname(entry, name);
	archive_entry_set_mode(entry, (path != NULL ? AE_IFREG : AE_IFDIR) | 0755);
	archive_entry_set_size(entry, (la_int64_t)bytes.len);
	archive_entry_set_nlink(entry, 1);

	bool good = archive_write_header(cpio, entry) == ARCHIVE_OK &&
	    (bytes.len == 0 || archive_write_data(cpio, bytes.data, bytes.len) == (la_ssize_t)bytes.len);
	archive_entry_free(entry);
	return good ? 0 : sbx_fail(e, archive_errno(cpio), "write the initramfs");
}

static int
write_members(struct archive *cpio, int dir, const char *agent, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list modules = { 0 };
	char path[PATH_MAX];

	if (add_member(cpio, "init", AT_FDCWD, agent, e) == -1 ||
	    add_member(cpio, "modules", -1, NULL, e) == -1 || sbx_list_dir(dir, "modules", &modules, e) == -1)
		return -1;
	for (size_t i = 0; i < modules.len; i++)
		if (sbx_format(path, sizeof(path), e, "modules/%s", modules.items[i]) == -1 ||
		    add_member(cpio, path, dir, path, e) == -1)
			return -1;
	return archive_write_close(cpio) == ARCHIVE_OK ?
	    0 :
	    sbx_fail(e, archive_errno(cpio), "write the initramfs");
}

int
sbx_initramfs_write(int kernel_dir, const char *agent, int fd, struct sbx_error *e)
{
	struct archive *cpio = sbx_must(archive_write_new());

	archive_write_set_format_cpio_newc(cpio);
	archive_write_open_fd(cpio, fd);

	int result = write_members(cpio, kernel_dir, agent, e);
	archive_write_free(cpio);
	return result;
}
