/* A request takes the room for all that it will store before it changes anything. */
#include "base/room.h"

#include <string.h>
#include <sys/stat.h>

#include "egress/proxy.h"
#include "sbx-boot/keeper/internal.h"

/* For what is stored beside the record or the policy, and for the state of the proxy. */
enum { EXTRA = 1536 };

void
sbx_keeper_room_close(struct sbx_keeper_room *room)
{
	sbx_closep(&room->record);
	sbx_closep(&room->policy);
}

/* A request adds to a file no more than its own length. */
int
sbx_keeper_take_room(const struct sbx_keeper *k, json_object *request, struct sbx_keeper_room *room,
    struct sbx_error *e)
{
	size_t growth = strlen(sbx_json_text(request, NULL)) + EXTRA;
	int dir = k->machine.dir;
	struct stat policy = { 0 };

	if (sbx_room_take(dir, SBX_RECORD_FILE, strlen(sbx_json_text(k->machine.record, NULL)) + growth,
		&room->record, e) == -1)
		return -1;
	if (sbx_json_get(request, "policy") == NULL &&
	    (fstatat(dir, SBX_POLICY_FILE, &policy, 0) == -1 || sbx_json_get(request, "deny") == NULL))
		return 0;
	if (sbx_room_take(dir, SBX_POLICY_FILE, (size_t)policy.st_size + growth, &room->policy, e) == -1)
		return -1;

	int log[SBX_LOG_FILES];
	if (sbx_keeper_open_log(k, log, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_LOG_FILES; i++)
		close(log[i]);
	return 0;
}
