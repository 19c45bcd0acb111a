/* How long a team's sandbox may run after it was started or resumed. */
#include "admission.h"
#include "base/units.h"

int
check_lifetime(const char *team, int64_t ms, struct sbx_error *e)
{
	struct sbx_amounts quota;

	if (sbx_quota_load(team, &quota, e) == -1)
		return -1;
	if (ms <= quota.of[SBX_LIFETIME])
		return 0;
	return sbx_refuse(e, SBX_INVALID, "the timeout is %lld s, and the team's quota of lifetime is %lld s",
	    (long long)(ms / 1000), (long long)(quota.of[SBX_LIFETIME] / 1000));
}

int
fit_lifetime(const char *id, json_object *request, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sandbox_load(id, e);
	struct sbx_amounts quota;

	if (record == NULL || sbx_quota_load(sbx_team_of(record), &quota, e) == -1)
		return -1;

	int64_t left = quota.of[SBX_LIFETIME], asked = sbx_json_int(request, "ms", 0);
	if (left == SBX_NO_QUOTA)
		return 0;
	/* A resume's time counts only if it does resume the sandbox. */
	if (sbx_json_is(record, "state", "running") && !sbx_json_is(request, "op", "resume"))
		left -= sbx_wall_clock() - sbx_json_int(record, "resumed_ms", started_at(record));
	/* To a keeper 0 means never. */
	if (asked == 0 || asked > left)
		sbx_json_set_int(request, "ms", left > 0 ? left : 1);
	return 0;
}
