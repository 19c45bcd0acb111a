#include <string.h>

#include "sbx-image/builder/build.h"
#include "sbx-image/builder/cache.h"
#include "sbx-image/builder/ignore.h"

enum { SHOWN_BYTES = 100 };

void
sbx_build_announce(const struct sbx_build *b, bool cached)
{
	json_object *step = json_object_array_get_idx(b->steps, b->step);
	const char *text = sbx_json_str(step, "text");

	if (!b->verbose)
		return;
	text = text != NULL ? text : sbx_json_text(step, NULL);
	sbx_warn("[%zu/%zu] %.*s%s%s", b->step + 1, sbx_json_length(b->steps), SHOWN_BYTES, text,
	    strlen(text) > SHOWN_BYTES ? "..." : "", cached ? " (cached)" : "");
}

static void
note_layer(struct sbx_build *b, const struct sbx_build_stage *s, const char *count)
{
	sbx_list_add(&b->layers, s->maker.stack.versions[s->maker.stack.count - 1]);
	sbx_json_set_int(b->result, count, sbx_json_int(b->result, count, 0) + 1);
}

bool
sbx_build_reuse(struct sbx_build *b, struct sbx_build_stage *s, const char *name)
{
	bool anew = b->no_cache || sbx_json_bool(json_object_array_get_idx(b->steps, b->step), "no_cache");
	bool cached = !anew && sbx_cache_take(&s->maker, name);

	sbx_build_announce(b, cached);
	if (cached)
		note_layer(b, s, "cached");
	return cached;
}

int
sbx_build_keep(struct sbx_build *b, struct sbx_build_stage *s, const char *name, struct sbx_error *e)
{
	note_layer(b, s, "built");
	return sbx_cache_keep(&s->maker, name, e);
}

int
sbx_build_expand(const struct sbx_build_stage *s, json_object *step, const char *key, struct sbx_buf *out,
    struct sbx_error *e)
{
	struct sbx_expansion how = sbx_step_expansion(step, &s->vars);
	const char *word = sbx_json_str(step, key);

	return word != NULL ? sbx_expand(&how, word, out, e) : 0;
}

void
sbx_build_locate(const struct sbx_build_stage *s, const char *path, struct sbx_buf *out)
{
	const char *workdir = sbx_json_str(s->config, "workdir");
	SBX_AUTOBUF struct sbx_buf whole = { 0 };

	sbx_buf_printf(&whole, "%s/%s", path[0] != '/' && workdir != NULL ? workdir : "", path);
	sbx_path_within_root(whole.data, out);
}

int
sbx_build_command(const struct sbx_build_stage *s, json_object *step, struct sbx_list *argv,
    struct sbx_error *e)
{
	const char *script = sbx_json_str(step, "script");

	if (script == NULL)
		return sbx_json_words(step, "argv", argv, e);
	if (sbx_json_words(s->config, "shell", argv, e) == -1)
		return -1;
	if (argv->len == 0) {
		sbx_list_add(argv, "/bin/sh");
		sbx_list_add(argv, "-c");
	}
	sbx_list_add(argv, script);
	return 0;
}
