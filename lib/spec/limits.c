#include "spec/limits.h"

#include <stdio.h>

#include "base/units.h"
#include "spec/spec.h"

static struct sbx_limit
limit_of(json_object *spec, const char *key)
{
	return (struct sbx_limit){ .value = sbx_spec_int(spec, key), .asked = sbx_spec_has(spec, key) };
}

struct sbx_limits
sbx_limits_of(json_object *spec)
{
	struct sbx_limit millicpus = limit_of(spec, "limits.millicpus");

	if (!millicpus.asked)
		millicpus.value = sbx_spec_int(spec, "usual_millicpus");
	return (struct sbx_limits){ .millicpus = millicpus,
		.memory = limit_of(spec, "limits.memory"),
		.pids = limit_of(spec, "limits.pids"),
		.disk = limit_of(spec, "limits.disk") };
}

void
sbx_limits_describe(const struct sbx_limits *limits, json_object *o)
{
	double cpus = (double)limits->millicpus.value / 1000;
	char text[24];

	snprintf(text, sizeof(text), "%.7g", cpus);
	if (limits->millicpus.value != 0)
		sbx_json_set(o, "cpus", sbx_must(json_object_new_double_s(cpus, text)));
	if (limits->memory.value != 0)
		sbx_json_set_int(o, "memory", limits->memory.value);
	if (limits->pids.value != 0)
		sbx_json_set_int(o, "pids", limits->pids.value);
	if (limits->disk.value != 0)
		sbx_json_set_int(o, "disk", limits->disk.value);
}

void
sbx_limits_record(const struct sbx_limits *limits, json_object *record)
{
	const struct {
		const char *name;
		const struct sbx_limit *limit;
	} all[] = { { "cpus", &limits->millicpus }, { "memory", &limits->memory }, { "pids", &limits->pids },
		{ "disk", &limits->disk } };
	json_object *held_by = sbx_json_object();

	sbx_limits_describe(limits, sbx_json_get(record, "limits"));
	for (size_t i = 0; i < SBX_COUNT(all); i++)
		if (all[i].limit->value != 0 && all[i].limit->held_by != NULL)
			sbx_json_set_str(held_by, all[i].name, all[i].limit->held_by);
	sbx_json_set(record, "held_by", held_by);
}

int64_t
sbx_disk_inodes(int64_t bytes)
{
	return bytes / (bytes < SBX_GIB ? 8192 : 16384);
}

int64_t
sbx_shm_bytes(const struct sbx_limits *limits)
{
	return (limits->memory.value != 0 ? limits->memory.value : sbx_limits_of(NULL).memory.value) / 2;
}
