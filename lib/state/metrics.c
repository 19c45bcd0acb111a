#include "state/metrics.h"

#include "state/sandbox.h"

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

void
sbx_metrics_format(json_object *records, struct sbx_buf *out)
{
	static const struct {
		const char *name, *type, *help, *figure;
		double scale;
	} metrics[] = {
		{ "sbx_sandbox_processes", "gauge", "Processes in the sandbox.", "processes", 1 },
		{ "sbx_sandbox_memory_bytes", "gauge", "Their resident memory.", "memory_bytes", 1 },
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
}
