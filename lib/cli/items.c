#include "cli/items.h"

#include <poll.h>

#include "base/io.h"
#include "base/units.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { MAX_COLLECTED = 100000, MAX_COLLECTED_BYTES = 32 << 20, MAX_WORDS = 32 };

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

int
sbx_items_read(int conn, const char *const *fields, int64_t deadline, sbx_item_handler *handler, void *arg,
    struct sbx_error *e)
{
	for (int done = 0;;) {
		SBX_AUTOPUT json_object *given = NULL;
		SBX_AUTOPUT json_object *item = sbx_json_object();
		struct sbx_frame f;

		if (deadline != SBX_NEVER &&
		    (sbx_now() >= deadline || sbx_wait_fd(conn, POLLIN, deadline) == -1))
			return sbx_wire_lost(e, ETIMEDOUT);
		if (sbx_frame_next(conn, &f, e) == -1 ||
		    (given = sbx_frame_object(conn, &f, f.type == SBX_FRAME_END ? f.type : SBX_FRAME_ITEM,
			 e)) == NULL)
			return -1;
		if (f.type == SBX_FRAME_END)
			return 0;
		for (const char *const *key = fields; *key != NULL; key++)
			if (is_flat(sbx_json_get(given, *key)))
				sbx_json_copy(item, given, *key);
		if ((done = handler(item, arg, e)) != 0)
			return done == -1 ? -1 : 0;
	}
}

static int
print_item(json_object *item, void *table, struct sbx_error *e)
{
	return sbx_table_add(table, item, e);
}

int
sbx_items_print(int conn, const char *const *fields, struct sbx_table *table, struct sbx_error *e)
{
	return sbx_table_end(table, sbx_items_read(conn, fields, SBX_NEVER, print_item, table, e), e);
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
