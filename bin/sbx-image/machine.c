#include "sbx-image/machine.h"

#include "base/io.h"
#include "base/units.h"
#include "client/connect.h"
#include "client/decoder.h"
#include "client/fs.h"
#include "image/disks.h"
#include "sbx-image/unedit.h"
#include "state/home.h"
#include "wire/frame.h"
#include "wire/message.h"

static int
copy_frames(int conn, int file, int64_t room, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf data = { 0 };
	struct sbx_frame f;

	while (sbx_frame_next(conn, &f, e) == 0) {
		if (f.type != SBX_FRAME_DATA) {
			SBX_AUTOPUT json_object *end = sbx_frame_object(conn, &f, SBX_FRAME_END, e);

			return end != NULL ? 0 : -1;
		}
		if ((room -= (int64_t)f.len) < 0)
			return sbx_refuse(e, SBX_LIMIT, "the machine sends more than its disks can hold");
		data.len = 0;
		if (sbx_frame_read(conn, &f, &data, e) == -1)
			return -1;
		if (sbx_write_all(file, data.data, data.len) == -1)
			return sbx_fail(e, errno, "write in %s", sbx_home_path());
	}
	return -1;
}

int
sbx_machine_fetch(json_object *sandbox, json_object *request, int file, int64_t room, struct sbx_error *e)
{
	struct sbx_patience pace;

	sbx_distrust_agents();

	SBX_AUTOCLOSE int conn = sbx_ask_agent(sandbox, request, NULL, e);
	if (conn == -1 || sbx_fs_pace_begin(&pace, SBX_PACE_READ, conn, sandbox, e) == -1)
		return -1;
	return sbx_fs_pace_end(&pace, copy_frames(conn, file, room, e), e);
}

/* A device in the archive removes what has its name, and so serves as a whiteout. */
static int
unpack(struct sbx_rootfs *r, void *file, struct sbx_error *e)
{
	struct sbx_stored_tar tar = { .fd = *(int *)file };
	struct sbx_layer layer = { .read = sbx_stored_tar_read, .arg = &tar, .packed = true };

	return sbx_layer_apply(r, &layer, e) == 0 ? sbx_unedit(r, NULL, e) : -1;
}

int
sbx_machine_take_files(struct sbx_maker *m, json_object *sandbox, int dir, struct sbx_error *e)
{
	SBX_AUTOCLOSE int file = openat(dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	char top[SBX_VERSION_PATH_SIZE];
	struct stat image, disk;

	if (file == -1)
		return sbx_fail(e, errno, "make a file in %s", sbx_home_path());
	if (fstatat(dir, "image", &image, 0) == -1 || fstatat(dir, "disk", &disk, 0) == -1)
		return errno == ENOENT ? sbx_refuse(e, SBX_DENIED, SBX_IS_PAUSED) :
					 sbx_fail(e, errno, "look at the machine's disks");
	if (sbx_disks_find(&image, top, e) == -1 || sbx_maker_take_layers(m, top, e) == -1)
		return -1;

	/* Headers take more room than inodes do. */
	int64_t room = SBX_MIN(m->tally.max_bytes, 2 * (image.st_size + disk.st_size) + 64 * SBX_MIB);
	SBX_AUTOPUT json_object *request = sbx_request_new("changes");
	sbx_json_set_bool(request, "all", m->stack.count == 0);
	/* The archive is stored first, as the machine's disk is frozen until all of it has come. */
	if (sbx_machine_fetch(sandbox, request, file, room, e) == -1)
		return -1;
	/* In a build, each step's machine leaves a disk. */
	sbx_disks_tidy();
	return sbx_maker_add(m, unpack, &file, e);
}
