#include "state/sandbox.h"

#include <bsd/string.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/room.h"
#include "base/text.h"
#include "base/units.h"
#include "state/home.h"

const char *const sbx_states[] = { "running", "paused", "pooled", "dead", NULL };

int
sbx_locked_dir(int parent, const char *shown, int operation, char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	/* Until it is locked the directory looks dead, and gc may take it. */
	for (;;) {
		SBX_AUTOCLOSE int dir = -1;

		sbx_random_name(id, SBX_ID_LENGTH);
		if (mkdirat(parent, id, 0700) == -1)
			return sbx_fail(e, errno, "mkdir in %s/%s", sbx_home_path(), shown);
		if ((dir = openat(parent, id, SBX_O_DIR)) == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "open %s/%s", shown, id);
		if (dir != -1 && sbx_lock(dir, operation, e) == -1)
			return -1;
		if (dir != -1 && faccessat(parent, id, F_OK, 0) == 0)
			return sbx_take_fd(&dir);
	}
}

int
sbx_sandbox_create(char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);

	return parent == -1 ? -1 : sbx_locked_dir(parent, "sandboxes", LOCK_EX, id, e);
}

/* Returns 1 with the id, or 0 if the name is free. */
static int
name_holder(int names, const char *name, char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	return sbx_stored_link(names, name, id, SBX_NAME_SIZE, e) == -1 ? -1 : sbx_is_id(id);
}

int
sbx_sandbox_exists(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, e);

	if (dir == -1)
		return e->code == SBX_NOT_FOUND ? 0 : -1;
	return sbx_sandbox_alive(dir) ? 1 : sbx_sandbox_dormant(dir, e);
}

int
sbx_name_reserve(const char *name, const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open("names", e);
	char holder[SBX_NAME_SIZE];

	if (names == -1 || sbx_lock(names, LOCK_EX, e) == -1)
		return -1;

	int taken = name_holder(names, name, holder, e);
	if (taken == 1)
		taken = sbx_sandbox_exists(holder, e);
	if (taken == -1)
		return sbx_refuse(e, e->code, "the name %s may be taken: %s", name, e->msg);
	if (taken == 1)
		return sbx_refuse(e, SBX_EXISTS, "the name %s is taken by %s", name, holder);
	unlinkat(names, name, 0);
	return symlinkat(id, names, name) == 0 ? 0 : sbx_fail(e, errno, "take the name %s", name);
}

void
sbx_name_release(const char *name, const char *id)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int names = sbx_home_open("names", &e);
	char holder[SBX_NAME_SIZE];

	if (names != -1 && sbx_lock(names, LOCK_EX, &e) == 0 && name_holder(names, name, holder, &e) == 1 &&
	    strcmp(holder, id) == 0)
		unlinkat(names, name, 0);
}

int
sbx_sandbox_identify(json_object *record, char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	const char *given = sbx_json_str(record, "id");
	char holder[SBX_NAME_SIZE];

	if (given == NULL)
		return sbx_refuse(e, SBX_INVALID, "the record has no \"id\" that is a string");
	if (sbx_name_check(given, e) == -1)
		return -1;
	strlcpy(id, given, SBX_NAME_SIZE);
	if (sbx_is_id(id))
		return 0;

	SBX_AUTOCLOSE int names = sbx_home_open("names", e);
	int held = names == -1 ? -1 : name_holder(names, id, holder, e);
	if (held == -1)
		return -1;
	if (held == 1) {
		sbx_json_set_str(record, "id", holder);
		sbx_json_set_str(record, "name", id);
		strlcpy(id, holder, SBX_NAME_SIZE);
	}
	return 0;
}

int
sbx_sandbox_open(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);

	if (parent == -1)
		return -1;

	int dir = openat(parent, id, SBX_O_DIR | O_NOFOLLOW);
	if (dir == -1 && errno == ENOENT)
		return sbx_refuse(e, SBX_NOT_FOUND, "no such sandbox: %s", id);
	return dir != -1 ? dir : sbx_fail(e, errno, "open sandboxes/%s", id);
}

bool
sbx_sandbox_alive(int dir)
{
	if (flock(dir, LOCK_SH | LOCK_NB) == -1)
		return true;
	flock(dir, LOCK_UN);
	return false;
}

int
sbx_sandbox_dormant(int dir, struct sbx_error *e)
{
	if (faccessat(dir, SBX_SAVED_DIR, F_OK, 0) == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "look for the sandbox's saved state");

	SBX_AUTOPUT json_object *stored = sbx_stored_load(dir, SBX_RECORD_FILE, "the paused sandbox", e);
	if (stored == NULL)
		return e->errnum == ENOENT ? 0 : -1;

	json_object *dormant = sbx_json_get(stored, "dormant");
	const char *owner = sbx_json_str(dormant, "owner");
	if (owner == NULL)
		return dormant != NULL;

	SBX_AUTOCLOSE int pidfd = sbx_process_find(owner);
	if (pidfd == -1)
		return errno == ESRCH ?
		    0 :
		    sbx_refuse(e, SBX_INTERNAL, "look for the paused sandbox's owner: %s", strerror(errno));
	return sbx_wait_fd(pidfd, POLLIN, 0) == -1;
}

int
sbx_sandbox_list(struct sbx_list *ids, bool started, struct sbx_error *e)
{
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);
	SBX_AUTOLIST struct sbx_list names = { 0 };
	char path[SBX_NAME_SIZE];

	if (parent == -1 || sbx_list_dir(parent, ".", &names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		snprintf(path, sizeof(path), "%.20s/" SBX_RECORD_FILE, names.items[i]);
		if (sbx_is_id(names.items[i]) &&
		    (!started || faccessat(parent, path, F_OK, 0) == 0 ||
			(errno != ENOENT && errno != ENOTDIR)))
			sbx_list_add(ids, names.items[i]);
	}
	return 0;
}

int
sbx_sandbox_store(int dir, int room, json_object *record, const char *token_hash, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_json_object();

	sbx_json_set_int(stored, "format", SBX_FORMAT);
	sbx_json_merge(stored, record);
	sbx_json_set_str(stored, "token_hash", token_hash);
	return sbx_room_publish(room, dir, SBX_RECORD_FILE, sbx_json_text(stored, NULL),
	    sbx_json_get(record, "dormant") != NULL ? SBX_PUBLISH_SYNC : 0, e);
}

json_object *
sbx_sandbox_load(int dir, const char *id, struct sbx_error *e)
{
	char what[16 + SBX_NAME_SIZE];

	snprintf(what, sizeof(what), "sandbox %s", id);

	json_object *stored = sbx_stored_load(dir, SBX_RECORD_FILE, what, e);
	if (stored == NULL && e->code == SBX_NOT_FOUND)
		sbx_error_set(e, SBX_NOT_FOUND, "no such sandbox: %s", id);
	return stored;
}

json_object *
sbx_sandbox_describe(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, e);
	SBX_AUTOPUT json_object *record = dir == -1 ? NULL : sbx_sandbox_load(dir, id, e);
	int kept = record == NULL ? -1 : sbx_sandbox_alive(dir) ? 1 : sbx_sandbox_dormant(dir, e);

	if (kept == -1)
		return NULL;
	sbx_json_unset(record, "format");
	sbx_json_unset(record, "token_hash");
	if (sbx_json_str(sbx_json_get(record, "dormant"), "files") != NULL && !sbx_sandbox_alive(dir))
		sbx_json_set_bool(record, "processes_gone", true);
	sbx_json_unset(record, "dormant");
	sbx_json_set_str(record, "id", id);
	if (kept == 0)
		sbx_json_set_str(record, "state", "dead");
	return json_object_get(record);
}

int64_t
sbx_sandbox_started_ms(json_object *record)
{
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *stored = sbx_sandbox_describe(sbx_json_str(record, "id"), &ignored);
	json_object *known = stored != NULL ? stored : record;
	const char *created = sbx_json_str(known, "created");
	int64_t ms;

	return sbx_json_int(known, "created_ms",
	    created != NULL && sbx_parse_time(created, &ms, &ignored) == 0 ? ms : 0);
}

const char *
sbx_team_of(json_object *record)
{
	return sbx_json_str(record, "team") != NULL ? sbx_json_str(record, "team") : SBX_FIRST_TEAM;
}

const char *
sbx_sandbox_team(const char *id, char team[SBX_NAME_SIZE])
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct sbx_error ignored;

	sbx_buf_printf(&path, "%s/sandboxes/%s/" SBX_TEAM_LINK,
	    sbx_home_path() != NULL ? sbx_home_path() : "", id);
	sbx_stored_link(AT_FDCWD, path.data, team, SBX_NAME_SIZE, &ignored);
	if (team[0] == '\0')
		strlcpy(team, SBX_FIRST_TEAM, SBX_NAME_SIZE);
	return team;
}

int
sbx_sandbox_set_team(int dir, json_object *record, const char *team, struct sbx_error *e)
{
	if (team == NULL)
		return 0;
	if (sbx_name_check(team, e) == -1)
		return -1;
	unlinkat(dir, SBX_TEAM_LINK, 0);
	if (strcmp(team, SBX_FIRST_TEAM) != 0 && symlinkat(team, dir, SBX_TEAM_LINK) == -1)
		return sbx_fail(e, errno, "note the sandbox's team");
	sbx_json_set_str(record, "team", team);
	return 0;
}
