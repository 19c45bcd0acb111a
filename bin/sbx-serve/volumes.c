/* Making, listing and deleting volumes, and giving them to new sandboxes. */
#include "volumes.h"

#include <string.h>

#include "admission.h"
#include "base/text.h"
#include "base/units.h"
#include "client/call.h"
#include "spec/attachments.h"
#include "state/home.h"
#include "token/seed.h"
#include "volume/volume.h"

#define NAME_SIGNS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum { MAX_VOLUMES = 32 };

static const struct sbx_field no_fields[] = { { 0 } };

static struct sbx_catalog
volumes_of(const struct exchange *x)
{
	return (struct sbx_catalog){ x->team, "volumes" };
}

int
volume_store_name(const char *id, char name[SBX_NAME_SIZE], struct sbx_error *e)
{
	if (id == NULL || !sbx_is_id(id))
		return sbx_refuse(e, SBX_NOT_FOUND, "no such volume");
	return sbx_format(name, SBX_NAME_SIZE, e, SBX_STORE_PREFIX "%s", id);
}

/* No sandbox's id has a colon, so this is no sandbox's token. */
static void
derive_token(const struct sbx_seed *seed, const char *id, char token[SBX_TOKEN_SIZE])
{
	SBX_AUTOBUF struct sbx_buf subject = { 0 };

	sbx_buf_printf(&subject, "volume:%s", id);
	sbx_token_derive(seed->text, subject.data, token);
}

int
volume_token(const char *id, char token[SBX_TOKEN_SIZE], struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;

	if (sbx_seed_load(&seed, e) == -1)
		return sbx_refuse(e, SBX_INTERNAL, "the server cannot read its seed");
	derive_token(&seed, id, token);
	return 0;
}

bool
holds_volume_token(const char *text)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOLIST struct sbx_list names = { 0 };
	char token[SBX_TOKEN_SIZE];
	struct sbx_error ignored;

	if (sbx_home_lacks("volumes"))
		return false;
	if (sbx_home_names("volumes", &names, &ignored) == -1 || sbx_seed_load(&seed, &ignored) == -1)
		return true;
	for (size_t i = 0; i < names.len; i++) {
		if (!sbx_catalog_is_store_name(names.items[i]))
			continue;
		derive_token(&seed, names.items[i] + strlen(SBX_STORE_PREFIX), token);
		if (strstr(text, token) != NULL)
			return true;
	}
	return false;
}

static json_object *
describe(json_object *volume)
{
	return SBX_OBJECT(SBX_STR("volumeID", sbx_json_str(volume, "id")),
	    SBX_STR("name", sbx_json_str(volume, "name")));
}

/* With a domain, an SDK that lacks E2B_VOLUME_API_URL still sends no file to E2B. */
static int
reply_with_token(struct exchange *x, unsigned status, json_object *volume)
{
	char token[SBX_TOKEN_SIZE];

	if (volume_token(sbx_json_str(volume, "id"), token, &x->e) == -1)
		return -1;

	json_object *o = describe(volume);
	sbx_json_set_str(o, "token", token);
	sbx_json_set_str(o, "domain", config.domain.data);
	return reply_json(x, status, o);
}

static int
run_tool(char *verb, char *stored, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_call_with((char *[]){ "sbx-volume", verb, stored, NULL }, NULL,
	    e);

	return record != NULL ? 0 : -1;
}

/* The catalog's record comes first, so that whatever a kill leaves is the team's to delete. */
static int
create_volume(struct exchange *x)
{
	char stored[SBX_NAME_SIZE];
	struct sbx_error ignored;

	if (read_options(x, (struct sbx_field[]){ { "name", SBX_FIELD_TEXT }, { 0 } }) == -1)
		return -1;

	const char *name = sbx_json_str(x->json, "name");
	if (name == NULL || name[strspn(name, NAME_SIGNS)] != '\0')
		return sbx_refuse(&x->e, SBX_INVALID,
		    "a volume's \"name\" has only letters, digits, _ and -");

	SBX_AUTOCLOSE int lock = sbx_catalog_lock(volumes_of(x), &x->e);
	SBX_AUTOPUT json_object *all = lock != -1 ? sbx_catalog_list(volumes_of(x), &x->e) : NULL;
	if (all == NULL)
		return -1;
	if (sbx_json_length(all) >= MAX_VOLUMES)
		return sbx_refuse(&x->e, SBX_DENIED, "a team has at most %d volumes", MAX_VOLUMES);

	AUTOCLAIM struct claim claim = { 0 };
	if (claim_disk(&claim, x->team, SBX_USUAL_VOLUME_SIZE, &x->e) == -1)
		return -1;
	sbx_catalog_new_store_name(stored);

	SBX_AUTOPUT json_object *volume = SBX_OBJECT(SBX_STR("id", stored + strlen(SBX_STORE_PREFIX)));
	if (sbx_catalog_put(volumes_of(x), name, volume, false, &x->e) == -1)
		return -1;
	if (run_tool("create", stored, &x->e) == 0)
		return reply_with_token(x, MHD_HTTP_CREATED, volume);
	sbx_catalog_remove(volumes_of(x), name, &ignored);
	return -1;
}

static int
list_volumes(struct exchange *x)
{
	SBX_AUTOPUT json_object *all = read_options(x, no_fields) == 0 ?
	    sbx_catalog_list(volumes_of(x), &x->e) :
	    NULL;

	if (all == NULL)
		return -1;

	json_object *shown = sbx_json_array();
	for (size_t i = 0; i < sbx_json_length(all); i++)
		sbx_json_append(shown, describe(json_object_array_get_idx(all, i)));
	return reply_json(x, MHD_HTTP_OK, shown);
}

static json_object *
find_volume(struct exchange *x)
{
	SBX_AUTOPUT json_object *all = read_options(x, no_fields) == 0 ?
	    sbx_catalog_list(volumes_of(x), &x->e) :
	    NULL;

	for (size_t i = 0; i < sbx_json_length(all); i++)
		if (sbx_json_is(json_object_array_get_idx(all, i), "id", x->argument.data))
			return json_object_get(json_object_array_get_idx(all, i));
	if (all != NULL)
		sbx_error_set(&x->e, SBX_NOT_FOUND, "no such volume: %.64s", x->argument.data);
	return NULL;
}

static int
get_volume(struct exchange *x)
{
	SBX_AUTOPUT json_object *volume = find_volume(x);

	return volume != NULL ? reply_with_token(x, MHD_HTTP_OK, volume) : -1;
}

static int
delete_volume(struct exchange *x)
{
	SBX_AUTOCLOSE int lock = sbx_catalog_lock(volumes_of(x), &x->e);
	SBX_AUTOPUT json_object *volume = lock != -1 ? find_volume(x) : NULL;
	char stored[SBX_NAME_SIZE];

	if (volume == NULL || volume_store_name(x->argument.data, stored, &x->e) == -1)
		return -1;
	porter_dismiss(stored);
	if (run_tool("remove", stored, &x->e) == -1 && x->e.code != SBX_NOT_FOUND)
		return x->e.code == SBX_DENIED ?
		    sbx_refuse(&x->e, SBX_CONFLICT, "the volume is in use by a sandbox or a transfer") :
		    -1;
	if (sbx_catalog_remove(volumes_of(x), sbx_json_str(volume, "name"), &x->e) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

/* A virtual machine cannot share a volume, not even with its porter. */
static int
attach_volume(struct exchange *x, json_object *mount, struct sbx_list *words)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "path", SBX_FIELD_TEXT },
		{ 0 } };
	const char *name = sbx_json_str(mount, "name"), *path = sbx_json_str(mount, "path");
	SBX_AUTOBUF struct sbx_buf word = { 0 };
	char stored[SBX_NAME_SIZE];

	if (name == NULL || path == NULL || path[0] != '/' || strchr(path, ':') != NULL)
		return sbx_refuse(&x->e, SBX_INVALID,
		    "each has a \"name\", and an absolute \"path\" without a colon");

	SBX_AUTOPUT json_object *volume = sbx_fields_check(mount, fields, true, &x->e) == 0 ?
	    sbx_catalog_get(volumes_of(x), name, &x->e) :
	    NULL;
	if (volume == NULL || volume_store_name(sbx_json_str(volume, "id"), stored, &x->e) == -1)
		return -1;
	porter_dismiss(stored);
	sbx_buf_printf(&word, "%s:%s", stored, path);
	return sbx_attachment_option(words, word.data, true, &x->e);
}

int
attach_volumes(struct exchange *x, json_object *spec)
{
	json_object *mounts = sbx_json_get(x->json, "volumeMounts");
	SBX_AUTOLIST struct sbx_list words = { 0 };

	if (sbx_json_length(mounts) == 0)
		return 0;
	if (sbx_json_words(spec, "volumes", &words, &x->e) == -1)
		return -1;
	if (words.len + sbx_json_length(mounts) > SBX_MAX_ATTACHMENTS)
		return sbx_refuse(&x->e, SBX_INVALID, "\"volumeMounts\": a sandbox has at most %d volumes",
		    SBX_MAX_ATTACHMENTS);
	for (size_t i = 0; i < sbx_json_length(mounts); i++)
		if (attach_volume(x, json_object_array_get_idx(mounts, i), &words) == -1)
			return sbx_refuse(&x->e, SBX_INVALID, "\"volumeMounts\": %s", x->e.msg);
	sbx_json_set(spec, "volumes", sbx_json_words_of(&words));
	return 0;
}

const struct route volume_routes[] = {
	{ "POST /volumes", create_volume, 0 },
	{ "GET /volumes", list_volumes, 0 },
	{ "GET /volumes/{}", get_volume, 0 },
	{ "DELETE /volumes/{}", delete_volume, 0 },
	{ NULL, NULL, 0 },
};

void
note_volumes_team(const char *stored, json_object *spec)
{
	SBX_AUTOLIST struct sbx_list teams = { 0 };
	struct sbx_error ignored;

	sbx_home_names("teams", &teams, &ignored);
	for (size_t i = 0; i < teams.len; i++) {
		SBX_AUTOPUT json_object *all =
		    sbx_catalog_list((struct sbx_catalog){ teams.items[i], "volumes" }, &ignored);

		for (size_t k = 0; k < sbx_json_length(all); k++)
			if (sbx_json_is(json_object_array_get_idx(all, k), "id",
				stored + strlen(SBX_STORE_PREFIX)))
				sbx_json_set_str(spec, "team", teams.items[i]);
	}
}
