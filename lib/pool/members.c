#include <signal.h>
#include <string.h>
#include <time.h>

#include "base/io.h"
#include "base/program.h"
#include "base/remove.h"
#include "base/text.h"
#include "boot/env.h"
#include "boot/launch.h"
#include "boot/settings.h"
#include "client/connect.h"
#include "pool/pool.h"
#include "provider/provider.h"
#include "record/cancel.h"
#include "record/record.h"
#include "state/home.h"
#include "state/leftovers.h"
#include "wire/message.h"

static int64_t
microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Returns its record, and the connection on which to keep it. boot may be NULL. */
static json_object *
claim(const char *id, const struct sbx_boot *boot, int owner, int *keeper, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(id), *request = sbx_request_new("take");

	if (boot != NULL) {
		sbx_json_set_str(request, "name", boot->name);
		sbx_json_set(request, "labels", json_object_get(boot->labels));
		if (boot->asked_ttl)
			sbx_json_set_int(request, "ms", boot->ttl_ms);
	}
	return sbx_order_keeper(record, (struct sbx_order){ request, false, owner }, keeper, e);
}

/* It is taken first, so that one that somebody else has just got is left alone. */
static int
retire(const struct sbx_pool *p, const char *id, struct sbx_error *e)
{
	int keeper;
	SBX_AUTOPUT json_object *record = claim(id, NULL, -1, &keeper, e);

	if (record != NULL)
		sbx_keeper_dismiss(keeper, false);
	else if (e->code == SBX_TIMEOUT ||
	    (e->errnum != 0 && e->code != SBX_NOT_FOUND && e->code != SBX_DISCONNECTED))
		return sbx_refuse(e, e->code, "%s: %s", id, e->msg);
	else if (sbx_is_id(id))
		sbx_sandbox_collect(id, e);
	unlinkat(p->ready, id, 0);
	return 0;
}

/* Ends all members but so many good ones, and returns how many of those there are. */
static int64_t
thin_out(const struct sbx_pool *p, int64_t most, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char stamp[SBX_STAMP_SIZE];
	int64_t kept = 0;

	if (sbx_list_dir(p->ready, ".", &ids, e) == -1 || (most > 0 && sbx_pool_stamp(p, stamp, e) == -1))
		return -1;
	for (size_t i = 0; i < ids.len; i++) {
		int good = kept < most ? sbx_pool_is_ready(p, ids.items[i], stamp, e) : 0;

		if (good == -1 || (good == 0 && retire(p, ids.items[i], e) == -1))
			return -1;
		kept += good;
	}
	return kept;
}

/* Gives boot what it lacks of the pool's options. */
static int
take_options(struct sbx_boot *boot, json_object *config, struct sbx_error *e)
{
	const char *isolation = sbx_json_str(config, "min_isolation");

	boot->provider = sbx_json_str(config, "provider");
	boot->from = sbx_json_str(config, "from");
	if (!boot->asked_ttl)
		boot->ttl_ms = sbx_json_int(config, "ttl_ms", boot->ttl_ms);
	if (sbx_parse_isolation(isolation != NULL ? isolation : "", &boot->min_isolation, e) == -1)
		return -1;
	return sbx_settings_apply(boot, sbx_json_get(config, "settings"), false, e);
}

static int
start_members(const char *name, json_object *config, int64_t count, const struct sbx_cli *cli, char *argv[],
    struct sbx_error *e)
{
	SBX_AUTO(sbx_boot_free) struct sbx_boot boot;

	sbx_boot_init(&boot);
	if (take_options(&boot, config, e) == -1)
		return -1;
	boot.count = count;
	boot.pool = name;
	boot.pool_spec = sbx_json_str(config, "spec");
	if (boot.pool_spec == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "pool %s is damaged: drain it", name);
	return count > 0 ? sbx_launch_own(&boot, cli, argv) : SBX_EXIT_OK;
}

static int
top_up(const struct sbx_pool *p, const struct sbx_cli *cli, char *argv[], struct sbx_error *e)
{
	int64_t size = sbx_json_int(p->config, "size", 0), ready = thin_out(p, size, e);

	return ready == -1 ? -1 : start_members(p->name, p->config, size - ready, cli, argv, e);
}

static json_object *
new_config(struct sbx_boot *boot, const char *keep, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *config = sbx_json_object();
	enum sbx_isolation isolation;

	if (boot->inherit_env)
		json_object_put(sbx_env_inherit(&boot->env));

	SBX_AUTOPUT json_object *asked = sbx_settings_of(boot);
	const char *text = sbx_json_text(asked, NULL);
	sbx_json_set_int(config, "format", SBX_FORMAT);
	/* A copy, since resolving adds the snapshot's labels to boot's. */
	sbx_json_set(config, "settings", sbx_json_parse(text, strlen(text), e));

	const struct sbx_provider *provider = sbx_provider_own(boot, e);
	if (provider == NULL || sbx_provider_check(provider, boot, true, &isolation, e) == -1)
		return NULL;
	sbx_json_set_str(config, "provider", provider->name);
	sbx_json_set_str(config, "from", boot->from);
	sbx_json_set_str(config, "keep", keep);
	sbx_json_set_str(config, "image", boot->from == NULL ? boot->image : NULL);
	sbx_json_set_str(config, "min_isolation", sbx_isolation_name(boot->min_isolation));
	sbx_json_set_int(config, "ttl_ms", boot->ttl_ms);
	return json_object_get(config);
}

static int
store_config(const struct sbx_pool *p, json_object *config, struct sbx_error *e)
{
	return sbx_publish(p->dir, SBX_POOL_FILE, sbx_json_text(config, NULL), SBX_PUBLISH_SYNC, e);
}

static int
remove_pool(const struct sbx_pool *p, struct sbx_error *e)
{
	SBX_AUTOCLOSE int pools = sbx_home_open("pools", e);

	return pools == -1 || (p->ready != -1 && thin_out(p, 0, e) == -1) ?
	    -1 :
	    sbx_remove_tree(pools, p->name, 0, e);
}

/*
 * A new "spec" makes the members out of date, so it is stored only once one member has started with it, and
 * a mistake costs the pool nothing. A new pool has nothing to lose, and must list its first member.
 */
static int
change_options(struct sbx_pool *p, json_object *config, const struct sbx_cli *cli, char *argv[],
    struct sbx_error *e)
{
	char spec[SBX_NAME_SIZE];
	struct sbx_error ignored;

	sbx_random_name(spec, SBX_ID_LENGTH);
	sbx_json_set_str(config, "spec", spec);

	int result = p->config == NULL ? store_config(p, config, e) : 0;
	if (result == 0)
		result = start_members(p->name, config, 1, cli, argv, e);
	if (result != 0 && p->config == NULL)
		remove_pool(p, &ignored);
	return result == 0 && p->config != NULL ? store_config(p, config, e) : result;
}

int
sbx_pool_fill(const char *name, struct sbx_boot *boot, const char *keep, const struct sbx_cli *cli,
    char *argv[], struct sbx_error *e)
{
	SBX_AUTOPOOL struct sbx_pool p = SBX_NO_POOL;
	SBX_AUTOSNAPSHOT struct sbx_snapshot kept = SBX_NO_SNAPSHOT;
	SBX_AUTOPUT json_object *config = new_config(boot, keep, e);
	int result = 0;

	/* boot and kept hold their snapshots until the config says that they feed a pool. */
	if (config == NULL || (keep != NULL && sbx_snapshot_open(&kept, keep, e) == -1) ||
	    sbx_pool_open(&p, name, SBX_POOL_LOCK | SBX_POOL_MAKE | SBX_POOL_DAMAGED, e) == -1)
		return -1;
	sbx_json_copy(config, p.config, "spec");
	sbx_json_copy(config, p.config, "size");

	bool same = json_object_equal(config, p.config);
	sbx_json_set_int(config, "size", boot->count);
	if (!same)
		result = change_options(&p, config, cli, argv, e);
	else if (!json_object_equal(config, p.config))
		result = store_config(&p, config, e);
	sbx_json_putp(&p.config);
	p.config = json_object_get(config);
	return result == 0 ? top_up(&p, cli, argv, e) : result;
}

void
sbx_pool_refill(const char *name, char *argv[])
{
	struct sbx_pool p = SBX_NO_POOL;
	struct sbx_error e;

	if (fork() != 0)
		return;
	sbx_close_others(NULL, 0);
	setsid();
	if (sbx_drop_stdio(&e) == 0 && sbx_pool_open(&p, name, SBX_POOL_LOCK, &e) == 0)
		top_up(&p, &(struct sbx_cli){ .jobs = 1 }, argv, &e);
	_exit(0);
}

int
sbx_pool_drain(const char *name, struct sbx_error *e)
{
	SBX_AUTOPOOL struct sbx_pool p = SBX_NO_POOL;

	return sbx_pool_open(&p, name, SBX_POOL_LOCK | SBX_POOL_DAMAGED, e) == -1 ? -1 : remove_pool(&p, e);
}

struct taker {
	struct sbx_pool pool;
	struct sbx_boot *boot;
	const struct sbx_cli *cli;
	int owner;
	int64_t began;
};

/* Returns 1 with the record printed, 0 if another must be tried, or -1. */
static int
take_member(struct taker *t, const char *id, struct sbx_error *e)
{
	int keeper;
	SBX_AUTOPUT json_object *record = claim(id, t->boot, t->owner, &keeper, e);

	if (record == NULL)
		return e->code == SBX_EXISTS || e->code == SBX_INVALID || e->code == SBX_LIMIT ? -1 : 0;
	sbx_json_set_str(record, "source", "pool");

	bool printed = sbx_record_print(record, t->cli->output, e) == 0;
	sbx_keeper_dismiss(keeper, printed);
	if (!printed)
		return -1;
	sbx_pool_count(&t->pool, "pool", 1, microseconds() - t->began);
	t->began = microseconds();
	return 1;
}

/* Takers start at different places, so that few of them ask the same keeper. */
static int
take_members(struct taker *t, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char stamp[SBX_STAMP_SIZE];

	if (sbx_list_dir(t->pool.ready, ".", &ids, e) == -1 || sbx_pool_stamp(&t->pool, stamp, e) == -1)
		return -1;
	for (size_t n = 0, first = (size_t)getpid(); n < ids.len && t->boot->count > 0; n++) {
		const char *id = ids.items[(first + n) % ids.len];
		int taken = sbx_pool_is_ready(&t->pool, id, stamp, e) == 1 ? take_member(t, id, e) : 0;

		if (taken == -1 || (taken < t->boot->count && sbx_cancel_check(e) == -1))
			return -1;
		t->boot->count -= taken;
	}
	return 0;
}

static int
fall_back(struct taker *t, bool allowed, char *argv[])
{
	struct sbx_boot *boot = t->boot;
	struct sbx_error e;
	int status = SBX_EXIT_OK;

	sbx_error_set(&e, SBX_LIMIT, "pool %s is empty", t->pool.name);
	if (allowed && take_options(boot, t->pool.config, &e) == 0) {
		boot->source = boot->from != NULL ? "snapshot" : "cold";
		status = sbx_launch_own(boot, t->cli, argv);
	} else {
		for (int64_t i = 0; i < boot->count; i++)
			status = sbx_boot_fail(t->cli, &e);
	}
	sbx_pool_count(&t->pool, status == SBX_EXIT_OK ? boot->source : NULL, boot->count,
	    microseconds() - t->began);
	return status;
}

int
sbx_pool_take(const char *name, struct sbx_boot *boot, bool fallback, const struct sbx_cli *cli, char *argv[])
{
	struct taker t = { SBX_NO_POOL, boot, cli, -1, microseconds() };
	struct sbx_error e;
	int status = SBX_EXIT_OK;

	sbx_cancel_catch(false);
	if ((boot->owner != 0 && (t.owner = sbx_boot_open_owner(boot, &e)) == -1) ||
	    sbx_pool_open(&t.pool, name, 0, &e) == -1 || take_members(&t, &e) == -1)
		status = e.errnum == EPIPE ? SBX_EXIT_FAILED : sbx_boot_fail(cli, &e);
	else if (boot->count > 0)
		status = fall_back(&t, fallback, argv);
	sbx_closep(&t.owner);
	sbx_pool_close(&t.pool);
	return status;
}
