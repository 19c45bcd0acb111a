#include "sbx-batch/travel.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "client/call.h"
#include "state/home.h"

static int
open_archive(int dir, const char *version, int flags)
{
	char file[SBX_NAME_SIZE + sizeof(".tar")];

	snprintf(file, sizeof(file), "%s.tar", version);
	return openat(dir, file, flags | O_CLOEXEC, 0600);
}

int
sbx_travel_send(int dir, const char *name, char version[SBX_NAME_SIZE], struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	if (sbx_snapshot_open(&s, name, e) == -1)
		return -1;

	SBX_AUTOCLOSE int archive = open_archive(dir, s.id, O_WRONLY | O_CREAT | O_TRUNC);
	if (archive != -1 &&
	    sbx_call_tool((char *[]){ "fc-snap", "export", s.name, NULL }, -1, archive, &o, e) == -1)
		return -1;
	if (archive == -1 || close(sbx_take_fd(&archive)) == -1)
		return sbx_fail(e, errno, "write the archive of snapshot %s", name);
	if (sbx_snapshot_resolve(name, version, e) == -1)
		return -1;
	if (strcmp(version, s.id) != 0)
		return sbx_refuse(e, SBX_EXISTS, "snapshot %s was replaced during its export", name);
	return 0;
}

/* Those that another batch is using refuse to go. */
static void
remove_copies(const char *prefix)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error e;

	sbx_snapshot_names(&names, &e);
	for (size_t i = 0; i < names.len; i++) {
		const char *version = sbx_after(names.items[i], prefix);

		if (version != NULL && sbx_is_id(version))
			sbx_snapshot_remove(names.items[i], &e);
	}
}

static int
import(int dir, const char *version, char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int archive = open_archive(dir, version, O_RDONLY);
	SBX_AUTOPUT json_object *record = NULL;

	if (archive == -1)
		return sbx_fail(e, errno, "open the archive of snapshot %s", name);
	return sbx_call_for_record((char *[]){ "fc-snap", "import", "--max-size=0", name, NULL }, archive,
	    &record, e);
}

static bool
opens(struct sbx_snapshot *s, const char *name, const char *version)
{
	struct sbx_error e;

	if (sbx_snapshot_open(s, name, &e) == 0 && (version == NULL || strcmp(s->id, version) == 0))
		return true;
	sbx_snapshot_close(s);
	return false;
}

int
sbx_travel_receive(int dir, const char *name, const char *version, struct sbx_snapshot *s,
    struct sbx_error *e)
{
	char copy[SBX_NAME_SIZE], prefix[43];

	snprintf(prefix, sizeof(prefix), "%.35s.batch-", name);
	snprintf(copy, sizeof(copy), "%s%.20s", prefix, version);
	if (opens(s, copy, NULL) || opens(s, name, version))
		return 0;

	/* The first task to get here imports, and the others wait for it. */
	SBX_AUTOCLOSE int turn = sbx_home_lock("batch", e);
	if (turn == -1)
		return -1;
	if (opens(s, copy, NULL))
		return 0;
	remove_copies(prefix);
	return import(dir, version, copy, e) == 0 ? sbx_snapshot_open(s, copy, e) : -1;
}
