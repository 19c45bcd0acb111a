/* What sandboxes are using, and have used. */
#include <string.h>

#include "base/units.h"
#include "client/call.h"
#include "upkeep.h"

/* A range that ends at the client's "now" has ended by the time that it arrives. */
enum { LATE_SECONDS = 5, MAX_SANDBOXES = 100 };

/* The use of the processors is the mean since the sample before, or since the start. */
static json_object *
describe(json_object *record, json_object *detail, const struct sample *all, size_t i)
{
	const struct sample *s = &all[i], start = { .time_ms = started_at(record) },
			    *before = i > 0 ? s - 1 : &start;
	int64_t cpus = sbx_json_int(detail, "cpuCount", 1), span = s->time_ms - before->time_ms;
	double share = span > 0 ? (double)(s->cpu_ms - before->cpu_ms) / ((double)span * (double)cpus) : 0;
	json_object *o = SBX_OBJECT(SBX_INT("timestampUnix", s->time_ms / 1000), SBX_INT("cpuCount", cpus),
	    SBX_REAL("cpuUsedPct", share > 0 ? 100 * SBX_MIN(share, 1) : 0), SBX_INT("memUsed", s->memory),
	    SBX_INT("memTotal", sbx_json_int(detail, "memoryMB", 0) * SBX_MIB), SBX_INT("memCache", s->cache),
	    SBX_INT("diskUsed", s->disk), SBX_INT("diskTotal", s->disk_size));

	set_instant(o, "timestamp", s->time_ms);
	return o;
}

int
get_metrics(struct exchange *x)
{
	int64_t now = sbx_wall_clock() / 1000, start = 0, end = INT64_MAX >> 1, unused;
	SBX_AUTOBUF struct sbx_buf stored = { 0 };

	if (read_page(x, " start end ", &unused) == -1 || read_count(x, "start", end, &start) == -1 ||
	    read_count(x, "end", end, &end) == -1 || (x->record = sandbox_load(x->id, &x->e)) == NULL)
		return -1;
	if (end <= now && now <= end + LATE_SECONDS)
		end = now + LATE_SECONDS;
	if (sbx_json_is(x->record, "state", "running") && start <= now && now <= end)
		samples_add(x->id, true);
	samples_read(x->id, &stored);

	SBX_AUTOPUT json_object *detail = describe_detail(x->record);
	const struct sample *all = (const void *)stored.data;
	json_object *shown = sbx_json_array();
	for (size_t i = 0; i < stored.len / sizeof(*all); i++)
		if (start <= all[i].time_ms / 1000 && all[i].time_ms / 1000 <= end)
			sbx_json_append(shown, describe(x->record, detail, all, i));
	return reply_json(x, MHD_HTTP_OK, shown);
}

static void
add_latest(struct exchange *x, const char *id, json_object *sandboxes)
{
	SBX_AUTOPUT json_object *record = sbx_is_id(id) ? sandbox_load(id, &x->e) : NULL;
	SBX_AUTOBUF struct sbx_buf stored = { 0 };

	if (!sbx_json_is(record, "state", "running") || !is_teams(x, record))
		return;
	samples_add(id, false);
	samples_read(id, &stored);

	SBX_AUTOPUT json_object *detail = describe_detail(record);
	if (stored.len > 0)
		sbx_json_set(sandboxes, id,
		    describe(record, detail, (const void *)stored.data,
			stored.len / sizeof(struct sample) - 1));
}

int
get_many_metrics(struct exchange *x)
{
	const char *given = sbx_json_str(x->query, "sandbox_ids");
	int64_t unused;

	if (read_page(x, " sandbox_ids ", &unused) == -1)
		return -1;
	if (given == NULL || strlen(given) >= (size_t)MAX_SANDBOXES * (SBX_ID_LENGTH + 1))
		return sbx_refuse(&x->e, SBX_INVALID,
		    "\"sandbox_ids\" has up to %d ids, with commas between them", MAX_SANDBOXES);

	SBX_AUTOFREE char *ids = sbx_must(strdup(given));
	json_object *sandboxes = sbx_json_object();
	for (char *rest = ids, *id; (id = strsep(&rest, ",")) != NULL;)
		add_latest(x, id, sandboxes);
	return reply_json(x, MHD_HTTP_OK, SBX_OBJECT({ "sandboxes", sandboxes }));
}

int
get_prometheus(struct exchange *x)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	if (sbx_call_tool((char *[]){ "sbx-ls", "--prometheus", "--team", x->team, NULL }, -1, -1, &o,
		&x->e) == -1 &&
	    o.out.len == 0)
		return -1;
	sbx_buf_puts(&o.out, "\n");
	return reply_bytes(x, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", o.out.data, o.out.len);
}
