#include "sbx-ls/metrics.h"

#include <string.h>

#include "pool/pool.h"
#include "state/home.h"
#include "team/catalog.h"

static void
add_heading(struct sbx_buf *out, const char *name, const char *type, const char *help)
{
	sbx_buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void
add_labels(struct sbx_buf *out, json_object *record)
{
	static const char *const keys[] = { "id", "name", "provider", "image" };

	for (size_t i = 0; i < SBX_COUNT(keys); i++) {
		const char *value = sbx_json_str(record, keys[i]);

		sbx_buf_printf(out, "%s%s=\"", i == 0 ? "{" : ",", keys[i]);
		for (; value != NULL && *value != '\0'; value++) {
			if (*value == '"' || *value == '\\' || *value == '\n')
				sbx_buf_puts(out, "\\");
			sbx_buf_add(out, *value == '\n' ? "n" : value, 1);
		}
		sbx_buf_puts(out, "\"");
	}
	sbx_buf_puts(out, "}");
}

static void
add_counts(json_object *records, struct sbx_buf *out)
{
	add_heading(out, "sbx_sandboxes", "gauge", "Sandboxes in each state.");
	for (const char *const *state = sbx_states; *state != NULL; state++) {
		size_t count = 0;

		for (size_t i = 0; i < sbx_json_length(records); i++)
			count += sbx_json_is(json_object_array_get_idx(records, i), "state", *state);
		sbx_buf_printf(out, "sbx_sandboxes{state=\"%s\"} %zu\n", *state, count);
	}
}

static void
add_starts(json_object *pools, struct sbx_buf *out)
{
	add_heading(out, "sbx_pool_start_seconds", "summary", "Time from a take to its record.");
	SBX_JSON_EACH(pools, pool) {
		SBX_JSON_EACH(sbx_json_get(pool.val, "starts"), source) {
			sbx_buf_printf(out, "sbx_pool_start_seconds_sum{pool=\"%s\",source=\"%s\"} %.15g\n",
			    pool.key, source.key, (double)sbx_json_int(source.val, "total_us", 0) / 1e6);
			sbx_buf_printf(out, "sbx_pool_start_seconds_count{pool=\"%s\",source=\"%s\"} %lld\n",
			    pool.key, source.key, (long long)sbx_json_int(source.val, "count", 0));
		}
	}
}

static bool
is_of_team(const char *name, const char *team)
{
	SBX_AUTOPOOL struct sbx_pool pool = SBX_NO_POOL;
	struct sbx_error ignored;

	if (sbx_pool_open(&pool, name, 0, &ignored) == -1)
		return false;
	/* The pool of a built template may be any team's. */
	return sbx_catalog_is_store_name(name) ? sbx_json_is(pool.config, "team", team) :
						 strcmp(sbx_team_of(pool.config), team) == 0;
}

/* A pool's name has nothing in it to escape. */
static int
add_pools(const char *team, struct sbx_buf *out, struct sbx_error *e)
{
	static const char *const metrics[][4] = {
		{ "sbx_pool_size", "gauge", "Sandboxes that the pool is filled to.", "size" },
		{ "sbx_pool_ready", "gauge", "Sandboxes that can be taken.", "ready" },
		{ "sbx_pool_hits_total", "counter", "Takes that found a sandbox ready.", "hits" },
		{ "sbx_pool_misses_total", "counter", "Takes that found the pool empty.", "misses" },
	};
	SBX_AUTOPUT json_object *pools = sbx_json_object();
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (sbx_home_names("pools", &names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		if (team != NULL && !is_of_team(names.items[i], team))
			continue;

		json_object *status = sbx_pool_status(names.items[i], e);
		if (status != NULL)
			sbx_json_set(pools, names.items[i], status);
		else if (e->code != SBX_NOT_FOUND)
			return -1;
	}
	for (size_t m = 0; m < SBX_COUNT(metrics); m++) {
		add_heading(out, metrics[m][0], metrics[m][1], metrics[m][2]);
		SBX_JSON_EACH(pools, pool)
			sbx_buf_printf(out, "%s{pool=\"%s\"} %lld\n", metrics[m][0], pool.key,
			    (long long)sbx_json_int(pool.val, metrics[m][3], 0));
	}
	add_starts(pools, out);
	return 0;
}

int
sbx_metrics_format(json_object *records, const char *team, struct sbx_buf *out, struct sbx_error *e)
{
	static const struct {
		const char *name, *type, *help, *figure;
		double scale;
	} metrics[] = {
		{ "sbx_sandbox_processes", "gauge", "Processes in the sandbox.", "processes", 1 },
		{ "sbx_sandbox_memory_bytes", "gauge", "Their memory.", "memory_bytes", 1 },
		{ "sbx_sandbox_cpu_seconds", "gauge", "CPU time of live processes and finished commands.",
		    "cpu_ms", 1000 },
	};

	add_counts(records, out);
	for (size_t m = 0; m < SBX_COUNT(metrics); m++) {
		add_heading(out, metrics[m].name, metrics[m].type, metrics[m].help);
		for (size_t i = 0; i < sbx_json_length(records); i++) {
			json_object *record = json_object_array_get_idx(records, i);
			int64_t value = sbx_json_int(sbx_json_get(record, "stats"), metrics[m].figure, -1);

			if (value == -1)
				continue;
			sbx_buf_puts(out, metrics[m].name);
			add_labels(out, record);
			sbx_buf_printf(out, " %.15g\n", (double)value / metrics[m].scale);
		}
	}
	return add_pools(team, out, e);
}
