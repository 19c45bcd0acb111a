/* sbx-build: the options, the files that they name, and the record. */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "cli/named.h"
#include "cli/spec.h"
#include "image/steps.h"
#include "sbx-image/builder/build.h"
#include "sbx-image/builder/cache.h"
#include "sbx-image/builder/dockerfile.h"
#include "sbx-image/builder/ignore.h"
#include "sbx-image/import.h"
#include "spec/env.h"
#include "spec/values.h"

enum {
	OPT_ARG = SBX_OPT_TOOL,
	OPT_MAX_SIZE,
	OPT_NO_CACHE,
	OPT_NO_PULL,
	OPT_SCOPE,
	OPT_PRINT,
	OPT_PULL,
	OPT_STEPS,
	OPT_STREAM,
	OPT_TARGET,
	OPT_REFUSED
};

static const struct option long_options[] = {
	{ "build-arg", required_argument, NULL, OPT_ARG },
	{ "cache-scope", required_argument, NULL, OPT_SCOPE },
	{ "file", required_argument, NULL, 'f' },
	{ "max-size", required_argument, NULL, OPT_MAX_SIZE },
	{ "no-cache", no_argument, NULL, OPT_NO_CACHE },
	{ "no-pull", no_argument, NULL, OPT_NO_PULL },
	{ "print-steps", no_argument, NULL, OPT_PRINT },
	{ "pull", no_argument, NULL, OPT_PULL },
	{ "steps", required_argument, NULL, OPT_STEPS },
	{ "stream", no_argument, NULL, OPT_STREAM },
	{ "target", required_argument, NULL, OPT_TARGET },
	/* The steps decide these. */
	{ "image", required_argument, NULL, OPT_REFUSED },
	{ "fs-root", required_argument, NULL, OPT_REFUSED },
	{ "inherit-env", no_argument, NULL, OPT_REFUSED },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-build [options] NAME [DIR]\n"
    "Build the image NAME from DIR/Dockerfile. Each RUN is a sandbox, with no network unless one is allowed.\n\n"
    "  -f, --file FILE            build this Dockerfile instead; - is stdin\n"
    "      --steps FILE           build these JSON records instead; - is stdin\n"
    "      --print-steps          build nothing, and print the steps as such records\n"
    "      --build-arg K=V        the value of an ARG; K alone takes the host's\n"
    "      --target STAGE         end with this stage\n"
    "      --no-cache             take every step anew\n"
    "      --cache-scope TEXT         share cached steps only with builds that give this text\n"
    "      --max-size SIZE            refuse to add more files than this (default 32G for each stage)\n"
    "      --no-pull                  use only stored images\n"
    "      --pull                 fetch registries' images even if they are stored\n"
    "      --stream               show steps and their output even if stderr is no terminal\n"
    "  -o, --output FIELDS        print one field as plain bytes, or several as CSV\n";

struct options {
	struct sbx_cli cli;
	struct sbx_spec_options sandbox;
	struct sbx_build build;
	const char *dir, *file, *steps;
	bool print;
};

static void
take_option(struct options *o, int ch)
{
	struct sbx_build *b = &o->build;
	struct sbx_error e;

	b->no_cache |= ch == OPT_NO_CACHE;
	b->no_pull |= ch == OPT_NO_PULL;
	b->pull |= ch == OPT_PULL;
	b->verbose |= ch == OPT_STREAM;
	o->print |= ch == OPT_PRINT;
	if (ch == 'f')
		o->file = optarg;
	else if (ch == OPT_STEPS)
		o->steps = optarg;
	else if (ch == OPT_TARGET)
		b->target = optarg;
	else if (ch == OPT_SCOPE)
		sbx_cache_set_scope(optarg);
	else if (ch == OPT_MAX_SIZE)
		sbx_cli_value(&o->cli, sbx_parse_size(optarg, &b->max_bytes, &e), &e);
	else if (ch == OPT_ARG)
		sbx_cli_value(&o->cli, sbx_env_option(&b->args, optarg, &e), &e);
	else if (ch == OPT_REFUSED)
		sbx_cli_reject(&o->cli, "%s cannot be given here", o->cli.given);
}

static void
parse(struct options *o, int argc, char *argv[])
{
	struct sbx_error e;

	for (int ch; (ch = sbx_spec_next(&o->sandbox, &o->cli, argc, argv)) != -1;)
		take_option(o, ch);
	o->build.spec = o->sandbox.spec;
	o->build.name = argv[optind];
	o->dir = optind + 1 < argc ? argv[optind + 1] : ".";
	if (optind == argc)
		sbx_cli_reject(&o->cli, "a NAME is missing");
	else if (optind + 2 < argc)
		sbx_cli_reject(&o->cli, "unexpected argument \"%s\"", argv[optind + 2]);
	else if (sbx_image_import_check(o->build.name, &e) == -1)
		sbx_cli_reject(&o->cli, "%s", e.msg);
	else if (sbx_image_is_step(o->build.name))
		sbx_cli_reject(&o->cli, "that is the name of a cached step: choose another");
	if (o->build.pull && o->build.no_pull)
		sbx_cli_reject(&o->cli, "--pull cannot go with --no-pull");
	if (o->file != NULL && o->steps != NULL)
		sbx_cli_reject(&o->cli, "-f cannot go with --steps");
	for (const char *const *key = (const char *[]){ "image", "fs_root", "inherit_env", NULL };
	     *key != NULL; key++)
		if (sbx_spec_has(o->build.spec, *key))
			sbx_cli_reject(&o->cli, "--spec: \"%s\" cannot be given here", *key);
	for (size_t i = 0; i < o->build.args.len; i++)
		if (!sbx_utf8_valid(o->build.args.items[i], strlen(o->build.args.items[i])))
			sbx_cli_reject(&o->cli, "--build-arg: it is not UTF-8");
	sbx_cli_check(&o->cli);
}

/* A file beside the Dockerfile, with its name in front, beats that of the directory. */
static int
read_ignored(struct options *o, const char *dockerfile, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };

	sbx_buf_printf(&path, "%s.dockerignore", dockerfile);
	if (access(path.data, F_OK) == -1) {
		path.len = 0;
		sbx_buf_printf(&path, "%s/.dockerignore", o->dir);
	}
	if (sbx_read_file(AT_FDCWD, path.data, SBX_DOCKERFILE_MAX_BYTES, &text, e) == -1)
		return e->errnum == ENOENT ? 0 : -1;
	if (sbx_ignore_parse(text.data, text.len, &o->build.ignored, e) == -1)
		return sbx_refuse(e, e->code, "%s: %s", path.data, e->msg);
	return 0;
}

static void
find_dockerfile(const char *dir, struct sbx_buf *path)
{
	static const char *const names[] = { "Dockerfile", "dockerfile", "Containerfile", "Dockerfile" };

	for (size_t i = 0; i < SBX_COUNT(names) && (i == 0 || access(path->data, F_OK) == -1); i++) {
		path->len = 0;
		sbx_buf_printf(path, "%s/%s", dir, names[i]);
	}
}

static int
read_steps(struct options *o, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };
	struct sbx_build *b = &o->build;

	if ((b->context = open(o->dir, SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "open %s", o->dir);
	if (o->steps != NULL || o->file != NULL)
		sbx_buf_puts(&path, o->steps != NULL ? o->steps : o->file);
	else
		find_dockerfile(o->dir, &path);

	bool piped = strcmp(path.data, "-") == 0;
	SBX_AUTOCLOSE int fd = piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3) :
				       open(path.data, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (fd == -1)
		return sbx_fail(e, errno, "open %s", path.data);
	if (o->steps == NULL && sbx_read_fd(fd, path.data, SBX_DOCKERFILE_MAX_BYTES, &text, e) == -1)
		return -1;
	b->steps = o->steps != NULL ? sbx_steps_read(fd, e) : sbx_dockerfile_parse(text.data, text.len, e);
	if (b->steps == NULL || sbx_steps_check(b->steps, e) == -1)
		return sbx_refuse(e, e->code, "%s: %s", piped ? "stdin" : path.data, e->msg);
	return read_ignored(o, path.data, e);
}

static bool
is_declared(json_object *steps, const char *arg)
{
	size_t len = strcspn(arg, "=");

	for (size_t i = 0; i < sbx_json_length(steps); i++) {
		json_object *step = json_object_array_get_idx(steps, i);

		for (size_t k = 0;
		     sbx_step_is(step, "arg") && k < sbx_json_length(sbx_json_get(step, "pairs")); k++)
			if (strcspn(sbx_step_word(step, "pairs", k), "=") == len &&
			    strncmp(sbx_step_word(step, "pairs", k), arg, len) == 0)
				return true;
	}
	return false;
}

static int
print_steps(const struct options *o)
{
	struct sbx_error e;

	for (size_t i = 0; i < sbx_json_length(o->build.steps); i++)
		if (sbx_record_print(json_object_array_get_idx(o->build.steps, i), o->cli.output, &e) == -1)
			return sbx_cli_fail_output(&e);
	return SBX_EXIT_OK;
}

static json_object *
build(struct sbx_build *b, struct sbx_error *e)
{
	if (sbx_values_read(b->spec, e) == -1)
		return NULL;
	sbx_spec_withhold_from(b->spec, &b->args);
	for (size_t i = 0; i < b->args.len; i++)
		if (!is_declared(b->steps, b->args.items[i]))
			sbx_warn("no ARG takes --build-arg %.*s", (int)strcspn(b->args.items[i], "="),
			    b->args.items[i]);
	/* A token from the environment is some other sandbox's. */
	unsetenv("SBX_TOKEN");
	unsetenv("SBX_ENDPOINT");
	return sbx_build_image(b, e) == 0 ? sbx_image_describe(b->name, e) : NULL;
}

int
sbx_build_main(int argc, char *argv[])
{
	static struct options o = {
		.cli = { .help = help, .short_options = ":f:o:", .long_options = long_options },
		.sandbox.without = SBX_SOURCE | SBX_UNIQUE | SBX_NO_RUN | SBX_MOUNTING
	};
	struct sbx_error e;

	sbx_reserve_stdio();
	o.build.verbose = isatty(STDERR_FILENO);
	parse(&o, argc, argv);

	int loaded = read_steps(&o, &e);
	if (o.print)
		return loaded == 0 ? print_steps(&o) : sbx_cli_fail(&e, SBX_EXIT_FAILED);
	o.build.result = sbx_json_object();

	SBX_AUTOPUT json_object *record = loaded == 0 ? build(&o.build, &e) : NULL;
	if (record == NULL)
		sbx_record_fail(record = sbx_named_state(o.build.name, NULL), &e);
	sbx_json_merge(record, o.build.result);
	if (sbx_record_print(record, o.cli.output, &e) == -1)
		return sbx_cli_fail_output(&e);
	return sbx_record_failed(record) ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}
