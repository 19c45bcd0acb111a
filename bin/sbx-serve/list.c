/* Listing sandboxes. A cursor names the last one shown, so it holds while others come and go. */
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "sbx-serve/query.h"
#include "serve.h"

enum { MAX_PAGE = 100, KEY_SIZE = 16 + SBX_ID_LENGTH + 1 };

struct filter {
	json_object *metadata;
	const char *template, *cursor;
	bool running, paused, ascending;
	int64_t after, limit;
};

struct row {
	char key[KEY_SIZE];
	json_object *record;
};

int
read_page(struct exchange *x, const char *keys, int64_t *limit)
{
	const char *given = sbx_json_str(x->query, "limit");

	SBX_JSON_EACH(x->query, it) {
		SBX_AUTOBUF struct sbx_buf word = { 0 };

		sbx_buf_printf(&word, " %s ", it.key);
		if (strstr(keys, word.data) == NULL)
			return sbx_refuse(&x->e, SBX_UNSUPPORTED,
			    "the parameter \"%.64s\" is not implemented", it.key);
	}
	*limit = MAX_PAGE;
	if (given != NULL && sbx_parse_int(given, 1, MAX_PAGE, limit, &x->e) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "limit: %s", x->e.msg);
	return 0;
}

/* The filter is a query within the query, whose keys and values are escaped once more. */
static int
read_metadata(const char *text, json_object *metadata, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *pairs = sbx_query_parse(text != NULL ? text : "", e);

	SBX_JSON_EACH(pairs, it) {
		SBX_AUTOBUF struct sbx_buf key = { 0 }, value = { 0 };
		const char *escaped = sbx_json_as_str(it.val);

		if (sbx_query_decode(it.key, strlen(it.key), false, &key, e) == -1 ||
		    sbx_query_decode(escaped, strlen(escaped), false, &value, e) == -1)
			return -1;
		sbx_json_set(metadata, key.data, sbx_must(json_object_new_string(value.data)));
	}
	return pairs != NULL ? 0 : -1;
}

static int
read_states(const char *text, struct filter *f, struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text != NULL ? text : "running,paused"));

	for (char *rest = copy, *state; (state = strsep(&rest, ",")) != NULL;) {
		if (strcmp(state, "running") != 0 && strcmp(state, "paused") != 0)
			return sbx_refuse(e, SBX_INVALID, "the state \"%.32s\" is neither running nor paused",
			    state);
		*(state[0] == 'r' ? &f->running : &f->paused) = true;
	}
	return 0;
}

static int
read_filter(struct exchange *x, struct filter *f)
{
	const char *after = sbx_json_str(x->query, "startedAfter");

	f->template = sbx_json_str(x->query, "template");
	f->cursor = sbx_json_str(x->query, "nextToken");
	f->ascending = sbx_json_is(x->query, "order", "asc");
	if (sbx_json_get(x->query, "order") != NULL && !f->ascending &&
	    !sbx_json_is(x->query, "order", "desc"))
		return sbx_refuse(&x->e, SBX_INVALID, "the order is asc or desc");
	if (f->cursor != NULL && strlen(f->cursor) != KEY_SIZE - 1)
		return sbx_refuse(&x->e, SBX_INVALID, "nextToken is not one that a list has given");
	if (after != NULL && sbx_parse_time(after, &f->after, &x->e) == -1)
		return -1;
	return read_states(sbx_json_str(x->query, "state"), f, &x->e);
}

static bool
matches(const struct filter *f, const struct row *row)
{
	int order = f->cursor != NULL ? strcmp(row->key, f->cursor) : 0;

	SBX_JSON_EACH(f->metadata, it)
		if (!sbx_json_is(sbx_json_get(row->record, "labels"), it.key, sbx_json_as_str(it.val)))
			return false;
	return (sbx_json_is(row->record, "state", "running") ? f->running : f->paused) &&
	    (f->template == NULL || strcmp(f->template, template_of(row->record)) == 0) &&
	    started_at(row->record) >= f->after &&
	    (f->cursor == NULL || (f->ascending ? order > 0 : order < 0));
}

static int
by_key(const void *a, const void *b)
{
	return strcmp(((const struct row *)a)->key, ((const struct row *)b)->key);
}

static int
list(struct exchange *x, struct filter *f)
{
	SBX_AUTOPUT json_object *metadata = f->metadata = sbx_json_object();
	SBX_AUTOPUT json_object *records = NULL;
	size_t count = 0;

	if (read_metadata(sbx_json_str(x->query, "metadata"), metadata, &x->e) == -1 ||
	    (records = team_sandboxes(x)) == NULL)
		return -1;

	SBX_AUTOFREE struct row *rows = sbx_must(calloc(sbx_json_length(records) + 1, sizeof(*rows)));
	for (size_t i = 0; i < sbx_json_length(records); i++) {
		json_object *record = rows[count].record = json_object_array_get_idx(records, i);

		snprintf(rows[count].key, KEY_SIZE, "%016llx%s", (unsigned long long)started_at(record),
		    sbx_json_str(record, "id"));
		count += matches(f, &rows[count]);
	}
	qsort(rows, count, sizeof(*rows), by_key);

	json_object *page = sbx_json_array();
	const struct row *row = rows;
	for (size_t i = 0; i < count && (int64_t)i < f->limit; i++) {
		row = &rows[f->ascending ? i : count - 1 - i];
		sbx_json_append(page, describe_detail(row->record));
	}
	reply_json(x, MHD_HTTP_OK, page);
	if ((int64_t)count > f->limit)
		MHD_add_response_header(x->response, "X-Next-Token", row->key);
	return 0;
}

int
list_v1(struct exchange *x)
{
	struct filter f = { .running = true };

	if (read_page(x, " metadata ", &f.limit) == -1)
		return -1;
	f.limit = INT64_MAX;
	return list(x, &f);
}

int
list_v2(struct exchange *x)
{
	struct filter f = { 0 };

	if (read_page(x, " metadata state limit order startedAfter template nextToken ", &f.limit) == -1 ||
	    read_filter(x, &f) == -1)
		return -1;
	return list(x, &f);
}
