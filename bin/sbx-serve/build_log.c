/* A build's log, which is a file with one of the API's entries on each line. */
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "builds.h"

enum { MAX_BYTES = 4 << 20, MAX_LINE = 2000, MAX_PAGE = 100 };

static const char *const levels[] = { "debug", "info", "warn", "error" };

/* Colours stay, as the SDKs remove them. Only a stray byte is replaced. */
static void
write_entry(struct build_log *log, const char *level, const char *text, size_t len)
{
	SBX_AUTOBUF struct sbx_buf message = { 0 }, line = { 0 };

	sbx_buf_puts(&message, "");
	for (size_t i = 0, n; i < len; i += n + (n == 0))
		if ((n = text[i] != '\0' ? sbx_utf8_length(text + i, len - i) : 0) != 0)
			sbx_buf_add(&message, text + i, n);
		else
			sbx_utf8_add(&message, 0xfffd);

	SBX_AUTOPUT json_object *entry = SBX_OBJECT(SBX_STR("level", level),
	    SBX_STR("message", message.data));
	set_instant(entry, "timestamp", sbx_wall_clock());
	sbx_buf_printf(&line, "%s\n", sbx_json_text(entry, NULL));
	sbx_write_all(log->fd, line.data, line.len);
	log->bytes += line.len;
}

void
build_log_add(struct build_log *log, const char *level, const char *text)
{
	write_entry(log, level, text, strlen(text));
}

/* sbx-build numbers its own steps, which are more than the client's. Returns what follows that, or NULL. */
static const char *
step_announced(const char *line)
{
	const char *rest = sbx_after(line, "sbx-build: [");

	return rest != NULL ? sbx_after(rest + strspn(rest, "0123456789/"), "] ") : NULL;
}

static void
end_line(struct build_log *log)
{
	const char *step = step_announced(log->line.data);
	const char *text = step != NULL ? step : log->line.data;

	if (log->bytes < MAX_BYTES && (step == NULL || step[0] != OWN_STEP) &&
	    sbx_after(text, "sbx-build: invalid: ") == NULL) {
		write_entry(log, "info", text, log->line.len - (size_t)(text - log->line.data));
		if (log->bytes >= MAX_BYTES)
			build_log_add(log, "warn",
			    "The log has reached 4 MiB, so further output is left out");
	}
	sbx_buf_resize(&log->line, 0);
}

void
build_log_feed(struct build_log *log, const char *data, size_t len)
{
	for (size_t i = 0; i < len && log->bytes < MAX_BYTES; i++) {
		bool ends = data[i] == '\n' || data[i] == '\r', continues = (data[i] & 0xc0) == 0x80;

		if (log->line.len > 0 && (ends || log->line.len >= MAX_LINE + (continues ? 3U : 0U)))
			end_line(log);
		if (!ends)
			sbx_buf_add(&log->line, data + i, 1);
	}
	if (len == 0 && log->line.len > 0)
		end_line(log);
}

static size_t
rank(const char *level)
{
	size_t i = 0;

	while (i < SBX_COUNT(levels) && (level == NULL || strcmp(levels[i], level) != 0))
		i++;
	return i;
}

struct reading {
	int64_t offset, limit;
	int64_t from_ms, to_ms;
	size_t least_rank;
	bool backward;
};

static int
read_number(struct exchange *x, const char *key, int64_t most, int64_t *number)
{
	const char *given = sbx_json_str(x->query, key);

	if (given != NULL && sbx_parse_int(given, 0, most, number, &x->e) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "%s: %s", key, x->e.msg);
	return 0;
}

static int
read_query(struct exchange *x, struct reading *r)
{
	const char *level = sbx_json_str(x->query, "level");

	*r = (struct reading){ .limit = MAX_PAGE,
		.to_ms = INT64_MAX,
		.least_rank = level != NULL ? rank(level) : 0,
		.backward = sbx_json_is(x->query, "direction", "backward") };
	if (r->least_rank == SBX_COUNT(levels))
		return sbx_refuse(&x->e, SBX_INVALID, "level: it is debug, info, warn or error");
	if (read_number(x, "logsOffset", INT32_MAX, &r->offset) == -1 ||
	    read_number(x, "limit", MAX_PAGE, &r->limit) == -1)
		return -1;
	return read_number(x, "cursor", INT64_MAX >> 1, r->backward ? &r->to_ms : &r->from_ms);
}

static void
consider(struct reading *r, const char *line, size_t len, json_object *entries)
{
	struct sbx_error e;
	int64_t ms;

	/* Each poll passes over all that it has had, so that must be cheap. */
	if (r->offset > 0 && r->least_rank == 0) {
		r->offset--;
		return;
	}

	SBX_AUTOPUT json_object *entry = sbx_json_parse(line, len, &e);
	const char *when = sbx_json_str(entry, "timestamp");
	if (when == NULL || sbx_parse_time(when, &ms, &e) == -1 || ms < r->from_ms || ms > r->to_ms ||
	    rank(sbx_json_str(entry, "level")) < r->least_rank || r->offset-- > 0)
		return;
	sbx_json_append(entries, json_object_get(entry));
	if (r->backward && (int64_t)sbx_json_length(entries) > r->limit)
		json_object_array_del_idx(entries, 0, 1);
}

static json_object *
build_log_read(struct exchange *x, json_object *build)
{
	SBX_AUTOPUT json_object *entries = sbx_json_array();
	SBX_AUTOFREE char *line = NULL;
	struct reading r;
	size_t size = 0;

	if (read_query(x, &r) == -1)
		return NULL;

	SBX_AUTOCLOSE int dir = build_directory(x->team, build, false, &x->e);
	int fd = dir != -1 ? openat(dir, BUILD_LOG_FILE, SBX_O_FILE) : -1;
	if (fd == -1)
		return json_object_get(entries);

	FILE *file = sbx_must(fdopen(fd, "r"));
	for (ssize_t n; (r.backward || (int64_t)sbx_json_length(entries) < r.limit) &&
	     (n = getline(&line, &size, file)) > 0 && line[n - 1] == '\n';)
		consider(&r, line, (size_t)n - 1, entries);
	fclose(file);
	if (!r.backward)
		return json_object_get(entries);

	json_object *reversed = sbx_json_array();
	for (size_t i = sbx_json_length(entries); i-- > 0;)
		sbx_json_append(reversed, json_object_get(json_object_array_get_idx(entries, i)));
	return reversed;
}

json_object *
open_build_log(struct exchange *x, struct built *b, json_object **build)
{
	*build = open_build(x, b);
	sbx_closep(&b->lock);
	return *build != NULL ? build_log_read(x, *build) : NULL;
}

int
get_build_logs(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	json_object *build, *entries = open_build_log(x, &b, &build);

	return entries != NULL ? reply_json(x, MHD_HTTP_OK, SBX_OBJECT({ "logs", entries })) : -1;
}
