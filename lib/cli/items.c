#include "cli/items.h"

#include <poll.h>

#include "base/io.h"
#include "base/units.h"
#include "client/fs.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { MAX_COLLECTED = 100000, MAX_COLLECTED_BYTES = 32 << 20, MAX_WORDS = 32, BATCH_BYTES = 64 << 10 };

static bool
is_scalar(json_object *value)
{
	return !json_object_is_type(value, json_type_object) && !json_object_is_type(value, json_type_array);
}

static bool
is_flat(json_object *value)
{
	for (size_t i = 0; i < sbx_json_length(value); i++)
		if (i == MAX_WORDS || !is_scalar(json_object_array_get_idx(value, i)))
			return false;
	return !json_object_is_type(value, json_type_object);
}

/*
 * Reads the items that have arrived as one object, since a parser may be a process. Leaves f at the first
 * frame that is no item, if it comes to one. The items before a failure still count.
 */
static int
read_batch(int conn, struct sbx_frame *f, struct sbx_buf *text, struct sbx_error *e)
{
	do {
		size_t len = text->len;

		if (sbx_frame_next(conn, f, e) == -1)
			return -1;
		if (f->type != SBX_FRAME_ITEM)
			return 0;
		sbx_buf_puts(text, len == 0 ? "{\"items\":[" : ",");
		if (sbx_frame_read(conn, f, text, e) == -1) {
			sbx_buf_resize(text, len);
			return -1;
		}
	} while (text->len < BATCH_BYTES && sbx_wait_fd(conn, POLLIN, 0) == 0);
	return 0;
}

/* Returns as a handler does. */
static int
handle_batch(struct sbx_buf *text, const char *const *fields, sbx_item_handler *handler, void *arg,
    struct sbx_error *e)
{
	sbx_buf_puts(text, "]}");

	SBX_AUTOPUT json_object *batch = sbx_agent_parser(text->data, text->len, e);
	json_object *items = sbx_json_get(batch, "items");
	int done = batch != NULL ? 0 : sbx_refuse(e, SBX_CORRUPT, "bad frame: %s", e->msg);

	for (size_t i = 0; i < sbx_json_length(items) && done == 0; i++) {
		json_object *given = json_object_array_get_idx(items, i);
		SBX_AUTOPUT json_object *item = sbx_json_object();

		if (!json_object_is_type(given, json_type_object))
			return sbx_refuse(e, SBX_CORRUPT, "bad frame: expected one JSON object");
		for (const char *const *key = fields; *key != NULL; key++)
			if (is_flat(sbx_json_get(given, *key)))
				sbx_json_copy(item, given, *key);
		done = handler(item, arg, e);
	}
	return done;
}

int
sbx_items_read(int conn, const char *const *fields, int64_t deadline, sbx_item_handler *handler, void *arg,
    struct sbx_error *e)
{
	struct sbx_frame f = { .type = SBX_FRAME_ITEM };
	struct sbx_error failure;

	while (f.type == SBX_FRAME_ITEM) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		if (deadline != SBX_NEVER &&
		    (sbx_now() >= deadline || sbx_wait_fd(conn, POLLIN, deadline) == -1))
			return sbx_wire_lost(e, ETIMEDOUT);

		int result = read_batch(conn, &f, &text, &failure);
		int done = text.len > 0 ? handle_batch(&text, fields, handler, arg, e) : 0;
		if (done != 0)
			return done == -1 ? -1 : 0;
		if (result == -1) {
			*e = failure;
			return -1;
		}
	}

	SBX_AUTOPUT json_object *end = sbx_frame_object(conn, &f, SBX_FRAME_END, e);
	return end != NULL ? 0 : -1;
}

int
sbx_items_list(int conn, json_object *record, const char *const *fields, sbx_item_handler *handler, void *arg,
    struct sbx_error *e)
{
	struct sbx_patience pace;

	if (sbx_fs_pace_begin(&pace, SBX_PACE_READ, conn, record, e) == -1)
		return -1;
	return sbx_fs_pace_end(&pace, sbx_items_read(conn, fields, SBX_NEVER, handler, arg, e), e);
}

int
sbx_item_print(json_object *item, void *table, struct sbx_error *e)
{
	return sbx_table_add(table, item, e);
}

int
sbx_item_collect(json_object *item, void *collection, struct sbx_error *e)
{
	struct sbx_collection *c = collection;
	size_t len;

	sbx_json_text(item, &len);
	if ((c->bytes += len) > MAX_COLLECTED_BYTES || sbx_json_length(c->array) == MAX_COLLECTED)
		return sbx_refuse(e, SBX_LIMIT, "a record holds at most %d entries or 32 MiB of them; use -s",
		    MAX_COLLECTED);
	sbx_json_append(c->array, json_object_get(item));
	return 0;
}
