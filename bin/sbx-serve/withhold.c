#include "withhold.h"

#include <string.h>

#include "token/seed.h"
#include "volumes.h"

bool
holds_secret(const struct secrets *s, const char *text)
{
	return strstr(text, s->token) != NULL || strstr(text, s->traffic) != NULL || holds_api_key(text);
}

static bool
could_hold_token(const char *text)
{
	for (size_t run; *text != '\0'; text += run > 0 ? run : 1)
		if ((run = strspn(text, "0123456789abcdef")) >= SBX_TOKEN_SIZE - 1)
			return true;
	return false;
}

/* In doubt, it does. */
static bool
holds_any_token(const char *text)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	struct sbx_error ignored;
	struct secrets s;

	if (sbx_sandbox_list(&ids, false, &ignored) == -1 || sbx_seed_load(&seed, &ignored) == -1)
		return true;
	for (size_t i = 0; i < ids.len; i++) {
		sbx_token_derive(seed.text, ids.items[i], s.token);
		sbx_traffic_token_derive(seed.text, ids.items[i], s.traffic);
		if (strstr(text, s.token) != NULL || strstr(text, s.traffic) != NULL)
			return true;
	}
	return false;
}

bool
is_secret_header(const struct secrets *s, const char *name, const char *value)
{
	bool for_tokens = strcasecmp(name, "X-Access-Token") == 0 || strcasecmp(name, "X-API-Key") == 0;

	if (holds_secret(s, value))
		return true;
	if (strcasecmp(name, "Authorization") == 0)
		return could_hold_token(value) && holds_volume_token(value);
	return for_tokens && could_hold_token(value) && holds_any_token(value);
}
