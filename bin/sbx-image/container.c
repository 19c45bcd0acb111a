/* A Docker sandbox as a snapshot: the archive that the engine exports, with holes where it has zeros. */
#include <poll.h>
#include <string.h>

#include "archive/reader.h"
#include "base/io.h"
#include "base/sparse.h"
#include "base/units.h"
#include "sbx-image/chores.h"
#include "sbx-image/layout.h"

/* The engine sends a hole as zeros, and stores it so at a restore. */
#define MAX_BYTES (32 * SBX_GIB)

enum { END_MARK = 1024, SILENCE_MS = 120000, MAX_HOSTS = 16 << 20 };

struct copy {
	int from, to;
	off_t size;
	char chunk[16 * SBX_BLOCK];
};

static ssize_t
pass_on(void *arg, const void **data, struct sbx_error *e)
{
	struct copy *c = arg;
	ssize_t n = sbx_wait_fd(c->from, POLLIN, sbx_now() + SILENCE_MS) == 0 ?
	    sbx_read_some(c->from, c->chunk, sizeof(c->chunk)) :
	    -1;

	if (n == -1)
		return sbx_fail(e, errno, "read the container's files");
	if (n > 0 && !sbx_is_zero(c->chunk, (size_t)n) &&
	    sbx_write_at(c->to, c->size, c->chunk, (size_t)n) == -1)
		return sbx_fail(e, errno, "write the snapshot");
	c->size += n;
	*data = c->chunk;
	return n;
}

/* The archive is read on its way, since nothing else tells a whole one from one that the engine broke off. */
int
sbx_container_save(int from, int to, struct sbx_error *e)
{
	struct copy c = { .from = from, .to = to };
	SBX_AUTOTAR struct sbx_tar_reader r = { .read = pass_on, .arg = &c, .headers_only = true };
	int more;

	if (sbx_tar_confine(&r, e) == -1)
		return -1;
	while ((more = sbx_tar_next(&r, e)) == 1) {
		if (sbx_tar_check_name(r.entry.name, e) == -1)
			return -1;
		if (r.entry.size > MAX_BYTES - c.size)
			return sbx_refuse(e, SBX_LIMIT,
			    "a Docker snapshot holds at most 32G, with holes counted: /%s is past that",
			    r.entry.name);
	}
	if (more == -1 && e->errnum != 0)
		return -1;
	if (more == -1 || c.size - r.entry.header_at < END_MARK)
		return sbx_refuse(e, SBX_DISCONNECTED, "the Docker engine broke off the container's files");
	return ftruncate(to, c.size) == 0 ? 0 : sbx_fail(e, errno, "write the snapshot");
}

/* The names are in order. An archive that cannot be read has no such file. */
int
sbx_container_hosts(int saved, int to, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf hosts = { 0 };
	struct sbx_file_reader f;
	const struct sbx_entry *entry = &f.reader.entry;
	int result = sbx_file_reader_open(&f, saved, INT64_MAX, e);

	while (result == 0 && hosts.len == 0 && sbx_tar_next(&f.reader, e) == 1 && entry->name[0] <= 'e')
		if (strcmp(entry->name, "etc/hosts") == 0 && entry->size <= MAX_HOSTS && !entry->sparse)
			result = sbx_blob_read(&(struct sbx_blob){ .fd = saved,
						   .offset = entry->data_at,
						   .size = entry->size },
			    &hosts, e);
	sbx_tar_close(&f.reader);
	if (result == 0 && sbx_write_all(to, hosts.data, hosts.len) == -1)
		return sbx_fail(e, errno, "copy /etc/hosts");
	return result;
}
