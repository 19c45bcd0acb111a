/* The routes to a volume's files. Each is a few file operations of the porter's agent, whose root is the
 * volume. */
#include <string.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "download.h"
#include "volumes.h"
#include "wire/message.h"

/* What is new belongs to the account that commands usually have. */
enum { USUAL_ID = 1000, MAX_ID = 65535, MAX_MODE = 07777, MAX_DEPTH = 256, MAX_LISTING = 64 << 20 };

/* -1 leaves one as it is. */
struct ownership {
	int64_t uid, gid, mode;
};

struct visit {
	struct porter porter;
	struct sbx_buf path; /* below the volume's root, or "." */
	struct ownership wanted;
	bool force;
	struct download download;
};

static void
release(void *state)
{
	struct visit *v = state;

	sbx_closep(&v->porter.hold);
	sbx_buf_free(&v->path);
	free(v);
}

static int
read_query(struct exchange *x, const char *keys, struct visit *v)
{
	const char *path = sbx_json_str(x->query, "path");
	SBX_AUTOBUF struct sbx_buf clean = { 0 };
	int64_t unused;

	if (read_page(x, keys, &unused) == -1 || read_count(x, "uid", MAX_ID, &v->wanted.uid) == -1 ||
	    read_count(x, "gid", MAX_ID, &v->wanted.gid) == -1 ||
	    read_count(x, "mode", MAX_MODE, &v->wanted.mode) == -1)
		return -1;
	if (path == NULL || path[0] == '\0' || strlen(path) >= PATH_MAX)
		return sbx_refuse(&x->e, SBX_INVALID, "\"path\" must have from 1 to %d bytes", PATH_MAX - 1);
	v->force = sbx_json_is(x->query, "force", "true");
	if (!v->force && sbx_json_get(x->query, "force") != NULL && !sbx_json_is(x->query, "force", "false"))
		return sbx_refuse(&x->e, SBX_INVALID, "\"force\" is true or false");
	sbx_path_clean(path, &clean);
	sbx_buf_puts(&v->path, clean.len > 1 ? clean.data + 1 : ".");
	return 0;
}

/* Checks the token and the query, and calls the porter. next runs once the body has come. */
static int
enter(struct exchange *x, const char *keys, handler *next)
{
	char token[SBX_TOKEN_SIZE], volume[SBX_NAME_SIZE];

	if (volume_token(x->argument.data, token, &x->e) == -1 || check_bearer(x, token) == -1)
		return -1;

	struct visit *v = x->state = sbx_must(calloc(1, sizeof(*v)));
	*v = (struct visit){ .porter.hold = -1, .wanted = { -1, -1, -1 } };
	x->release = release;
	x->finish = next;
	if (read_query(x, keys, v) == -1 || volume_store_name(x->argument.data, volume, &x->e) == -1)
		return -1;
	return porter_call(x, volume, &v->porter);
}

static json_object *
new_request(const char *verb, const char *path)
{
	json_object *request = sbx_request_new("fs");

	sbx_json_set_str(request, "verb", verb);
	sbx_json_set_str(request, "path", path);
	sbx_json_set_str(request, "user", "root");
	sbx_json_set_bool(request, "exact", true);
	sbx_json_set_bool(request, "full", true);
	return request;
}

/* Takes over request. Stores the last item, unless entry is NULL. */
static int
perform(struct exchange *x, json_object *request, json_object **entry)
{
	SBX_AUTOPUT json_object *owned = request, *item = NULL;
	int got = agent_call(x, request, NULL) == 0 ? 1 : -1;

	while (got == 1 && (got = agent_next(x, &item)) == 1) {
		if (entry != NULL) {
			json_object_put(*entry);
			*entry = json_object_get(item);
		}
	}
	return got;
}

static void
copy_time(json_object *to, const char *key, json_object *entry, const char *from)
{
	const char *text = sbx_json_str(entry, from);
	struct sbx_error e;
	int64_t ms;

	sbx_json_set_time(to, key,
	    text != NULL && sbx_parse_time(text, &ms, &e) == 0 && ms > 0 ? ms / 1000 : 0);
}

static json_object *
describe(json_object *entry)
{
	static const char *const types[][2] = { { "file", "file" }, { "dir", "directory" },
		{ "symlink", "symlink" } };
	SBX_AUTOPUT json_object *texts = entry_info(entry);
	const char *path = sbx_json_str(texts, "path"), *mode = sbx_json_str(entry, "mode"),
		   *type = "unknown";

	for (size_t i = 0; i < SBX_COUNT(types); i++)
		if (sbx_json_is(entry, "type", types[i][0]))
			type = types[i][1];
	path = path != NULL ? sbx_after(path, PORTERS_PLACE) : NULL;

	bool is_root = path == NULL || path[0] == '\0';
	json_object *o = SBX_OBJECT(SBX_STR("name", is_root ? "/" : sbx_json_str(texts, "name")),
	    SBX_STR("type", type), SBX_STR("path", is_root ? "/" : path),
	    SBX_INT("size", sbx_json_int(entry, "size", 0)),
	    SBX_INT("mode", mode != NULL ? strtol(mode, NULL, 8) & MAX_MODE : 0),
	    SBX_INT("uid", sbx_json_int(entry, "uid", 0)), SBX_INT("gid", sbx_json_int(entry, "gid", 0)),
	    SBX_STR("target", sbx_json_str(texts, "symlinkTarget")));
	copy_time(o, "atime", entry, "accessed");
	copy_time(o, "mtime", entry, "modified");
	copy_time(o, "ctime", entry, "changed");
	return o;
}

static json_object *
own_request(const char *path, struct ownership o)
{
	json_object *request = new_request("own", path);

	sbx_json_set_int(request, "uid", o.uid);
	sbx_json_set_int(request, "gid", o.gid);
	sbx_json_set_int(request, "mode", o.mode);
	return request;
}

static int
reply_entry(struct exchange *x, unsigned status, json_object *request)
{
	SBX_AUTOPUT json_object *entry = NULL;

	return perform(x, request, &entry) == 0 ? reply_json(x, status, describe(entry)) : -1;
}

static struct ownership
for_new(struct ownership o)
{
	return (struct ownership){ o.uid != -1 ? o.uid : USUAL_ID, o.gid != -1 ? o.gid : USUAL_ID, o.mode };
}

/* Returns 1 if the path names something. */
static int
exists(struct exchange *x, const char *path)
{
	if (perform(x, new_request("stat", path), NULL) == 0)
		return 1;
	return x->e.code == SBX_NOT_FOUND ? 0 : -1;
}

/* Only "force" makes the directories on the way. */
static int
prepare_parents(struct exchange *x, const struct visit *v)
{
	struct ownership owner = for_new((struct ownership){ v->wanted.uid, v->wanted.gid, -1 });
	const char *last = strrchr(v->path.data, '/');
	SBX_AUTOFREE char *parent =
	    sbx_must(strndup(v->path.data, last != NULL ? (size_t)(last - v->path.data) : 0));
	int found = last != NULL ? exists(x, parent) : 1;

	if (found != 0 || !v->force)
		return found == 1 ? 0 : -1;
	for (const char *end = v->path.data; (end = strchr(end + 1, '/')) != NULL;) {
		SBX_AUTOFREE char *dir = sbx_must(strndup(v->path.data, (size_t)(end - v->path.data)));

		if (perform(x, new_request("mkdir", dir), NULL) == 0 ?
			perform(x, own_request(dir, owner), NULL) == -1 :
			x->e.code != SBX_EXISTS && exists(x, dir) != 1)
			return -1;
	}
	return 0;
}

static int
stat_path(struct exchange *x)
{
	const struct visit *v = x->state;

	return reply_entry(x, MHD_HTTP_OK, new_request("stat", v->path.data));
}

static int
change_path(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "uid", SBX_FIELD_COUNT }, { "gid", SBX_FIELD_COUNT },
		{ "mode", SBX_FIELD_COUNT }, { 0 } };
	const struct visit *v = x->state;

	if (parse_body(x) == -1 || sbx_fields_check(x->json, fields, true, &x->e) == -1)
		return -1;

	struct ownership o = { sbx_json_int(x->json, "uid", -1), sbx_json_int(x->json, "gid", -1),
		sbx_json_int(x->json, "mode", -1) };
	if (o.uid > MAX_ID || o.gid > MAX_ID || o.mode > MAX_MODE)
		return sbx_refuse(&x->e, SBX_INVALID, "an id is at most %d, and a mode %#o", MAX_ID,
		    MAX_MODE);
	return reply_entry(x, MHD_HTTP_OK, own_request(v->path.data, o));
}

static int
remove_path(struct exchange *x)
{
	const struct visit *v = x->state;

	if (strcmp(v->path.data, ".") == 0)
		return sbx_refuse(&x->e, SBX_INVALID, "a volume's root cannot be removed");
	return perform(x, new_request("rm", v->path.data), NULL) == 0 ?
	    reply_json(x, MHD_HTTP_NO_CONTENT, NULL) :
	    -1;
}

static int
make_directory(struct exchange *x)
{
	const struct visit *v = x->state;

	if (prepare_parents(x, v) == -1)
		return -1;

	bool made = perform(x, new_request("mkdir", v->path.data), NULL) == 0;
	if (!made && !(v->force && x->e.code == SBX_EXISTS))
		return -1;
	return reply_entry(x, MHD_HTTP_CREATED,
	    own_request(v->path.data, made ? for_new(v->wanted) : v->wanted));
}

static int
list_directory(struct exchange *x)
{
	struct visit *v = x->state;
	SBX_AUTOPUT json_object *request = new_request("ls", v->path.data), *entry = NULL;
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	int64_t depth = 1;
	int got;

	if (read_count(x, "depth", MAX_DEPTH, &depth) == -1)
		return -1;
	sbx_json_set_int(request, "depth", depth > 0 ? depth : 1);
	if (agent_call(x, request, NULL) == -1)
		return -1;
	sbx_buf_puts(&text, "[");
	while ((got = agent_next(x, &entry)) == 1) {
		SBX_AUTOPUT json_object *shown = describe(entry);

		if (text.len > MAX_LISTING)
			return sbx_refuse(&x->e, SBX_INVALID,
			    "the listing is over 64 MiB: ask for less depth");
		sbx_buf_printf(&text, "%s%s", text.len > 1 ? "," : "", sbx_json_text(shown, NULL));
		porter_keep(x, &v->porter);
	}
	sbx_buf_puts(&text, "]");
	return got == 0 ? reply_bytes(x, MHD_HTTP_OK, "application/json", text.data, text.len) : -1;
}

static ssize_t
produce(struct exchange *x, char *out, size_t max)
{
	struct visit *v = x->state;

	porter_keep(x, &v->porter);
	return download_more(x, &v->download, out, max);
}

static int
read_file(struct exchange *x)
{
	struct visit *v = x->state;
	SBX_AUTOPUT json_object *request = new_request("read", v->path.data);

	x->produce = produce;
	return download_start(x, &v->download, request);
}

/* An agent that fails stops reading, and leaves its reason. */
static int
take(struct exchange *x, const char *data, size_t len)
{
	SBX_AUTOPUT json_object *end = NULL;
	struct visit *v = x->state;

	porter_keep(x, &v->porter);
	if (sbx_frame_send_all(x->agent, SBX_FRAME_DATA, data, len, &x->e) == 0)
		return 0;
	if (x->e.code == SBX_DISCONNECTED)
		agent_next(x, &end);
	return -1;
}

static int
finish_file(struct exchange *x)
{
	const struct visit *v = x->state;
	SBX_AUTOPUT json_object *end = NULL;

	sbx_frame_send_end(x->agent, NULL, NULL);
	return agent_next(x, &end) != -1 ?
	    reply_entry(x, MHD_HTTP_CREATED, own_request(v->path.data, v->wanted)) :
	    -1;
}

/* With take set from the start, a client hears of a refusal however large its file is. */
static int
put_file(struct exchange *x)
{
	x->take = take;
	if (enter(x, " path uid gid mode force ", finish_file) == -1)
		return -1;

	struct visit *v = x->state;
	int found = exists(x, v->path.data);
	if (found == 1 && !v->force)
		return sbx_refuse(&x->e, SBX_EXISTS, "%.200s exists already, and only force replaces it",
		    v->path.data);
	if (found == -1 || (found == 0 && prepare_parents(x, v) == -1))
		return -1;
	if (found == 0)
		v->wanted = for_new(v->wanted);

	SBX_AUTOPUT json_object *request = new_request("write", v->path.data);
	sbx_json_set_int(request, "mode", v->wanted.mode);
	return agent_call(x, request, NULL);
}

static int
get_file(struct exchange *x)
{
	return enter(x, " path ", read_file);
}

static int
get_dir(struct exchange *x)
{
	return enter(x, " path depth ", list_directory);
}

static int
post_dir(struct exchange *x)
{
	return enter(x, " path uid gid mode force ", make_directory);
}

static int
get_path(struct exchange *x)
{
	return enter(x, " path ", stat_path);
}

static int
patch_path(struct exchange *x)
{
	return enter(x, " path ", change_path);
}

static int
delete_path(struct exchange *x)
{
	return enter(x, " path ", remove_path);
}

const struct route content_routes[] = {
	{ "GET /volumecontent/{}/file", get_file, AT_ONCE | KEYLESS },
	{ "PUT /volumecontent/{}/file", put_file, AT_ONCE | KEYLESS },
	{ "GET /volumecontent/{}/dir", get_dir, AT_ONCE | KEYLESS },
	{ "POST /volumecontent/{}/dir", post_dir, AT_ONCE | KEYLESS },
	{ "GET /volumecontent/{}/path", get_path, AT_ONCE | KEYLESS },
	{ "PATCH /volumecontent/{}/path", patch_path, AT_ONCE | KEYLESS },
	{ "DELETE /volumecontent/{}/path", delete_path, AT_ONCE | KEYLESS },
	{ NULL, NULL, 0 },
};
