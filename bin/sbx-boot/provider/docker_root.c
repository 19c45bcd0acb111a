#include "sbx-boot/provider/docker_root.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/interrupt.h"
#include "base/io.h"
#include "base/program.h"
#include "base/sparse.h"
#include "image/chore.h"
#include "image/source.h"
#include "image/tree.h"
#include "sbx-boot/boot.h"
#include "sbx-boot/provider/engine.h"
#include "sbx-boot/provider/engine_store.h"
#include "state/home.h"

enum { MAX_AGENT = 64 << 20, MAX_HOSTS = 16 << 20, TAR_BLOCK = 512 };

/* Pads a file in a tar archive, and ends one. */
static const char zeros[2 * TAR_BLOCK];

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
	if (sbx_json_str(s->meta, SBX_SNAPSHOT_BASE) != NULL)
		strlcpy(r->base, sbx_json_str(s->meta, SBX_SNAPSHOT_BASE), sizeof(r->base));
	r->throwaway = s->name[0] == '\0';

	int found = await_copy(r, archive, e);
	if (found != 0)
		return found == 1 ? 0 : -1;
	return send_copy(r, archive, e);
}

static int
copy_image(struct sbx_docker_root *r, struct sbx_machine *m, const char *name, struct sbx_error *e)
{
	struct sbx_idmap own = { .uid = geteuid(), .gid = getegid() };
	SBX_AUTOSOURCE struct sbx_image_source source = SBX_NO_SOURCE;

	if (sbx_image_source_open(&source, name, &own, e) == -1)
		return -1;
	m->config = source.image.config;
	memcpy(r->base, source.image.stack.versions[source.image.stack.count - 1], sizeof(r->base));
	sbx_engine_image_tag(name, source.image.version, r->image);

	SBX_AUTOCLOSE int turn = sbx_home_open("engines", e);
	int found = turn == -1 ? -1 : await_copy(r, turn, e);
	if (found != 0)
		return found == 1 ? 0 : -1;

	SBX_AUTOCLOSE int archive = openat(m->dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (archive == -1)
		return sbx_fail(e, errno, "make a file in %s", sbx_home_path());

	SBX_AUTOCLOSE int dir = sbx_image_source_flat(&source, e);
	char variant[SBX_NAME_SIZE];
	sbx_variant_name(&source.image.stack.ids, variant);
	if (dir == -1 ||
	    sbx_chore(SBX_CHORE_TAR, source.builtin ? NULL : variant, NULL, dir, archive, e) == -1)
		return -1;
	return send_copy(r, archive, e);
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
static int
read_saved_hosts(const struct sbx_snapshot *s, struct sbx_buf *hosts, struct sbx_error *e)
{
	SBX_AUTOCLOSE int saved = open_packed(s, e);
	SBX_AUTOCLOSE int file = saved != -1 ? sbx_memory_file("", e) : -1;

	if (file == -1 || sbx_chore(SBX_CHORE_HOSTS, NULL, NULL, saved, file, e) == -1)
		return -1;
	return sbx_memory_file_read(file, MAX_HOSTS, hosts, e);
}

/* A ustar header of root's, which is too little to run a program for at every start. */
static bool
add_file(int archive, const char *name, mode_t mode, const struct sbx_buf *content)
{
	enum { MODE = 100, SIZE = 124, CHECKSUM = 148, MAGIC = 257 };
	char header[TAR_BLOCK] = "";
	unsigned sum = 0;

	snprintf(header, MODE, "%s", name);
	snprintf(header + MODE, 8, "%07o", mode);
	snprintf(header + SIZE, 12, "%011o", (unsigned)content->len);
	memset(header + CHECKSUM, ' ', 8);
	memcpy(header + MAGIC, "ustar\00000", 8);
	for (size_t i = 0; i < sizeof(header); i++)
		sum += (unsigned char)header[i];
	snprintf(header + CHECKSUM, 8, "%06o", sum);
	return sbx_write_all(archive, header, sizeof(header)) == 0 &&
	    sbx_write_all(archive, content->data, content->len) == 0 &&
	    sbx_write_all(archive, zeros, -content->len % TAR_BLOCK) == 0;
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
	if (boot->snapshot.dir != -1 && read_saved_hosts(&boot->snapshot, &hosts, e) == -1)
		return -1;
	if (!add_file(file, SBX_DOCKER_AGENT, 0755, &agent) ||
	    (hosts.len > 0 && !add_file(file, "etc/hosts", 0644, &hosts)) ||
	    sbx_write_all(file, zeros, sizeof(zeros)) == -1)
		return sbx_fail(e, errno, "pack the agent");
	snprintf(path, sizeof(path), "/containers/sbx-%s/archive?path=/", m->id);

	SBX_AUTOPUT json_object *done =
	    sbx_engine_ask(&(struct sbx_engine_request){ r->address, "PUT", path, NULL, file, false }, e);
	return done != NULL ? 0 : -1;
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
	sbx_json_set_str(meta, SBX_SNAPSHOT_BASE, r->base[0] != '\0' ? r->base : NULL);
	sbx_snapshot_note_need(meta, "processor", sbx_snapshot_processor());
	if (sbx_engine_open(&call, &(struct sbx_engine_request){ r->address, "GET", path, .slow = true },
		e) == -1)
		return -1;
	sbx_interrupt_aim(0, call.fd);

	int result = sbx_chore(SBX_CHORE_SAVE, NULL, NULL, call.fd, file, e);
	sbx_interrupt_aim(0, -1);
	/* An archive that is cut off between two files looks whole. */
	return sbx_interrupt_check() == -1 ? sbx_refuse(e, SBX_CANCELLED, "the save was interrupted") :
					     result;
}
