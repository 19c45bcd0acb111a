/* Settings for a sandbox that runs already. So a pool's member can have them too, and none is in an argv. */
#include "sbx-boot/keeper/internal.h"
#include "spec/env.h"
#include "spec/labels.h"
#include "wire/message.h"

/* A snapshot takes the settings along, and its clones start from them. */
static int
set_environment(struct sbx_keeper *k, json_object *given, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("environment");
	SBX_AUTOLIST struct sbx_list env = { 0 }, added = { 0 };

	if (sbx_keeper_is_paused(k))
		return sbx_refuse(e, SBX_DENIED, SBX_IS_PAUSED);
	if (sbx_json_words(k->settings, "env", &env, e) == -1 ||
	    sbx_json_words(given, "env", &added, e) == -1)
		return -1;
	for (size_t i = 0; i < added.len; i++)
		sbx_env_put(&env, added.items[i]);
	sbx_json_set(k->settings, "env", sbx_json_words_of(&env));
	if (sbx_json_str(given, "fs_root") != NULL) {
		sbx_json_unset(k->settings, "fs_root");
		sbx_json_copy(k->settings, given, "fs_root");
	}
	sbx_json_merge(request, k->settings);
	return sbx_machine_call(&k->machine, request, e);
}

static bool
has_word(json_object *words, json_object *word)
{
	for (size_t i = 0; i < sbx_json_length(words); i++)
		if (json_object_equal(json_object_array_get_idx(words, i), word))
			return true;
	return false;
}

/* Returns whether the policy has changed. */
static bool
add_denials(json_object *policy, json_object *rules)
{
	if (sbx_json_length(rules) == 0)
		return false;
	if (sbx_json_length(sbx_json_get(policy, "deny")) == 0)
		sbx_json_set(policy, "deny", sbx_json_array());

	json_object *denied = sbx_json_get(policy, "deny");
	size_t before = sbx_json_length(denied);
	for (size_t i = 0; i < sbx_json_length(rules); i++)
		if (!has_word(denied, json_object_array_get_idx(rules, i)))
			sbx_json_append(denied, json_object_get(json_object_array_get_idx(rules, i)));
	return sbx_json_length(denied) > before;
}

static int
set_network(struct sbx_keeper *k, json_object *request, int room, struct sbx_error *e)
{
	json_object *given = sbx_json_get(request, "policy"), *rules = sbx_json_get(request, "deny");

	if (sbx_json_bool(request, "off")) {
		sbx_keeper_cut_off(k);
		return 0;
	}
	if (given != NULL && !json_object_is_type(given, json_type_object))
		return sbx_refuse(e, SBX_INVALID, "\"policy\" is not an object");
	if (given == NULL &&
	    (sbx_json_length(rules) == 0 || sbx_json_get(k->machine.record, "egress") == NULL))
		return 0;

	SBX_AUTOPUT json_object *policy = given != NULL ? json_object_get(given) : sbx_keeper_policy(k, e);
	if (policy == NULL)
		return -1;
	return add_denials(policy, rules) || given != NULL ?
	    sbx_keeper_set_policy(k, policy, request, room, e) :
	    0;
}

static int
apply(struct sbx_keeper *k, json_object *request, int policy_room, struct sbx_error *e)
{
	json_object *record = k->machine.record, *labels = sbx_json_get(request, "labels");
	int64_t ms = 0, renewal = 0;

	if (sbx_keeper_duration(request, "ms", &ms, e) == -1 ||
	    sbx_keeper_duration(request, "auto_pause_ms", &renewal, e) == -1 ||
	    (labels != NULL && sbx_labels_check(labels, e) == -1) ||
	    (sbx_json_get(request, "env") != NULL && set_environment(k, request, e) == -1) ||
	    set_network(k, request, policy_room, e) == -1)
		return -1;
	if (labels != NULL)
		sbx_json_copy(record, request, "labels");
	if (renewal != 0)
		sbx_json_set_int(record, "auto_pause_ms", renewal);
	sbx_json_copy(record, request, "auto_pause_files");
	if (ms != 0)
		sbx_keeper_set_ttl(k, ms);
	if (sbx_json_get(request, "gateway") != NULL && sbx_json_get(record, "gateway") == NULL)
		sbx_json_set(record, "gateway", sbx_json_object());
	sbx_json_merge(sbx_json_get(record, "gateway"), sbx_json_get(request, "gateway"));
	return 0;
}

int
sbx_keeper_configure(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;
	struct sbx_error later;

	if (sbx_keeper_take_room(k, v->request, &room, e) == -1)
		return -1;

	int result = apply(k, v->request, room.policy, e);
	if (sbx_keeper_store_in(k, room.record, result == 0 ? e : &later) == -1 || result == -1)
		return -1;
	return sbx_keeper_reply_state(k, v, true);
}
