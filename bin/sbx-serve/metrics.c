/* What sandboxes are using. No history is kept, so a sandbox has one sample: the present. */
#include "base/units.h"
#include "client/call.h"
#include "serve.h"
#include "wire/message.h"

/* A range that ends at the client's "now" has ended by the time that it arrives. */
enum { SAMPLE_MS = 200, LATE_SECONDS = 5 };

static int
read_bound(struct exchange *x, const char *key, int64_t *seconds)
{
	const char *text = sbx_json_str(x->query, key);

	if (text == NULL || sbx_parse_int(text, 0, INT64_MAX >> 1, seconds, &x->e) == 0)
		return 0;
	return sbx_refuse(&x->e, SBX_INVALID, "%s: %s", key, x->e.msg);
}

static int64_t
figure(json_object *stats, const char *key)
{
	int64_t n = sbx_json_int(stats, key, 0);

	return n > 0 ? n : 0;
}

static json_object *
sample(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("stats"), *detail = describe_detail(x->record);
	SBX_AUTOPUT json_object *before = NULL, *after = NULL;

	if (agent_call(x, request, &before) == -1)
		return NULL;

	int64_t began = sbx_now();
	usleep(SAMPLE_MS * 1000);
	if (agent_call(x, request, &after) == -1)
		return NULL;

	json_object *o = sbx_json_object();
	int64_t now = sbx_wall_clock(), cpus = sbx_json_int(detail, "cpuCount", 1);
	double share = (double)(figure(after, "cpu_ms") - figure(before, "cpu_ms")) /
	    (double)((sbx_now() - began) * cpus);
	set_instant(o, "timestamp", now);
	sbx_json_set_int(o, "timestampUnix", now / 1000);
	sbx_json_set_int(o, "cpuCount", cpus);
	sbx_json_set(o, "cpuUsedPct",
	    sbx_must(json_object_new_double(share > 0 ? 100 * SBX_MIN(share, 1) : 0)));
	sbx_json_set_int(o, "memUsed", figure(after, "memory_bytes"));
	sbx_json_set_int(o, "memTotal", sbx_json_int(detail, "memoryMB", 0) * SBX_MIB);
	sbx_json_set_int(o, "memCache", 0);
	sbx_json_set_int(o, "diskUsed", figure(after, "disk_bytes"));
	sbx_json_set_int(o, "diskTotal", figure(after, "disk_size"));
	return o;
}

int
get_metrics(struct exchange *x)
{
	int64_t now = sbx_wall_clock() / 1000, start = 0, end = now, unused;
	json_object *present = NULL;

	if (read_page(x, " start end ", &unused) == -1 || read_bound(x, "start", &start) == -1 ||
	    read_bound(x, "end", &end) == -1 || (x->record = sandbox_load(x->id, &x->e)) == NULL)
		return -1;
	if (sbx_json_is(x->record, "state", "running") && start <= now && now <= end + LATE_SECONDS &&
	    (present = sample(x)) == NULL && x->status != MHD_HTTP_BAD_GATEWAY)
		return -1;

	json_object *samples = sbx_json_array();
	if (present != NULL)
		sbx_json_append(samples, present);
	return reply_json(x, MHD_HTTP_OK, samples);
}

int
get_prometheus(struct exchange *x)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	if (sbx_call_tool((char *[]){ "sbx-ls", "--prometheus", NULL }, -1, -1, &o, &x->e) == -1 &&
	    o.out.len == 0)
		return -1;
	sbx_buf_puts(&o.out, "\n");
	return reply_bytes(x, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", o.out.data, o.out.len);
}
