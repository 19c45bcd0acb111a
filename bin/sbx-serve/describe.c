/* A sandbox's record, as the control plane shows it. */
#include <string.h>
#include <sys/sysinfo.h>

#include "base/units.h"
#include "upkeep.h"
#include "vault.h"

/* The end of a sandbox that has none. Python cannot add a time zone to the last day of its calendar. */
#define NO_END "9999-01-01T00:00:00Z"

int64_t
started_at(json_object *record)
{
	const char *created = sbx_json_str(record, "created");
	struct sbx_error e;
	int64_t ms = 0;

	if (created != NULL)
		sbx_parse_time(created, &ms, &e);
	return sbx_json_int(settings_of(record), "started_ms", ms);
}

const char *
template_of(json_object *record)
{
	const char *names[] = { sbx_json_str(settings_of(record), "template"), sbx_json_str(record, "pool"),
		sbx_json_str(record, "snapshot"), sbx_json_str(record, "image") };

	for (size_t i = 0; i < SBX_COUNT(names); i++)
		if (names[i] != NULL)
			return names[i];
	return "";
}

void
set_instant(json_object *o, const char *key, int64_t ms)
{
	char text[SBX_TIME_SIZE];

	sbx_format_instant(text, ms / 1000, ms % 1000, 3);
	sbx_json_set_str(o, key, text);
}

/* With a domain, an SDK that lacks E2B_SANDBOX_URL still sends no token to E2B. */
static json_object *
describe(json_object *record)
{
	json_object *o = sbx_json_object();

	sbx_json_set_str(o, "sandboxID", sbx_json_str(record, "id"));
	sbx_json_set_str(o, "templateID", template_of(record));
	sbx_json_set_str(o, "alias", template_of(record));
	sbx_json_set_str(o, "clientID", "sbx");
	sbx_json_set_str(o, "envdVersion", ENVD_VERSION);
	sbx_json_set_str(o, "domain", config.domain.data);
	return o;
}

json_object *
describe_access(json_object *record, struct sbx_error *e)
{
	struct secrets s;

	if (record == NULL || secrets_of(sbx_json_str(record, "id"), &s, e) == -1)
		return NULL;

	json_object *o = describe(record);
	sbx_json_set_str(o, "envdAccessToken", s.token);
	/* Even where ports are public: it is all that the SDKs send to the interpreter's contexts. */
	sbx_json_set_str(o, "trafficAccessToken", s.traffic);
	return o;
}

/* Where there is no limit, the host is one. */
static void
add_sizes(json_object *o, json_object *limits)
{
	double cpus = json_object_get_double(sbx_json_get(limits, "cpus"));
	int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

	sbx_json_set_int(o, "cpuCount", cpus > 0 ? (int64_t)(cpus + 0.9999) : get_nprocs());
	sbx_json_set_int(o, "memoryMB", sbx_json_int(limits, "memory", memory) / SBX_MIB);
	sbx_json_set_int(o, "diskSizeMB", sbx_json_int(limits, "disk", 0) / SBX_MIB);
}

/* The SDKs need the first two keys even if they are null. */
static void
add_pause(json_object *o, json_object *record)
{
	bool files_only = sbx_json_bool(record, "files_only");

	sbx_json_set(o, "pausedRetentionSeconds", NULL);
	sbx_json_set(o, "expiresAt", NULL);
	if (sbx_json_int(settings_of(record), "retention_s", 0) > 0)
		sbx_json_set_int(o, "pausedRetentionSeconds",
		    sbx_json_int(settings_of(record), "retention_s", 0));
	if (kept_until(record) != SBX_NEVER)
		set_instant(o, "expiresAt", kept_until(record));
	if (sbx_json_is(record, "state", "paused"))
		sbx_json_set_str(o, "pauseMode", files_only ? "filesystem" : "full");
}

json_object *
describe_detail(json_object *record)
{
	json_object *o = describe(record), *settings = settings_of(record);
	json_object *network = sbx_json_object(), *lifecycle = sbx_json_object(),
		    *rules = describe_rules(record);
	const char *expires = sbx_json_str(record, "expires");

	sbx_json_copy(o, record, "state");
	set_instant(o, "startedAt", started_at(record));
	if (sbx_json_is(record, "state", "paused"))
		set_instant(o, "endAt", sbx_wall_clock());
	else
		sbx_json_set_str(o, "endAt", expires != NULL ? expires : NO_END);
	add_sizes(o, sbx_json_get(record, "limits"));
	sbx_json_set(o, "metadata", json_object_get(sbx_json_get(record, "labels")));
	add_pause(o, record);
	if (sbx_json_get(settings, "volumes") != NULL)
		sbx_json_set(o, "volumeMounts", json_object_get(sbx_json_get(settings, "volumes")));
	if (sbx_json_get(settings, "internet") != NULL)
		sbx_json_set_bool(o, "allowInternetAccess", sbx_json_bool(settings, "internet"));
	sbx_json_merge(network, sbx_json_get(settings, "outbound"));
	sbx_json_set_bool(network, "allowPublicTraffic", has_public_ports(record));
	sbx_json_set_str(network, "maskRequestHost", sbx_json_str(settings, "mask_host"));
	if (rules != NULL)
		sbx_json_set(network, "rules", rules);
	sbx_json_set(o, "network", network);
	sbx_json_set_str(lifecycle, "onTimeout",
	    sbx_json_int(record, "auto_pause_ms", 0) > 0 ? "pause" : "kill");
	sbx_json_set_bool(lifecycle, "autoResume", sbx_json_bool(settings, "auto_resume"));
	sbx_json_set(o, "lifecycle", lifecycle);
	return o;
}
