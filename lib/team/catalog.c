#include "team/catalog.h"

#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "state/home.h"
#include "token/token.h"

enum { FILE_NAME_LENGTH = 40 };

static int
open_catalog(struct sbx_catalog c, struct sbx_error *e)
{
	SBX_AUTOCLOSE int teams = sbx_name_check(c.team, e) == 0 ? sbx_home_open("teams", e) : -1;
	SBX_AUTOCLOSE int team = teams != -1 ? sbx_private_dir(teams, c.team, 0, e) : -1;

	return team != -1 ? sbx_private_dir(team, c.kind, 0, e) : -1;
}

static int
locate(struct sbx_catalog c, const char *name, char file[SBX_HASH_SIZE], struct sbx_error *e)
{
	if (name[0] == '\0' || strlen(name) > SBX_CATALOG_MAX_NAME)
		return sbx_refuse(e, SBX_INVALID, "a name must have from 1 to %d bytes",
		    SBX_CATALOG_MAX_NAME);
	sbx_token_hash(name, file);
	file[FILE_NAME_LENGTH] = '\0';
	return open_catalog(c, e);
}

static int
missing(struct sbx_catalog c, const char *name, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_NOT_FOUND, "'%.100s' not found among the team's %s", name, c.kind);
}

json_object *
sbx_catalog_get(struct sbx_catalog c, const char *name, struct sbx_error *e)
{
	char file[SBX_HASH_SIZE];
	SBX_AUTOCLOSE int dir = locate(c, name, file, e);
	json_object *record = dir != -1 ? sbx_stored_load(dir, file, name, e) : NULL;

	if (record == NULL && e->code == SBX_NOT_FOUND)
		missing(c, name, e);
	return record;
}

int
sbx_catalog_put(struct sbx_catalog c, const char *name, json_object *record, bool replace,
    struct sbx_error *e)
{
	char file[SBX_HASH_SIZE];
	SBX_AUTOCLOSE int dir = locate(c, name, file, e);

	if (dir == -1)
		return -1;
	sbx_json_set_int(record, "format", SBX_FORMAT);
	sbx_json_set_str(record, "name", name);
	if (sbx_publish(dir, file, sbx_json_text(record, NULL),
		SBX_PUBLISH_SYNC | (replace ? 0 : SBX_PUBLISH_NEW), e) == 0)
		return 0;
	return e->code == SBX_EXISTS ?
	    sbx_refuse(e, SBX_EXISTS, "'%.100s' is among the team's %s already", name, c.kind) :
	    -1;
}

int
sbx_catalog_remove(struct sbx_catalog c, const char *name, struct sbx_error *e)
{
	char file[SBX_HASH_SIZE];
	SBX_AUTOCLOSE int dir = locate(c, name, file, e);

	if (dir == -1)
		return -1;
	if (unlinkat(dir, file, 0) == 0 && fsync(dir) == 0)
		return 0;
	return errno == ENOENT ? missing(c, name, e) : sbx_fail(e, errno, "remove '%.100s'", name);
}

static int
by_name(const void *a, const void *b)
{
	return strcmp(sbx_json_str(*(json_object *const *)a, "name"),
	    sbx_json_str(*(json_object *const *)b, "name"));
}

int
sbx_catalog_each(struct sbx_catalog c, sbx_catalog_visitor *visit, void *arg, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = open_catalog(c, e);
	SBX_AUTOLIST struct sbx_list files = { 0 };

	if (dir == -1 || sbx_list_dir(dir, ".", &files, e) == -1)
		return -1;
	for (size_t i = 0; i < files.len; i++) {
		if (files.items[i][0] == '.')
			continue;

		SBX_AUTOPUT json_object *record = sbx_stored_load(dir, files.items[i], c.kind, e);
		if (record == NULL && e->code != SBX_NOT_FOUND)
			return -1;
		if (sbx_json_str(record, "name") != NULL)
			visit(record, arg);
	}
	return 0;
}

static void
keep(json_object *record, void *records)
{
	sbx_json_append(records, json_object_get(record));
}

json_object *
sbx_catalog_list(struct sbx_catalog c, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *records = sbx_json_array();

	if (sbx_catalog_each(c, keep, records, e) == -1)
		return NULL;
	json_object_array_sort(records, by_name);
	return json_object_get(records);
}

int
sbx_catalog_lock(struct sbx_catalog c, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = open_catalog(c, e);

	return dir != -1 && sbx_lock(dir, LOCK_EX, e) == 0 ? sbx_take_fd(&dir) : -1;
}

void
sbx_catalog_new_store_name(char name[SBX_NAME_SIZE])
{
	sbx_random_name(stpcpy(name, SBX_STORE_PREFIX), SBX_ID_LENGTH);
}

bool
sbx_catalog_is_store_name(const char *name)
{
	const char *id = sbx_after(name, SBX_STORE_PREFIX);

	return id != NULL && sbx_is_id(id);
}
