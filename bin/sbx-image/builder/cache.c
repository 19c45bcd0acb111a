#include "sbx-image/builder/cache.h"

#include <nettle/sha2.h>
#include <string.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "image/steps.h"
#include "state/home.h"

/* A sync for each step would cost more than most steps. So one holds for this boot, until it says SYNCED. */
#define TRUST_FILE "cached"
#define SYNCED "synced"

/* To be raised when the same step would make other files. */
enum { RULES = 1 };

static const char *scope;

void
sbx_cache_set_scope(const char *text)
{
	scope = text;
}

void
sbx_cache_name(const struct sbx_stack *s, json_object *deed, char name[SBX_NAME_SIZE])
{
	SBX_AUTOPUT json_object *key = SBX_OBJECT(SBX_INT("rules", RULES),
	    SBX_BOOL("several", s->ids.several),
	    SBX_STR("parent", s->count > 0 ? s->versions[s->count - 1] : ""), { "deed", deed },
	    SBX_STR("scope", scope));
	unsigned char sum[SBX_STEP_KEY_BYTES];
	struct sha256_ctx ctx;
	size_t len;
	const char *text = sbx_json_text(key, &len);

	sha256_init(&ctx);
	sha256_update(&ctx, len, (const uint8_t *)text);
	sha256_digest(&ctx, sizeof(sum), sum);
	sbx_hex(stpcpy(name, SBX_STEP_PREFIX), sum, sizeof(sum));
}

static bool
is_trusted(int version)
{
	SBX_AUTOBUF struct sbx_buf said = { 0 }, boot = { 0 };
	struct sbx_error e;

	return sbx_read_file(version, TRUST_FILE, 64, &said, &e) == 0 && said.len > 0 &&
	    (strcmp(said.data, SYNCED) == 0 || (sbx_boot_id(&boot) && strcmp(said.data, boot.data) == 0));
}

bool
sbx_cache_take(struct sbx_maker *m, const char *name)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };
	struct sbx_error absent;

	if (sbx_version_open(&v, name, &absent) == -1 || !is_trusted(v.dir) ||
	    sbx_maker_take_version(m, &v, &absent) == -1)
		return false;
	sbx_step_touch(name);
	return true;
}

int
sbx_cache_keep(struct sbx_maker *m, const char *name, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf boot = { 0 };

	if (sbx_boot_id(&boot) && sbx_create_file(m->holder.dir, TRUST_FILE, 0600, boot.data, e) == -1)
		return -1;
	return sbx_version_name(&m->holder, name, false, e);
}

void
sbx_cache_vouch(const char *version)
{
	struct sbx_error only_a_miss;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &only_a_miss);
	SBX_AUTOCLOSE int dir = openat(home, version, SBX_O_DIR);

	if (dir != -1)
		sbx_publish(dir, TRUST_FILE, SYNCED, 0, &only_a_miss);
}
