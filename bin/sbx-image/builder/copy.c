/* COPY, ADD and WORKDIR, which need no sandbox. */
#include <string.h>

#include "base/io.h"
#include "base/shared.h"
#include "image/fold.h"
#include "sbx-image/builder/build.h"
#include "sbx-image/builder/cache.h"
#include "sbx-image/builder/transfer.h"
#include "sbx-image/feeder.h"
#include "state/home.h"

struct copy {
	struct sbx_sending sending;
	const struct sbx_stack *stack; /* to copy from, or NULL */
	struct sbx_fold fold;
	int output;

	struct sbx_list sources;
	struct sbx_buf given, dest, chown, chmod;
};

static void
free_copy(struct copy *c)
{
	sbx_json_putp(&c->sending.documents);
	sbx_list_free(&c->sources);
	sbx_buf_free(&c->given);
	sbx_buf_free(&c->dest);
	sbx_buf_free(&c->chown);
	sbx_buf_free(&c->chmod);
}

static int
send_from_layers(void *arg, struct sbx_error *e)
{
	struct copy *c = arg;

	if (sbx_notes_gather_all(&c->fold.variants, &c->sending.notes, e) == -1)
		return -1;
	c->sending.origin.top = c->fold.trees;
	return sbx_transfer_send(&c->sending, c->output, e);
}

/* dir is the build's directory, or for a stage SBX_HOME. */
static int
send_files(int dir, int output, void *arg, struct sbx_error *e)
{
	struct copy *c = arg;

	if (c->stack == NULL) {
		c->sending.origin.top = (struct sbx_view){ 1, { dir } };
		return sbx_transfer_send(&c->sending, output, e);
	}
	c->output = output;

	int result = sbx_fold_open(&c->fold, c->stack, dir, e);
	result = result == 0 ? sbx_image_enter(&c->stack->ids, send_from_layers, c, e) : -1;
	sbx_fold_close(&c->fold);
	return result;
}

static int
expand_sources(struct copy *c, const struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	struct sbx_expansion how = sbx_step_expansion(step, &s->vars);
	json_object *documents = sbx_json_get(step, "documents");

	for (size_t i = 0; i < sbx_json_length(sbx_json_get(step, "sources")); i++) {
		SBX_AUTOBUF struct sbx_buf source = { 0 };

		if (sbx_expand(&how, sbx_step_word(step, "sources", i), &source, e) == -1)
			return -1;
		sbx_list_add(&c->sources, source.data);
	}
	for (size_t i = 0; i < sbx_json_length(documents); i++) {
		json_object *document = json_object_array_get_idx(documents, i);
		struct sbx_expansion within = { .vars = how.vars, .document = true };
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		if (how.escape != 0 && !sbx_json_bool(document, "quoted"))
			within.escape = how.escape;
		if (sbx_expand(&within, sbx_json_str(document, "text"), &text, e) == -1)
			return -1;

		json_object *expanded = SBX_OBJECT(SBX_STR("name", sbx_json_str(document, "name")));
		sbx_json_set_bytes(expanded, "text", text.data, text.len);
		sbx_json_append(c->sending.documents, expanded);
	}
	return 0;
}

static bool
names_directory(const char *path)
{
	const char *last = strrchr(path, '/');

	last = last != NULL ? last + 1 : path;
	return last[0] == '\0' || strcmp(last, ".") == 0;
}

static void
name_copy(const struct sbx_stack *parent, const struct sbx_placing *p, const char *digest,
    char name[SBX_NAME_SIZE])
{
	sbx_cache_name(parent,
	    SBX_OBJECT(SBX_STR("dest", p->dest), SBX_BOOL("into", p->into), SBX_STR("chown", p->chown),
		SBX_STR("chmod", p->chmod), SBX_STR("files", digest)),
	    name);
}

int
sbx_build_copy(struct sbx_build *b, struct sbx_build_stage *s, json_object *step,
    const struct sbx_build_stage *from, struct sbx_error *e)
{
	SBX_AUTOSHARED void *digest = sbx_shared_new(SBX_DIGEST_SIZE);
	SBX_AUTO(free_copy)
	struct copy c = { .stack = from != NULL ? &from->maker.stack : NULL,
		.sending = { .origin.ignored = from == NULL ? &b->ignored : NULL,
		    .sources = &c.sources,
		    .documents = sbx_json_array(),
		    .unpack = sbx_step_is(step, "add"),
		    .keep_links = sbx_json_bool(step, "keep_links"),
		    .owners = from != NULL,
		    .digest = digest } };
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	int dir = from != NULL ? home : b->context;
	const struct sbx_stack parent = s->maker.stack;
	char name[SBX_NAME_SIZE];
	struct sbx_feeder feeder;

	if (home == -1 || (fstat(home, &c.sending.home) == -1 && sbx_fail(e, errno, "stat SBX_HOME")) ||
	    expand_sources(&c, s, step, e) == -1 || sbx_build_expand(s, step, "dest", &c.given, e) == -1 ||
	    sbx_build_expand(s, step, "chown", &c.chown, e) == -1 ||
	    sbx_build_expand(s, step, "chmod", &c.chmod, e) == -1 || send_files(dir, -1, &c, e) == -1)
		return -1;
	sbx_build_locate(s, c.given.data, &c.dest);

	struct sbx_placing placing = { .dest = c.dest.data,
		.into = names_directory(c.given.data),
		.chown = c.chown.len > 0 ? c.chown.data : NULL,
		.chmod = c.chmod.len > 0 ? c.chmod.data : NULL };
	name_copy(&parent, &placing, digest, name);
	if (sbx_build_reuse(b, s, name))
		return 0;
	if (sbx_feeder_start_with(&feeder, dir, send_files, &c, e) == -1)
		return -1;
	placing.input = feeder.output;
	if (sbx_feeder_finish(&feeder, sbx_maker_add(&s->maker, sbx_transfer_place, &placing, e), e) == -1)
		return -1;
	/* The files may have changed since the first look, and the key must be that of what was copied. */
	name_copy(&parent, &placing, digest, name);
	return sbx_build_keep(b, s, name, e);
}

int
sbx_build_workdir(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf given = { 0 }, path = { 0 };
	char name[SBX_NAME_SIZE];

	if (sbx_json_get(step, "unset") != NULL) {
		sbx_build_announce(b, false);
		sbx_json_unset(s->config, "workdir");
		return 0;
	}
	if (sbx_build_expand(s, step, "path", &given, e) == -1)
		return -1;
	sbx_build_locate(s, given.data, &path);
	sbx_json_set_str(s->config, "workdir", path.len > 0 ? path.data : "/");

	struct sbx_placing placing = { .dest = path.data, .chown = sbx_json_str(s->config, "user") };
	sbx_cache_name(&s->maker.stack,
	    SBX_OBJECT(SBX_STR("workdir", path.data), SBX_STR("user", placing.chown)), name);
	if (sbx_build_reuse(b, s, name))
		return 0;
	if (sbx_maker_add(&s->maker, sbx_transfer_make_directory, &placing, e) == -1)
		return -1;
	return sbx_build_keep(b, s, name, e);
}
