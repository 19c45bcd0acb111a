#include "sbx-boot/provider/docker_root.h"

#include <archive.h>
#include <archive_entry.h>
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/program.h"
#include "image/tar.h"
#include "sbx-boot/boot.h"
#include "sbx-boot/provider/engine.h"
#include "sbx-boot/provider/engine_store.h"
#include "state/home.h"

enum { MAX_AGENT = 64 << 20, MAX_HOSTS = 16 << 20 };

json_object *
sbx_docker_inspect_image(const char *address, const char *reference, struct sbx_error *e)
{
	char path[32 + SBX_REFERENCE_SIZE];

	snprintf(path, sizeof(path), "/images/%s/json", reference);
	return sbx_engine_ask(&(struct sbx_engine_request){ address, "GET", path, .body = NULL }, e);
}

/* Returns 1 if the engine has the copy, and 0 with turn locked if it is ours to make. */
static int
await_copy(const struct sbx_docker_root *r, int turn, struct sbx_error *e)
{
	for (int locked = 0; locked < 2; locked++) {
		SBX_AUTOPUT json_object *found = sbx_docker_inspect_image(r->address, r->image, e);

		if (found != NULL)
			return 1;
		if (e->code != SBX_NOT_FOUND || (!locked && sbx_lock(turn, LOCK_EX, e) == -1))
			return -1;
	}
	return 0;
}

static int
send_copy(const struct sbx_docker_root *r, int archive, struct sbx_error *e)
{
	char path[128 + SBX_REFERENCE_SIZE];

	snprintf(path, sizeof(path),
	    "/images/create?fromSrc=-&repo=%s&changes=LABEL+" SBX_ENGINE_HOME_LABEL "%%3D%s", r->image,
	    sbx_engine_key());

	SBX_AUTOPUT json_object *done =
	    sbx_engine_ask(&(struct sbx_engine_request){ r->address, "POST", path, NULL, archive, true }, e);
	return done != NULL ? 0 : -1;
}

static int
open_packed(const struct sbx_snapshot *s, struct sbx_error *e)
{
	int archive = openat(s->dir, SBX_SNAPSHOT_DATA "/" SBX_SNAPSHOT_PACKED, SBX_O_FILE);

	return archive != -1 ? archive : sbx_refuse(e, SBX_CORRUPT, "the snapshot has no root file system");
}

static int
copy_snapshot(struct sbx_docker_root *r, const struct sbx_snapshot *s, struct sbx_error *e)
{
	SBX_AUTOCLOSE int archive = open_packed(s, e);

	if (archive == -1 || sbx_snapshot_check_need(s->meta, "processor", sbx_snapshot_processor(), e) == -1)
		return -1;
	sbx_engine_snapshot_tag(s->id, r->image);
	r->throwaway = s->name[0] == '\0';

	int found = await_copy(r, archive, e);
	return found == 0 ? send_copy(r, archive, e) : found == 1 ? 0 : -1;
}

static int
copy_image(struct sbx_docker_root *r, struct sbx_machine *m, const char *name, struct sbx_error *e)
{
	struct sbx_idmap own = { false, geteuid(), getegid() };
	struct sbx_image_source source;

	if (sbx_image_source_open(&source, name, &own, e) == -1)
		return -1;
	m->config = source.image.config;
	sbx_engine_image_tag(name, source.image.version, r->image);

	SBX_AUTOCLOSE int turn = sbx_home_open("engines", e);
	int found = turn == -1 ? -1 : await_copy(r, turn, e);
	if (found != 0)
		return found == 1 ? 0 : -1;

	SBX_AUTOCLOSE int archive = openat(m->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (archive == -1)
		return sbx_fail(e, errno, "make a file in %s", sbx_home_path());
	return sbx_image_write_tar(&source, archive, e) == 0 ? send_copy(r, archive, e) : -1;
}

/* By its id, so that the configuration is that of the image that starts. */
static int
take_engines(struct sbx_docker_root *r, struct sbx_machine *m, const char *reference, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *found = sbx_docker_inspect_image(r->address, reference, e);
	json_object *config = sbx_json_get(found, "Config"), *volumes = sbx_json_get(config, "Volumes");
	const char *id = sbx_json_str(found, "Id");

	if (found == NULL || (m->config = sbx_image_config_of(config, e)) == NULL)
		return -1;
	r->has_volumes = sbx_json_first(volumes) != NULL;
	strlcpy(r->image, id != NULL ? id : reference, sizeof(r->image));
	return 0;
}

int
sbx_docker_root_find(struct sbx_docker_root *r, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e)
{
	if (boot->snapshot.dir != -1)
		return copy_snapshot(r, &boot->snapshot, e);
	return sbx_boot_find_image(boot, e) == 0 ? copy_image(r, m, boot->image, e) :
						   take_engines(r, m, boot->image, e);
}

/* The engine covers an image's /etc/hosts with an empty one. */
static void
read_saved_hosts(const struct sbx_snapshot *s, struct sbx_buf *hosts)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int fd = open_packed(s, &ignored);
	struct archive *archive = sbx_must(archive_read_new());
	struct archive_entry *entry;
	bool good = fd != -1 && archive_read_support_format_tar(archive) == ARCHIVE_OK &&
	    archive_read_open_fd(archive, fd, 4096) == ARCHIVE_OK;

	for (int status; good &&
	     ((status = archive_read_next_header(archive, &entry)) == ARCHIVE_OK ||
		 status == ARCHIVE_WARN);) {
		const char *name = archive_entry_pathname(entry);
		la_int64_t size = archive_entry_size(entry);

		/* The names are in order. */
		if (name != NULL && name[0] > 'e')
			break;
		if (name != NULL && strcmp(name, "etc/hosts") == 0 && size > 0 && size <= MAX_HOSTS &&
		    archive_read_data(archive, sbx_buf_room(hosts, (size_t)size), (size_t)size) == size)
			sbx_buf_resize(hosts, (size_t)size);
	}
	archive_read_free(archive);
}

static bool
add_file(struct archive *archive, const char *name, mode_t mode, const struct sbx_buf *content)
{
	struct archive_entry *entry = sbx_must(archive_entry_new());

	archive_entry_set_pathname(entry, name);
	archive_entry_set_mode(entry, AE_IFREG | mode);
	archive_entry_set_size(entry, (la_int64_t)content->len);

	bool good = archive_write_header(archive, entry) == ARCHIVE_OK &&
	    archive_write_data(archive, content->data, content->len) == (la_ssize_t)content->len;
	archive_entry_free(entry);
	return good;
}

/* Sent and not mounted, as the engine may be on another host. The agent removes its file as it starts. */
int
sbx_docker_root_furnish(const struct sbx_docker_root *r, const struct sbx_machine *m,
    const struct sbx_boot *boot, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf agent = { 0 }, hosts = { 0 };
	SBX_AUTOCLOSE int file = memfd_create("agent", MFD_CLOEXEC);
	char path[PATH_MAX];

	if (sbx_find_sibling("sbx-agent", path, e) == -1 ||
	    sbx_read_file(AT_FDCWD, path, MAX_AGENT, &agent, e) == -1)
		return -1;
	if (boot->snapshot.dir != -1)
		read_saved_hosts(&boot->snapshot, &hosts);

	struct archive *archive = sbx_must(archive_write_new());
	bool good = archive_write_set_format_ustar(archive) == ARCHIVE_OK &&
	    archive_write_open_fd(archive, file) == ARCHIVE_OK &&
	    add_file(archive, SBX_DOCKER_AGENT, 0755, &agent) &&
	    (hosts.len == 0 || add_file(archive, "etc/hosts", 0644, &hosts));
	if (archive_write_free(archive) != ARCHIVE_OK || !good)
		return sbx_refuse(e, SBX_INTERNAL, "cannot pack the agent");
	snprintf(path, sizeof(path), "/containers/sbx-%s/archive?path=/", m->id);

	SBX_AUTOPUT json_object *done =
	    sbx_engine_ask(&(struct sbx_engine_request){ r->address, "PUT", path, NULL, file, false }, e);
	return done != NULL ? 0 : -1;
}
