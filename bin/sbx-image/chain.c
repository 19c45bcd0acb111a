#include "sbx-image/chain.h"

#include <string.h>

#include "image/builtin.h"

static void
chain_id(const struct sbx_manifest *m, size_t count, char id[SBX_SHA256_SIZE])
{
	memcpy(id, m->layers[0].diff_id, SBX_SHA256_SIZE);
	for (size_t i = 1; i < count; i++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		EVP_MD_CTX *hash = sbx_digest_start();

		sbx_buf_printf(&text, "%s %s", id, m->layers[i].diff_id);
		EVP_DigestUpdate(hash, text.data, text.len);
		sbx_digest_finish(hash, id);
		EVP_MD_CTX_free(hash);
	}
}

static bool
matches(json_object *entry, const struct sbx_manifest *m)
{
	int64_t count = sbx_json_int(entry, "layers", 0);
	char id[SBX_SHA256_SIZE];

	if (count < 1 || count > (int64_t)m->count)
		return false;
	chain_id(m, (size_t)count, id);
	return sbx_json_is(entry, "id", id);
}

static void
keep_entries(struct sbx_maker *maker, json_object *chain, size_t count)
{
	json_object *kept = sbx_json_array();

	for (size_t i = 0; i < count; i++)
		sbx_json_append(kept, json_object_get(json_object_array_get_idx(chain, i)));
	sbx_json_set(maker->record, SBX_IMAGE_CHAIN, kept);
}

/* Only an image with a name is sure to have all of its layers on disk. One that cannot be read is passed
 * over. */
static void
consider(struct sbx_maker *maker, const struct sbx_manifest *m, const char *name)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };
	struct sbx_stack stack = { .ids = maker->stack.ids };
	struct sbx_error ignored;

	if (sbx_version_open(&v, name, &ignored) == -1 || sbx_stack_read(&stack, v.record, &ignored) == -1)
		return;

	struct sbx_idmap ids = sbx_record_ids(v.record);
	json_object *chain = sbx_json_get(v.record, SBX_IMAGE_CHAIN);
	if (ids.several != stack.ids.several || ids.uid != stack.ids.uid || ids.gid != stack.ids.gid)
		return;
	stack.count = SBX_MIN(stack.count, sbx_json_length(chain));
	while (stack.count > 0 && !matches(json_object_array_get_idx(chain, stack.count - 1), m))
		stack.count--;

	json_object *top = stack.count > 0 ? json_object_array_get_idx(chain, stack.count - 1) : NULL;
	if (sbx_json_int(top, "layers", 0) <= maker->tally.layers)
		return;
	maker->stack = stack;
	maker->tally = (struct sbx_tally){ .max_bytes = maker->tally.max_bytes,
		.bytes = sbx_json_int(top, "bytes", 0),
		.entries = sbx_json_int(top, "entries", 0),
		.layers = sbx_json_int(top, "layers", 0),
		.skipped = sbx_json_int(top, "skipped", 0) };
	keep_entries(maker, chain, stack.count);

	struct sbx_version former = maker->holder;
	maker->holder = v;
	v = former;
}

int
sbx_chain_reuse(struct sbx_maker *maker, const struct sbx_manifest *m, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	if (sbx_image_names(&names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (!sbx_image_is_builtin(names.items[i]))
			consider(maker, m, names.items[i]);
	return sbx_tally_charge(&maker->tally, 0, 0, e);
}

void
sbx_chain_note(struct sbx_maker *maker, const struct sbx_manifest *m)
{
	const struct sbx_tally *t = &maker->tally;
	char id[SBX_SHA256_SIZE];

	chain_id(m, (size_t)t->layers, id);
	keep_entries(maker, sbx_json_get(maker->record, SBX_IMAGE_CHAIN), maker->stack.count - 1);
	sbx_json_append(sbx_json_get(maker->record, SBX_IMAGE_CHAIN),
	    SBX_OBJECT(SBX_STR("id", id), SBX_INT("layers", t->layers), SBX_INT("bytes", t->bytes),
		SBX_INT("entries", t->entries), SBX_INT("skipped", t->skipped)));
}
