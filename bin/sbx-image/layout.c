#include "sbx-image/layout.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"

/* Past these it is unpacked like any other archive. */
enum { MAX_MEMBERS = 2048, MAX_NAME = 256, MAX_INDEX_BYTES = 16 << 20, MAX_HOPS = 8 };

/* Adds path's parts to out, which is "" or "/a/b". */
static void
add_parts(struct sbx_buf *out, const char *path)
{
	sbx_buf_puts(out, "");
	for (size_t len; *(path += strspn(path, "/")) != '\0'; path += len) {
		len = strcspn(path, "/");
		if (len == 2 && strncmp(path, "..", 2) == 0)
			sbx_buf_resize(out, out->len > 0 ? (size_t)(strrchr(out->data, '/') - out->data) : 0);
		else if (len > 1 || path[0] != '.')
			sbx_buf_printf(out, "/%.*s", (int)len, path);
	}
}

static ssize_t
scan_read(void *arg, const void **data, struct sbx_error *e)
{
	struct sbx_file_reader *s = arg;
	ssize_t n = s->budget > 0 ? pread(s->fd, s->block, sizeof(s->block), s->reader.position) : -1;

	*data = s->block;
	s->budget -= n;
	return n;
}

int
sbx_file_reader_open(struct sbx_file_reader *f, int fd, int64_t budget, struct sbx_error *e)
{
	*f = (struct sbx_file_reader){ .fd = fd,
		.reader = { .read = scan_read, .arg = f, .headers_only = true, .seeks = true },
		.budget = budget };
	return sbx_tar_confine(&f->reader, e);
}

static bool
add_member(json_object *members, const struct sbx_entry *entry, int64_t file_size)
{
	const char *name = entry->name, *hard = entry->hardlink;
	const char *link = hard != NULL ? hard : entry->symlink;
	SBX_AUTOBUF struct sbx_buf key = { 0 }, target = { 0 };

	if (strlen(name) > MAX_NAME || (link != NULL && strlen(link) > MAX_NAME) || entry->sparse ||
	    entry->size > file_size - entry->data_at)
		return false;
	add_parts(&key, name);

	json_object *member = sbx_json_object();
	if (link != NULL) {
		if (hard == NULL && link[0] != '/') {
			add_parts(&target, name);
			add_parts(&target, "..");
		}
		add_parts(&target, link);
		sbx_json_set_str(member, "link", target.data);
	} else if (S_ISREG(entry->attrs.mode)) {
		sbx_json_set_int(member, "offset", entry->data_at);
		sbx_json_set_int(member, "size", entry->size);
	}
	sbx_json_set(members, key.data, member);
	return true;
}

bool
sbx_layout_index(struct sbx_layout *l)
{
	struct sbx_file_reader s;
	struct sbx_error ignored;
	struct stat st;
	int more = -1;

	if (fstat(l->fd, &st) == -1 || !S_ISREG(st.st_mode) || lseek(l->fd, 0, SEEK_CUR) != 0)
		return false;
	l->members = sbx_json_object();
	if (sbx_file_reader_open(&s, l->fd, MAX_INDEX_BYTES, &ignored) == 0)
		for (int n = 0; n < MAX_MEMBERS && (more = sbx_tar_next(&s.reader, &ignored)) == 1; n++)
			if (!add_member(l->members, &s.reader.entry, st.st_size))
				break;
	sbx_tar_close(&s.reader);
	return more == 0;
}

static json_object *
find_member(const struct sbx_layout *l, const char *path)
{
	SBX_AUTOBUF struct sbx_buf key = { 0 };

	add_parts(&key, path);
	return sbx_json_get(l->members, key.data);
}

bool
sbx_layout_has(const struct sbx_layout *l, const char *path)
{
	struct stat st;

	return l->members != NULL ? find_member(l, path) != NULL :
				    fstatat(l->fd, path, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

bool
sbx_layout_is_image(const struct sbx_layout *l)
{
	if (sbx_layout_has(l, "oci-layout"))
		return true;
	if (sbx_layout_has(l, "etc") || sbx_layout_has(l, "bin") || sbx_layout_has(l, "usr"))
		return false;
	return sbx_layout_has(l, "manifest.json") || sbx_layout_has(l, "index.json") ||
	    sbx_layout_has(l, "repositories") || sbx_layout_has(l, "blobs");
}

int
sbx_layout_open(const struct sbx_layout *l, const char *path, struct sbx_blob *blob, struct sbx_error *e)
{
	struct open_how how = { .flags = SBX_O_FILE & ~O_NOFOLLOW, .resolve = RESOLVE_IN_ROOT };
	SBX_AUTOCLOSE int fd = -1;
	struct stat st;

	if (l->members != NULL) {
		json_object *member = find_member(l, path);

		for (int hops = 0; hops < MAX_HOPS && sbx_json_str(member, "link") != NULL; hops++)
			member = find_member(l, sbx_json_str(member, "link"));
		blob->offset = sbx_json_int(member, "offset", 0);
		blob->size = sbx_json_int(member, "size", -1);
		fd = fcntl(l->fd, F_DUPFD_CLOEXEC, 0);
	} else {
		/* Any rename on the host can make it give up on a "..". */
		while ((fd = (int)syscall(SYS_openat2, l->fd, path, &how, sizeof(how))) == -1 &&
		    errno == EAGAIN)
			continue;
		blob->offset = 0;
		blob->size = fd != -1 && fstat(fd, &st) == 0 && S_ISREG(st.st_mode) ? st.st_size : -1;
	}
	if (fd == -1 && errno != ENOENT)
		return sbx_fail(e, errno, "open %.200s", path);
	if (blob->size < 0)
		return sbx_refuse(e, SBX_CORRUPT, "the image lacks the file %.200s", path);
	blob->fd = sbx_take_fd(&fd);
	return 0;
}
