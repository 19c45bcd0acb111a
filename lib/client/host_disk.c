#include "client/host_disk.h"

#include <string.h>

#include "base/io.h"
#include "base/room.h"
#include "base/units.h"
#include "client/connect.h"
#include "record/record.h"
#include "state/home.h"
#include "state/sandbox.h"
#include "wire/message.h"

/* Returns the sandbox's record if its files are in SBX_HOME, and stores how much is free there. */
static json_object *
look(const char *id, int64_t *room, bool *busy)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int dir = id != NULL && sbx_is_id(id) ? sbx_sandbox_open(id, &ignored) : -1;
	SBX_AUTOPUT json_object *record = dir != -1 ? sbx_sandbox_load(dir, id, &ignored) : NULL;

	if (!sbx_json_is(record, "provider", "ns") && !sbx_json_is(record, "provider", "gvisor"))
		return NULL;
	*room = sbx_free_space(dir);
	*busy = faccessat(dir, SBX_BUSY_FILE, F_OK, 0) == 0;
	return json_object_get(record);
}

static int64_t
disk_limit(json_object *record)
{
	return sbx_json_int(sbx_json_get(record, "limits"), "disk", INT64_MAX);
}

bool
sbx_host_disk_is_full(const char *id)
{
	int64_t room;
	bool busy;
	SBX_AUTOPUT json_object *stored = look(id, &room, &busy);

	if (stored == NULL || room >= disk_limit(stored))
		return false;
	if (room < SBX_MIB)
		return true;
	if (busy || geteuid() != 0 || disk_limit(stored) == INT64_MAX)
		return false;

	/* Only the keeper knows how much a loop device has yet to store. */
	SBX_AUTOPUT json_object *record = sbx_record_new(id), *request = sbx_request_new("disk");
	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, false, &(struct sbx_error){ 0 });
	return sbx_json_bool(reply, "host_full");
}

void
sbx_host_disk_explain(const char *id, struct sbx_error *e)
{
	int64_t room;
	bool busy;
	SBX_AUTOPUT json_object *stored = strstr(e->msg, strerror(ENOSPC)) != NULL ? look(id, &room, &busy) :
										     NULL;

	if (stored != NULL && room < disk_limit(stored))
		sbx_error_set(e, e->code, "%s; " SBX_HOST_DISK " has %lldM free", e->msg,
		    (long long)(room / SBX_MIB));
}
