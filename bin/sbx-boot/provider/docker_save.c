/* A Docker sandbox as a snapshot: the archive that the engine exports, with holes where it has zeros. */
#include <archive.h>
#include <archive_entry.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/sparse.h"
#include "base/units.h"
#include "image/tar.h"
#include "sbx-boot/provider/docker_root.h"
#include "sbx-boot/provider/engine.h"

/* The engine sends a hole as zeros, and stores it so at a restore. */
#define MAX_BYTES (32 * SBX_GIB)

enum { END_MARK = 1024, SILENCE_MS = 120000 };

struct copy {
	int from, to;
	off_t size;
	struct sbx_error *e;
	bool failed;
	char chunk[16 * SBX_BLOCK];
};

static la_ssize_t
pass_on(struct archive *archive, void *arg, const void **data)
{
	struct copy *c = arg;
	ssize_t n = sbx_wait_fd(c->from, POLLIN, sbx_now() + SILENCE_MS) == 0 ?
	    sbx_read_some(c->from, c->chunk, sizeof(c->chunk)) :
	    -1;

	if (n == -1)
		c->failed = sbx_fail(c->e, errno, "read the container's files");
	else if (n > 0 && !sbx_is_zero(c->chunk, (size_t)n) &&
	    sbx_write_at(c->to, c->size, c->chunk, (size_t)n) == -1)
		c->failed = sbx_fail(c->e, errno, "write the snapshot");
	c->size += n;
	*data = c->chunk;
	return c->failed ? -1 : n;
}

/* The archive is read on its way, since nothing else tells a whole one from one that the engine broke off. */
static int
copy_archive(struct copy *c, struct archive *archive)
{
	struct archive_entry *entry;
	int status = ARCHIVE_FATAL;

	if (archive_read_support_format_tar(archive) == ARCHIVE_OK &&
	    archive_read_open(archive, c, NULL, pass_on, NULL) == ARCHIVE_OK)
		while ((status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK ||
		    status == ARCHIVE_WARN) {
			if (sbx_tar_check_name(archive_entry_pathname(entry), c->e) == -1)
				return -1;
			if (archive_entry_size(entry) > MAX_BYTES - c->size)
				return sbx_refuse(c->e, SBX_LIMIT,
				    "a Docker snapshot holds at most 32G, with holes counted: /%s is past that",
				    archive_entry_pathname(entry));
		}
	if (c->failed)
		return -1;
	if (status != ARCHIVE_EOF || c->size - archive_read_header_position(archive) < END_MARK)
		return sbx_refuse(c->e, SBX_DISCONNECTED,
		    "the Docker engine broke off the container's files");
	return ftruncate(c->to, c->size) == 0 ? 0 : sbx_fail(c->e, errno, "write the snapshot");
}

int
sbx_docker_root_save(const struct sbx_docker_root *r, const struct sbx_machine *m, int data,
    json_object *meta, struct sbx_error *e)
{
	SBX_AUTOCALL struct sbx_engine_call call = SBX_NO_CALL;
	SBX_AUTOCLOSE int file = sbx_new_file(data, SBX_SNAPSHOT_PACKED, 0644);
	char path[32 + SBX_NAME_SIZE];

	if (file == -1)
		return sbx_fail(e, errno, "write the snapshot");
	if (r->has_volumes)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the engine's image declares a VOLUME, whose files a snapshot would lose: import it with sbx-image");
	snprintf(path, sizeof(path), "/containers/sbx-%s/export", m->id);
	sbx_json_set_str(meta, "kind", SBX_KIND_FILES);
	sbx_json_set_bool(meta, "packed", true);
	sbx_snapshot_note_need(meta, "processor", sbx_snapshot_processor());
	if (sbx_engine_open(&call, &(struct sbx_engine_request){ r->address, "GET", path, .slow = true },
		e) == -1)
		return -1;

	SBX_AUTOFREE struct copy *c = sbx_must(calloc(1, sizeof(*c)));
	struct archive *archive = sbx_must(archive_read_new());
	c->from = call.fd;
	c->to = file;
	c->e = e;

	int result = copy_archive(c, archive);
	archive_read_free(archive);
	return result;
}
