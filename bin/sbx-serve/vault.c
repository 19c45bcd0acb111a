/*
 * The routes for secrets. A value is in the team's catalog, and with the keepers and proxies of the sandboxes
 * whose rules name it. No reply has one. The catalog's lock is held while keepers are told of a change.
 */
#include "vault.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "spec/values.h"
#include "wire/message.h"

#define ID_PREFIX "sec_"

enum { MAX_SECRETS = 256, MAX_NAME = 128, RANDOM_LENGTH = 32 };
enum { MAX_ENTRIES = 32, MAX_KEY = 128, MAX_TEXT = 1024, MAX_METADATA = 8192 };

static struct sbx_catalog
secrets_in(const struct exchange *x)
{
	return (struct sbx_catalog){ x->team, "secrets" };
}

static json_object *
describe(json_object *secret, bool with_placeholder)
{
	const char *reference = sbx_json_str(secret, "reference");
	SBX_AUTOBUF struct sbx_buf placeholder = { 0 };

	sbx_buf_printf(&placeholder, "${%s}", reference != NULL ? reference : "");

	json_object *o = SBX_OBJECT(SBX_STR("secretID", sbx_json_str(secret, "id")),
	    SBX_STR("name", sbx_json_str(secret, "name")),
	    SBX_INT("currentVersion", sbx_json_int(secret, "version", 1)),
	    SBX_BOOL("randomizedPlaceholder", sbx_after(placeholder.data, "${" RANDOM_PREFIX) != NULL),
	    SBX_STR("placeholder", with_placeholder ? placeholder.data : NULL));
	sbx_json_copy(o, secret, "metadata");
	set_instant(o, "createdAt", sbx_json_int(secret, "created_ms", 0));
	set_instant(o, "updatedAt", sbx_json_int(secret, "updated_ms", 0));
	return o;
}

static json_object *
find_by(json_object *all, const char *key, const char *text)
{
	for (size_t i = 0; text != NULL && i < sbx_json_length(all); i++)
		if (sbx_json_is(json_object_array_get_idx(all, i), key, text))
			return json_object_array_get_idx(all, i);
	return NULL;
}

/* Sends the value of each of these references, or that it has none. */
static int
tell_keeper(const char *id, json_object *references, json_object *all, struct sbx_error *e)
{
	json_object *request = sbx_request_new("secrets"), *values = sbx_json_object();

	sbx_json_set(request, "secrets", values);
	for (size_t i = 0; i < sbx_json_length(references); i++) {
		const char *reference = sbx_json_as_str(json_object_array_get_idx(references, i));

		if (reference != NULL)
			sbx_json_set(values, reference,
			    SBX_OBJECT(SBX_STR("value",
				sbx_json_str(find_by(all, "reference", reference), "value"))));
	}
	return ask_keeper(id, request, e) == -1 ? -1 : 0;
}

int
give_secrets(struct exchange *x, const char *id, json_object *request)
{
	json_object *references = sbx_json_get(settings_of(request), "secrets");

	if (sbx_json_length(references) == 0)
		return 0;

	SBX_AUTOCLOSE int lock = sbx_catalog_lock(secrets_in(x), &x->e);
	SBX_AUTOPUT json_object *all = lock != -1 ? sbx_catalog_list(secrets_in(x), &x->e) : NULL;
	return all != NULL ? tell_keeper(id, references, all, &x->e) : -1;
}

static bool
uses(json_object *record, json_object *reference)
{
	json_object *references = sbx_json_get(settings_of(record), "secrets");

	for (size_t i = 0; i < sbx_json_length(references); i++)
		if (json_object_equal(json_object_array_get_idx(references, i), reference))
			return true;
	return false;
}

/* Tells all of the team's sandboxes that use it, running or paused, even if one of them fails. */
static int
spread(struct exchange *x, json_object *secret)
{
	SBX_AUTOPUT json_object *records = team_sandboxes(x), *references = sbx_json_array(),
				*all = sbx_json_array();
	json_object *reference = sbx_json_get(secret, "reference");
	int result = records != NULL ? 0 : -1;

	sbx_json_append(references, json_object_get(reference));
	sbx_json_append(all, json_object_get(secret));
	for (size_t i = 0; i < sbx_json_length(records); i++) {
		json_object *record = json_object_array_get_idx(records, i);
		const char *id = sbx_json_str(record, "id");
		struct sbx_error e;

		if (uses(record, reference) && tell_keeper(id, references, all, &e) == -1 &&
		    e.code != SBX_NOT_FOUND)
			result = sbx_refuse(&x->e, SBX_INTERNAL, "sandbox %s did not take the change: %s", id,
			    e.msg);
	}
	return result;
}

static int
check_metadata(json_object *metadata, struct sbx_error *e)
{
	size_t entries = 0, bytes = 0;

	SBX_JSON_EACH(metadata, it) {
		size_t key = strlen(it.key), text = (size_t)json_object_get_string_len(it.val);

		bytes += key + text;
		if (++entries > MAX_ENTRIES || key > MAX_KEY || text > MAX_TEXT || bytes > MAX_METADATA)
			return sbx_refuse(e, SBX_INVALID,
			    "\"metadata\" has at most %d entries and %d bytes, with %d in a key and %d in a value",
			    MAX_ENTRIES, MAX_METADATA, MAX_KEY, MAX_TEXT);
	}
	return 0;
}

/* Stores the request's value as the next version. */
static int
store_version(struct exchange *x, const char *name, json_object *secret)
{
	SBX_AUTOPUT json_object *values =
	    SBX_OBJECT({ name, SBX_OBJECT(SBX_STR("value", sbx_json_str(x->json, "value"))) });
	int64_t version = sbx_json_int(secret, "version", 0) + 1;

	if (sbx_values_check(values, &x->e) == -1 ||
	    check_metadata(sbx_json_get(x->json, "metadata"), &x->e) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "%s", x->e.msg);
	sbx_json_copy(secret, x->json, "value");
	sbx_json_copy(secret, x->json, "metadata");
	sbx_json_set_int(secret, "version", version);
	sbx_json_set_int(secret, "updated_ms", sbx_wall_clock());
	return sbx_catalog_put(secrets_in(x), name, secret, version > 1, &x->e) == 0 ? spread(x, secret) : -1;
}

static void
lower(const char *text, struct sbx_buf *out)
{
	sbx_buf_puts(out, text != NULL ? text : "");
	for (size_t i = 0; i < out->len; i++)
		out->data[i] = (char)tolower((unsigned char)out->data[i]);
}

static json_object *
new_secret(const char *name, bool randomized)
{
	char id[sizeof(ID_PREFIX) + SBX_ID_LENGTH], random[RANDOM_LENGTH + 1];
	SBX_AUTOBUF struct sbx_buf reference = { 0 };

	sbx_random_name(stpcpy(id, ID_PREFIX), SBX_ID_LENGTH);
	sbx_random_name(random, RANDOM_LENGTH);
	sbx_buf_printf(&reference, "%s%s", randomized ? RANDOM_PREFIX : SECRET_PREFIX,
	    randomized ? random : name);
	return SBX_OBJECT(SBX_STR("id", id), SBX_STR("reference", reference.data),
	    { "metadata", sbx_json_object() }, SBX_INT("created_ms", sbx_wall_clock()));
}

static int
create_secret(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "value", SBX_FIELD_TEXT },
		{ "metadata", SBX_FIELD_MAP }, { "randomizedPlaceholder", SBX_FIELD_BOOL }, { 0 } };
	SBX_AUTOBUF struct sbx_buf name = { 0 };

	if (read_options(x, fields) == -1)
		return -1;
	lower(sbx_json_str(x->json, "name"), &name);
	if (name.len == 0 || name.len > MAX_NAME || sbx_after(name.data, ID_PREFIX) != NULL ||
	    strspn(name.data, "abcdefghijklmnopqrstuvwxyz0123456789_-") != name.len)
		return sbx_refuse(&x->e, SBX_INVALID,
		    "a secret's \"name\" has 1 to %d letters, digits, _ and -, and does not start with " ID_PREFIX,
		    MAX_NAME);

	SBX_AUTOCLOSE int lock = sbx_catalog_lock(secrets_in(x), &x->e);
	SBX_AUTOPUT json_object *all = lock != -1 ? sbx_catalog_list(secrets_in(x), &x->e) : NULL;
	SBX_AUTOPUT json_object *secret = new_secret(name.data,
	    sbx_json_bool(x->json, "randomizedPlaceholder"));
	if (sbx_json_length(all) >= MAX_SECRETS)
		return sbx_refuse(&x->e, SBX_DENIED, "a team has at most %d secrets", MAX_SECRETS);
	if (all == NULL || store_version(x, name.data, secret) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_CREATED, describe(secret, true));
}

/* The route's argument is an id or a name. */
static json_object *
find_secret(struct exchange *x)
{
	SBX_AUTOPUT json_object *all = sbx_catalog_list(secrets_in(x), &x->e);
	SBX_AUTOBUF struct sbx_buf given = { 0 };

	lower(x->argument.data, &given);

	json_object *secret = find_by(all, sbx_after(given.data, ID_PREFIX) != NULL ? "id" : "name",
	    given.data);
	if (all != NULL && secret == NULL)
		sbx_error_set(&x->e, SBX_NOT_FOUND, "no such secret");
	return json_object_get(secret);
}

static int
get_secret(struct exchange *x)
{
	int64_t unused;
	SBX_AUTOPUT json_object *secret = read_page(x, " includePlaceholder ", &unused) == 0 ?
	    find_secret(x) :
	    NULL;

	if (secret == NULL)
		return -1;
	return reply_json(x, MHD_HTTP_OK,
	    describe(secret, !sbx_json_is(x->query, "includePlaceholder", "false")));
}

static int
update_secret(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "value", SBX_FIELD_TEXT }, { "metadata", SBX_FIELD_MAP },
		{ 0 } };
	SBX_AUTOCLOSE int lock = read_options(x, fields) == 0 ? sbx_catalog_lock(secrets_in(x), &x->e) : -1;
	SBX_AUTOPUT json_object *secret = lock != -1 ? find_secret(x) : NULL;

	if (secret == NULL)
		return -1;

	SBX_AUTOFREE char *name = sbx_must(strdup(sbx_json_str(secret, "name")));
	return store_version(x, name, secret) == 0 ? reply_json(x, MHD_HTTP_OK, describe(secret, false)) : -1;
}

/* It stays in the catalog until no sandbox has it, so that the call can be repeated. */
static int
delete_secret(struct exchange *x)
{
	SBX_AUTOCLOSE int lock = sbx_catalog_lock(secrets_in(x), &x->e);
	SBX_AUTOPUT json_object *secret = lock != -1 ? find_secret(x) : NULL;

	if (secret == NULL)
		return -1;
	sbx_json_unset(secret, "value");
	if (spread(x, secret) == -1 ||
	    sbx_catalog_remove(secrets_in(x), sbx_json_str(secret, "name"), &x->e) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}

static int
list_secrets(struct exchange *x)
{
	const char *cursor = sbx_json_str(x->query, "nextToken"), *last = NULL;
	int64_t limit = 0;
	SBX_AUTOPUT json_object *all = read_page(x, " limit nextToken ", &limit) == 0 ?
	    sbx_catalog_list(secrets_in(x), &x->e) :
	    NULL;
	bool more = false;

	if (all == NULL)
		return -1;

	json_object *page = sbx_json_array();
	for (size_t i = 0; i < sbx_json_length(all) && !more; i++) {
		json_object *secret = json_object_array_get_idx(all, i);

		if ((cursor == NULL || strcmp(sbx_json_str(secret, "name"), cursor) > 0) &&
		    !(more = (int64_t)sbx_json_length(page) == limit)) {
			last = sbx_json_str(secret, "name");
			sbx_json_append(page, describe(secret, true));
		}
	}
	reply_json(x, MHD_HTTP_OK, page);
	if (more)
		MHD_add_response_header(x->response, "X-Next-Token", last);
	return 0;
}

const struct route secret_routes[] = {
	{ "POST /secrets", create_secret, 0 },
	{ "GET /secrets", list_secrets, 0 },
	{ "GET /secrets/{}", get_secret, 0 },
	{ "POST /secrets/{}", update_secret, 0 },
	{ "DELETE /secrets/{}", delete_secret, 0 },
	{ NULL, NULL, 0 },
};
