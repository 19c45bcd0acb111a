/* Stages, their variables and their configuration. A stage is built when it is first needed. */
#include <string.h>

#include "base/program.h"
#include "base/text.h"
#include "client/call.h"
#include "sbx-image/builder/build.h"
#include "sbx-image/builder/cache.h"
#include "sbx-image/import.h"
#include "sbx-image/layout.h"
#include "spec/env.h"

enum { MAX_VARIABLES = 2048 };

static struct sbx_build_stage *stage_at(struct sbx_build *b, size_t first, struct sbx_error *e);

static struct sbx_build_stage *
new_stage(struct sbx_build *b, ssize_t first)
{
	struct sbx_build_stage *s = sbx_must(calloc(1, sizeof(*s)));

	*s = (struct sbx_build_stage){ b->stages, first, sbx_maker_new(SBX_IMPORT_MAX_BYTES),
		.config = sbx_json_object() };
	return b->stages = s;
}

static void
free_stages(struct sbx_build *b)
{
	for (struct sbx_build_stage *s; (s = b->stages) != NULL; free(s)) {
		b->stages = s->next;
		sbx_maker_close(&s->maker);
		sbx_json_putp(&s->config);
		sbx_list_free(&s->env);
		sbx_list_free(&s->vars);
	}
	sbx_list_free(&b->globals);
	sbx_list_free(&b->layers);
}

/* For --pull. One that was made here, of files or by a build, has no registry to ask. */
static int
renew(const char *name, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_image_describe(name, e), *pulled = NULL;
	const char *reference = sbx_json_str(stored, "reference");
	char *argv[] = { "sbx-pull", "--name", (char *)name, (char *)reference, NULL };

	if (reference != NULL)
		return sbx_call_for_record(argv, SBX_DEV_NULL, &pulled, e);
	if (sbx_json_is(stored, "kind", "oci") || sbx_json_is(stored, "kind", "docker"))
		return sbx_refuse(e, SBX_INVALID,
		    "--pull cannot tell which registry the stored image %s is from: "
		    "fetch it with sbx-pull, or give FROM a tag",
		    name);
	return stored != NULL ? 0 : -1;
}

/* An image of sbx's comes first. Anything else is a registry's. */
static int
take_image(const struct sbx_build *b, struct sbx_build_stage *s, const char *image, struct sbx_error *e)
{
	char *argv[] = { "sbx-pull", (char *)image, b->pull ? NULL : "--if-missing", NULL };
	SBX_AUTOPUT json_object *pulled = NULL;

	if (strcmp(image, "scratch") == 0)
		return 0;
	if (sbx_image_reference_check(image, e) == -1)
		return -1;
	if (sbx_image_check(image, e) == -1) {
		if (b->no_pull || sbx_call_for_record(argv, SBX_DEV_NULL, &pulled, e) == -1)
			return -1;
		if ((image = sbx_json_str(pulled, "name")) == NULL)
			return sbx_refuse(e, SBX_INTERNAL, "sbx-pull named no image");
	} else if (b->pull && renew(image, e) == -1) {
		return -1;
	}
	if (sbx_maker_take(&s->maker, image, e) == -1)
		return -1;
	sbx_json_merge(s->config, sbx_json_get(s->maker.record, "config"));
	sbx_json_unset(s->config, "env");
	return sbx_json_words(sbx_json_get(s->maker.record, "config"), "env", &s->env, e);
}

static int
begin(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	struct sbx_expansion how = sbx_step_expansion(step, &b->globals);
	SBX_AUTOBUF struct sbx_buf image = { 0 };

	if (sbx_expand(&how, sbx_json_str(step, "image"), &image, e) == -1)
		return -1;

	ssize_t first = sbx_steps_find_stage(b->steps, image.data, false);
	if (first != -1 && first < s->first) {
		const struct sbx_build_stage *base = stage_at(b, (size_t)first, e);

		if (base == NULL)
			return -1;
		sbx_build_announce(b, false);
		s->maker.stack = base->maker.stack;
		sbx_json_merge(s->config, base->config);
		sbx_env_fill(&s->env, &base->env);
		sbx_env_fill(&s->vars, &base->vars);
		return 0;
	}
	sbx_build_announce(b, false);
	if (take_image(b, s, image.data, e) == -1)
		return -1;
	if (sbx_env_get(&s->env, "PATH") == NULL)
		sbx_env_put(&s->env, "PATH=" SBX_SYSTEM_PATH);
	sbx_env_fill(&s->vars, &s->env);
	return 0;
}

/* The stage may add what the others have left of --max-size. */
static void
share_room(const struct sbx_build *b, struct sbx_build_stage *s)
{
	int64_t left = b->max_bytes;

	for (const struct sbx_build_stage *other = b->stages; other != NULL; other = other->next)
		left -= other != s ? other->maker.tally.bytes : 0;
	if (b->max_bytes != 0)
		s->maker.tally.max_bytes = left > 0 ? left : 1;
}

static int
copy(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	const char *name = sbx_json_str(step, "from");
	ssize_t first = name != NULL ? sbx_steps_find_stage(b->steps, name, true) : -1;
	struct sbx_build_stage *from = NULL;

	if (first != -1 && (from = stage_at(b, (size_t)first, e)) == NULL)
		return -1;
	if (first == -1 && name != NULL && take_image(b, from = new_stage(b, -1), name, e) == -1)
		return -1;
	share_room(b, s);
	return sbx_build_copy(b, s, step, from, e);
}

/* Makes out NAME=VALUE, or NAME for an argument without a default, and stores the name's length. */
static int
expand_pair(json_object *step, size_t i, const struct sbx_list *vars, struct sbx_buf *out, size_t *name_len,
    struct sbx_error *e)
{
	struct sbx_expansion how = sbx_step_expansion(step, vars);
	SBX_AUTOFREE char *pair = sbx_must(strdup(sbx_step_word(step, "pairs", i)));
	char *value = pair;

	if (vars->len > MAX_VARIABLES)
		return sbx_refuse(e, SBX_LIMIT, "there are more than %d variables", MAX_VARIABLES);
	if (sbx_expand(&how, strsep(&value, "="), out, e) == -1)
		return -1;
	if ((*name_len = out->len) == 0)
		return sbx_refuse(e, SBX_INVALID, "a name is empty");
	sbx_buf_puts(out, value != NULL ? "=" : "");
	return value != NULL ? sbx_expand(&how, value, out, e) : 0;
}

/* A value on the command line beats the default. Without either, a stage gets the value from before FROM. */
static int
declare_args(struct sbx_build *b, struct sbx_list *vars, json_object *step, struct sbx_error *e)
{
	for (size_t i = 0, len; i < sbx_json_length(sbx_json_get(step, "pairs")); i++) {
		SBX_AUTOBUF struct sbx_buf pair = { 0 };
		const char *word = sbx_step_word(step, "pairs", i);
		SBX_AUTOFREE char *name = sbx_must(strndup(word, strcspn(word, "=")));
		const char *value = sbx_env_get(&b->args, name);

		if (value == NULL && strchr(word, '=') == NULL)
			value = sbx_env_get(&b->globals, name);
		if (value != NULL)
			sbx_buf_printf(&pair, "%s=%s", name, value);
		else if (expand_pair(step, i, vars, &pair, &len, e) == -1)
			return -1;
		if (strchr(pair.data, '=') != NULL)
			sbx_env_put(vars, pair.data);
	}
	return 0;
}

/* Every value sees the variables as they were before the instruction. */
static int
set_pairs(struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *labels = sbx_json_object();
	SBX_AUTOLIST struct sbx_list pairs = { 0 };
	bool label = sbx_step_is(step, "label");

	sbx_json_merge(labels, sbx_json_get(s->config, "labels"));
	for (size_t i = 0, len; i < sbx_json_length(sbx_json_get(step, "pairs")); i++) {
		SBX_AUTOBUF struct sbx_buf pair = { 0 };

		if (expand_pair(step, i, &s->vars, &pair, &len, e) == -1)
			return -1;
		if (!sbx_utf8_valid(pair.data, pair.len))
			return sbx_refuse(e, SBX_INVALID, "a value is not UTF-8");
		sbx_list_add(&pairs, pair.data);
		pair.data[len] = '\0';
		if (label)
			sbx_json_set_str(labels, pair.data, pair.data + len + 1);
	}
	for (size_t i = 0; !label && i < pairs.len; i++) {
		sbx_env_put(&s->env, pairs.items[i]);
		sbx_env_put(&s->vars, pairs.items[i]);
	}
	if (label && strlen(sbx_json_text(labels, NULL)) > SBX_IMAGE_LABEL_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "the labels are longer than %d bytes", SBX_IMAGE_LABEL_BYTES);
	if (label)
		sbx_json_set(s->config, "labels", json_object_get(labels));
	return 0;
}

/* A new ENTRYPOINT drops the CMD that came with the base, which was meant for another. */
static int
set_command(struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };

	if (sbx_build_command(s, step, &argv, e) == -1)
		return -1;
	sbx_json_set(s->config, sbx_json_str(step, "op"), sbx_json_words_of(&argv));
	s->has_own_cmd |= sbx_step_is(step, "cmd");
	if (sbx_step_is(step, "entrypoint") && !s->has_own_cmd)
		sbx_json_unset(s->config, "cmd");
	return 0;
}

static int
set_user(struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf user = { 0 };

	if (sbx_build_expand(s, step, "user", &user, e) == -1)
		return -1;
	sbx_json_unset(s->config, "user");
	sbx_json_set_str(s->config, "user", user.len > 0 ? user.data : NULL);
	return 0;
}

/* Goes by way of the OCI form, so that a built image has the bounds and the shape of an imported one. */
static json_object *
image_config(const struct sbx_build_stage *s, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *config = SBX_OBJECT({ "env", sbx_json_words_of(&s->env) });

	sbx_json_merge(config, s->config);

	SBX_AUTOPUT json_object *oci = sbx_image_config_to_oci(config, e);
	return oci != NULL ? sbx_image_config_of(oci, e) : NULL;
}

static int
take_step(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e)
{
	share_room(b, s);
	if (sbx_step_is(step, "from"))
		return begin(b, s, step, e);
	if (sbx_step_is(step, "run"))
		return sbx_build_run(b, s, step, e);
	if (sbx_step_is(step, "copy") || sbx_step_is(step, "add"))
		return copy(b, s, step, e);
	if (sbx_step_is(step, "workdir"))
		return sbx_build_workdir(b, s, step, e);
	sbx_build_announce(b, false);
	if (sbx_step_is(step, "arg"))
		return declare_args(b, &s->vars, step, e);

	int result = sbx_step_is(step, "user")	? set_user(s, step, e) :
	    sbx_json_get(step, "pairs") != NULL ? set_pairs(s, step, e) :
						  set_command(s, step, e);
	SBX_AUTOPUT json_object *within_bounds = result == 0 ? image_config(s, e) : NULL;
	return within_bounds != NULL ? 0 : -1;
}

/* After a failure, b->step is the step that failed. */
static struct sbx_build_stage *
stage_at(struct sbx_build *b, size_t first, struct sbx_error *e)
{
	size_t asking = b->step;

	for (struct sbx_build_stage *s = b->stages; s != NULL; s = s->next)
		if (s->first == (ssize_t)first)
			return s;

	struct sbx_build_stage *s = new_stage(b, (ssize_t)first);
	for (b->step = first; b->step < sbx_json_length(b->steps); b->step++) {
		json_object *step = json_object_array_get_idx(b->steps, b->step);

		if (b->step > first && sbx_step_is(step, "from"))
			break;
		if (take_step(b, s, step, e) == -1)
			return NULL;
	}
	b->step = asking;
	return s;
}

static int
declare_globals(struct sbx_build *b, struct sbx_error *e)
{
	static const char *const sides[] = { "BUILD", "TARGET" };

	for (size_t i = 0; i < SBX_COUNT(sides); i++) {
		sbx_list_printf(&b->globals, "%sOS=linux", sides[i]);
		sbx_list_printf(&b->globals, "%sARCH=%s", sides[i], sbx_host_architecture());
		sbx_list_printf(&b->globals, "%sPLATFORM=linux/%s", sides[i], sbx_host_architecture());
	}
	for (json_object *step; sbx_step_is(step = json_object_array_get_idx(b->steps, b->step), "arg");
	     b->step++)
		if (declare_args(b, &b->globals, step, e) == -1)
			return -1;
	return 0;
}

/* An image that would not change keeps its version, so that the pools which start from it go on. */
static bool
is_current(const char *name, const struct sbx_maker *m)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };
	SBX_AUTOPUT json_object *wanted = sbx_json_object();
	struct sbx_error absent;

	sbx_stack_note(&m->stack, m->stack.count, wanted);
	return sbx_version_open(&v, name, &absent) == 0 && sbx_json_is(v.record, "kind", "build") &&
	    json_object_equal(sbx_json_get(v.record, SBX_BELOW), sbx_json_get(wanted, SBX_BELOW)) &&
	    json_object_equal(sbx_json_get(v.record, "config"), sbx_json_get(m->record, "config"));
}

static int
publish(struct sbx_build *b, struct sbx_build_stage *s, struct sbx_error *e)
{
	json_object *config = image_config(s, e);

	if (config == NULL)
		return -1;
	sbx_json_putp(&s->maker.record);
	s->maker.record = SBX_OBJECT(SBX_STR("kind", "build"), { "config", config });
	if (is_current(b->name, &s->maker))
		return 0;
	if (sbx_maker_count(&s->maker, e) == -1 || sbx_maker_publish(&s->maker, b->name, e) == -1)
		return -1;
	for (size_t i = 0; i < b->layers.len; i++)
		sbx_cache_vouch(b->layers.items[i]);
	return 0;
}

static int
build(struct sbx_build *b, struct sbx_error *e)
{
	size_t last = sbx_json_length(b->steps) - 1;

	while (!sbx_step_is(json_object_array_get_idx(b->steps, last), "from"))
		last--;

	ssize_t first = b->target != NULL ? sbx_steps_find_stage(b->steps, b->target, false) : (ssize_t)last;
	if (first == -1)
		return sbx_refuse(e, SBX_NOT_FOUND, "--target: there is no stage %.64s", b->target);

	struct sbx_build_stage *s = declare_globals(b, e) == 0 ? stage_at(b, (size_t)first, e) : NULL;
	if (s != NULL)
		return publish(b, s, e);

	json_object *step = json_object_array_get_idx(b->steps, b->step);
	const char *text = sbx_json_str(step, "text");
	sbx_json_set_int(b->result, "step", (int64_t)b->step + 1);
	sbx_json_copy(b->result, step, "line");
	if (text != NULL)
		sbx_error_set(e, e->code, "%.200s: %s", text, e->msg);
	return sbx_step_blame(b->steps, b->step, e);
}

int
sbx_build_image(struct sbx_build *b, struct sbx_error *e)
{
	sbx_json_set_int(b->result, "built", 0);
	sbx_json_set_int(b->result, "cached", 0);

	int result = build(b, e);
	free_stages(b);
	return result;
}
