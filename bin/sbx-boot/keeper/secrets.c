/*
 * A sandbox's secrets and its CA. They are in this process's memory, and in a file for as long as the sandbox
 * can outlive it. A secret that is taken away leaves its placeholder, which running programs may still have.
 */
#include <pthread.h>
#include <string.h>

#include "base/core.h"
#include "base/io.h"
#include "base/text.h"
#include "egress/proxy.h"
#include "sbx-boot/keeper/internal.h"
#include "spec/values.h"
#include "state/home.h"

enum { RANDOM_LENGTH = 32, MAX_FILE = 4 << 20 };

/* For the thread that passes out connections during an operation. */
static struct {
	pthread_mutex_t lock;
	struct sbx_list names;
} shown = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void
adopt(struct sbx_keeper *k, json_object *secrets)
{
	json_object_put(k->secrets);
	k->secrets = secrets;
	pthread_mutex_lock(&shown.lock);
	sbx_list_free(&shown.names);
	SBX_JSON_EACH(secrets, it)
		if (sbx_json_get(it.val, "value") != NULL)
			sbx_list_add(&shown.names, it.key);
	pthread_mutex_unlock(&shown.lock);
}

void
sbx_keeper_name_secrets(json_object *reply)
{
	pthread_mutex_lock(&shown.lock);
	if (shown.names.len > 0)
		sbx_json_set(reply, "secret_names", sbx_json_words_of(&shown.names));
	pthread_mutex_unlock(&shown.lock);
}

/* A value of NULL leaves only the placeholder. inherited is the one that a fork's parent has, or NULL. */
static json_object *
new_entry(const struct sbx_keeper *k, const char *name, const char *value, const char *inherited)
{
	const char *placeholder = sbx_json_str(sbx_json_get(k->secrets, name), "placeholder");
	char fresh[sizeof(SBX_PLACEHOLDER_PREFIX) + RANDOM_LENGTH] = SBX_PLACEHOLDER_PREFIX;

	sbx_random_name(fresh + strlen(SBX_PLACEHOLDER_PREFIX), RANDOM_LENGTH);
	if (placeholder == NULL)
		placeholder = inherited != NULL && strlen(inherited) == strlen(fresh) &&
			sbx_after(inherited, SBX_PLACEHOLDER_PREFIX) != NULL ?
		    inherited :
		    fresh;
	return SBX_OBJECT(SBX_STR("value", value), SBX_STR("placeholder", placeholder));
}

static json_object *
placeholders_alone(const struct sbx_keeper *k)
{
	json_object *secrets = sbx_json_object();

	SBX_JSON_EACH(k->secrets, it)
		if (!sbx_is_injected_name(it.key))
			sbx_json_set(secrets, it.key, new_entry(k, it.key, NULL, NULL));
	return secrets;
}

void
sbx_keeper_add_secrets(const struct sbx_keeper *k, json_object *message)
{
	json_object *secrets = sbx_json_object();

	SBX_JSON_EACH(k->secrets, it)
		if (sbx_json_get(it.val, "value") != NULL)
			sbx_json_copy(secrets, k->secrets, it.key);
	sbx_json_set(message, "secrets", secrets);
	if (k->authority != NULL)
		sbx_json_set(message, "authority", json_object_get(k->authority));
}

int
sbx_keeper_store_secrets(const struct sbx_keeper *k, struct sbx_error *e)
{
	if (!sbx_keeper_has_had_secrets(k) || !sbx_keeper_is_stored(k))
		return 0;

	SBX_AUTOPUT json_object *stored = SBX_OBJECT(SBX_INT("format", SBX_FORMAT),
	    { "secrets", json_object_get(k->secrets) }, { "authority", json_object_get(k->authority) });
	SBX_AUTOBUF struct sbx_buf former = { 0 };
	const char *text = sbx_json_text(stored, NULL);
	struct sbx_error absent;

	if (sbx_read_file(k->machine.dir, SBX_SECRETS_FILE, MAX_FILE, &former, &absent) == 0 &&
	    former.len > 0 && strcmp(former.data, text) == 0)
		return 0;
	return sbx_publish(k->machine.dir, SBX_SECRETS_FILE, text, SBX_PUBLISH_SYNC, e);
}

void
sbx_keeper_unstore_secrets(const struct sbx_keeper *k)
{
	if (sbx_keeper_has_had_secrets(k) && !sbx_keeper_is_stored(k))
		unlinkat(k->machine.dir, SBX_SECRETS_FILE, 0);
}

/* A sandbox whose file is damaged can still be resumed and stopped. Its proxy then fails for want of a value.
 */
void
sbx_keeper_load_secrets(struct sbx_keeper *k)
{
	struct sbx_error e;

	if (faccessat(k->machine.dir, SBX_SECRETS_FILE, F_OK, 0) == -1)
		return;
	sbx_core_hide_memory();

	SBX_AUTOPUT json_object *stored = sbx_stored_load(k->machine.dir, SBX_SECRETS_FILE, "the secrets",
	    &e);
	json_object *secrets = sbx_json_object();
	sbx_json_merge(secrets, sbx_json_get(stored, "secrets"));
	adopt(k, secrets);
	k->authority = json_object_get(sbx_json_get(stored, "authority"));
}

static json_object *
choose(const struct sbx_keeper *k, const struct sbx_list *names, json_object *given, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *secrets = placeholders_alone(k), *valued = sbx_json_object();

	for (size_t i = 0; i < names->len; i++) {
		const char *name = names->items[i];
		json_object *entry = sbx_json_get(sbx_json_get(given, name) != NULL ? given : k->secrets,
		    name);

		entry = new_entry(k, name, sbx_json_str(entry, "value"), sbx_json_str(entry, "placeholder"));
		/* No command runs in a pool's member before its taker has brought the values. */
		if (k->state == SBX_KEEPER_POOLED)
			sbx_json_set_str(entry, "value", sbx_json_str(entry, "placeholder"));
		sbx_json_set(secrets, name, entry);
		if (!sbx_is_injected_name(name) || sbx_json_get(entry, "value") != NULL)
			sbx_json_copy(valued, secrets, name);
	}
	return sbx_values_check(valued, e) == 0 ? json_object_get(secrets) : NULL;
}

int
sbx_keeper_hold_secrets(struct sbx_keeper *k, json_object *policy, json_object *request, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (k->authority == NULL)
		k->authority = json_object_get(sbx_json_get(request, "authority"));
	sbx_secret_names(policy, &names);
	if (sbx_json_words(policy, "inject_secret", &names, e) == -1)
		return -1;
	if (names.len == 0 && k->secrets == NULL)
		return 0;
	sbx_core_hide_memory();

	json_object *secrets = choose(k, &names, sbx_json_get(request, "secrets"), e);
	if (secrets == NULL)
		return -1;

	json_object *former = json_object_get(k->secrets);
	adopt(k, secrets);
	if (sbx_keeper_store_secrets(k, e) == -1) {
		adopt(k, former);
		return -1;
	}
	json_object_put(former);
	return 0;
}

/* The values leave the disk even if it is full. */
void
sbx_keeper_drop_secrets(struct sbx_keeper *k)
{
	struct sbx_error e;

	if (k->secrets == NULL)
		return;
	adopt(k, placeholders_alone(k));
	unlinkat(k->machine.dir, SBX_SECRETS_FILE, 0);
	sbx_keeper_store_secrets(k, &e);
}
