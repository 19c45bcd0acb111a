#include "boot/options.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "boot/env.h"
#include "record/record.h"
#include "state/sandbox.h"

enum { MAX_COUNT = 10000, MAX_OWN_OPTIONS = 4 };

enum {
	OPT_MIN_ISOLATION = SBX_OPT_OWN_VALUE + 1,
	OPT_NAME,
	OPT_LABEL,
	OPT_CPUS,
	OPT_MEMORY,
	OPT_PIDS,
	OPT_DISK,
	OPT_TTL,
	OPT_OWNER,
	OPT_ENV_FILE,
	OPT_INHERIT_ENV,
	OPT_FS_ROOT,
	OPT_FROM,
};

static const struct option options[] = {
	{ "provider", required_argument, NULL, 'p' },
	{ "image", required_argument, NULL, 'i' },
	{ "count", required_argument, NULL, 'n' },
	{ "env", required_argument, NULL, 'e' },
	{ "jobs", required_argument, NULL, 'j' },
	{ "min-isolation", required_argument, NULL, OPT_MIN_ISOLATION },
	{ "name", required_argument, NULL, OPT_NAME },
	{ "label", required_argument, NULL, OPT_LABEL },
	{ "cpus", required_argument, NULL, OPT_CPUS },
	{ "memory", required_argument, NULL, OPT_MEMORY },
	{ "pids", required_argument, NULL, OPT_PIDS },
	{ "disk", required_argument, NULL, OPT_DISK },
	{ "ttl", required_argument, NULL, OPT_TTL },
	{ "owner", required_argument, NULL, OPT_OWNER },
	{ "env-file", required_argument, NULL, OPT_ENV_FILE },
	{ "inherit-env", no_argument, NULL, OPT_INHERIT_ENV },
	{ "fs-root", required_argument, NULL, OPT_FS_ROOT },
	{ "from", required_argument, NULL, OPT_FROM },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-boot [options]\n"
    "Start sandboxes, and print a record for each once it answers.\n\n"
    "  -p, --provider NAME   auto (the default, or $SBX_PROVIDER), firecracker, qemu, gvisor, ns or docker\n"
    "      --min-isolation KIND  refuse anything weaker: container, user-kernel or vm\n"
    "  -i, --image NAME      default (BusyBox), host (the host's /usr), or one from sbx-image\n"
    "      --from SNAPSHOT   start as a clone of this snapshot\n"
    "  -n, --count N         start N sandboxes\n"
    "  -j, --jobs N          start N at once\n"
    "      --name NAME       a name that works wherever an id does\n"
    "      --label K=V       a label for sbx-ls to filter on\n"
    "      --cpus N          CPU time, such as 0.5 (default: no limit)\n"
    "      --memory SIZE     memory (default 2G, and 0 for no limit; 512M for a VM)\n"
    "      --pids N          processes and threads (default 1024; 0 for no limit)\n"
    "      --disk SIZE       disk space (default 10G; 0 for no limit)\n"
    "      --ttl TIME        end after this long (default 1h; 0 for never)\n"
    "      --owner PID       end when this process exits\n"
    "  -e, --env NAME[=VALUE]  a variable for every command\n"
    "      --env-file FILE   the same for each line of FILE\n"
    "      --inherit-env     pass the host's environment, less what looks secret\n"
    "      --fs-root DIR     work there, not in /workspace, and let sbx-fs reach nothing else\n"
    "  -o, --output FIELDS   print one field as plain bytes, or several as CSV\n";

const struct sbx_limits sbx_default_limits = {
	.memory.value = 2 * SBX_GIB, .pids.value = 1024, .disk.value = 10 * SBX_GIB
};
const struct sbx_limits sbx_least_limits = {
	.millicpus.value = 10, .memory.value = SBX_MIB, .pids.value = 1, .disk.value = SBX_MIB
};
const struct sbx_limits sbx_greatest_limits = { .millicpus.value = 4096000,
	.memory.value = SBX_GIB << 20,
	.pids.value = 1 << 22,
	.disk.value = SBX_GIB << 20 };

static const char *const isolations[] = {
	[SBX_CONTAINER] = "container",
	[SBX_USER_KERNEL] = "user-kernel",
	[SBX_VM] = "vm",
};

const char *
sbx_isolation_name(enum sbx_isolation kind)
{
	return isolations[kind];
}

void
sbx_limits_describe(const struct sbx_limits *limits, json_object *o)
{
	double cpus = (double)limits->millicpus.value / 1000;
	char text[24];

	snprintf(text, sizeof(text), "%.7g", cpus);
	if (limits->millicpus.value != 0)
		sbx_json_set(o, "cpus", sbx_must(json_object_new_double_s(cpus, text)));
	if (limits->memory.value != 0)
		sbx_json_set_int(o, "memory", limits->memory.value);
	if (limits->pids.value != 0)
		sbx_json_set_int(o, "pids", limits->pids.value);
	if (limits->disk.value != 0)
		sbx_json_set_int(o, "disk", limits->disk.value);
}

int64_t
sbx_shm_bytes(const struct sbx_limits *limits)
{
	return (limits->memory.value != 0 ? limits->memory.value : sbx_default_limits.memory.value) / 2;
}

/* It becomes part of a URL's path as it is. */
int
sbx_image_reference_check(const char *s, struct sbx_error *e)
{
	size_t len = strspn(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/@");

	if (sbx_name_check(s, e) == 0)
		return 0;
	if (strpbrk(s, ":/@") == NULL && s[0] != '.')
		return -1;
	if (s[len] != '\0' || len >= SBX_REFERENCE_SIZE || !isalnum((unsigned char)s[0]) ||
	    !isalnum((unsigned char)s[len - 1]) || strstr(s, "/.") != NULL || strstr(s, "//") != NULL)
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.64s\" is neither a name nor a reference such as python:3.12-slim; " SBX_IMPORT_HINT,
		    s);
	return 0;
}

int
sbx_parse_isolation(const char *s, enum sbx_isolation *kind, struct sbx_error *e)
{
	for (size_t i = 0; i < SBX_COUNT(isolations); i++) {
		if (strcmp(s, isolations[i]) == 0) {
			*kind = (enum sbx_isolation)i;
			return 0;
		}
	}
	return sbx_refuse(e, SBX_INVALID, "\"%s\" is not container, user-kernel or vm", s);
}

static int
parse_size_limit(const char *s, struct sbx_limit *limit, struct sbx_error *e)
{
	limit->asked = true;
	if (sbx_parse_size(s, &limit->value, e) == -1)
		return -1;
	if (limit->value != 0 && limit->value < SBX_MIB)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is less than 1M; is a unit missing?", s);
	if (limit->value > sbx_greatest_limits.disk.value)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is more than 1024T", s);
	return 0;
}

static int
parse_cpus(const char *s, struct sbx_limit *limit, struct sbx_error *e)
{
	limit->asked = true;
	if (sbx_parse_thousandths(s, &limit->value, e) == -1)
		return -1;
	if (limit->value != 0 &&
	    (limit->value < sbx_least_limits.millicpus.value ||
		limit->value > sbx_greatest_limits.millicpus.value))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not from 0.01 to 4096", s);
	return 0;
}

static int
parse_name(const char *s, struct sbx_error *e)
{
	if (sbx_is_id(s))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" looks like an id", s);
	return sbx_name_check(s, e);
}

static int
take_env_file(struct sbx_boot *boot, struct sbx_list *filed, const char *path, struct sbx_error *e)
{
	struct stat st;

	boot->drained_pipe |= stat(path, &st) == 0 && !S_ISREG(st.st_mode);
	return sbx_env_file(filed, path, e);
}

static int
take_option(struct sbx_boot *boot, struct sbx_list *filed, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case 'p':
		return sbx_name_check(boot->provider = arg, e);
	case 'i':
		return sbx_image_reference_check(boot->image = arg, e);
	case 'n':
		return sbx_parse_int(arg, 1, MAX_COUNT, &boot->count, e);
	case 'e':
		return sbx_env_option(&boot->env, arg, e);
	case OPT_ENV_FILE:
		return take_env_file(boot, filed, arg, e);
	case OPT_MIN_ISOLATION:
		return sbx_parse_isolation(arg, &boot->min_isolation, e);
	case OPT_NAME:
		return parse_name(boot->name = arg, e);
	case OPT_LABEL:
		return sbx_label_option(boot->labels, arg, false, e);
	case OPT_CPUS:
		return parse_cpus(arg, &boot->limits.millicpus, e);
	case OPT_MEMORY:
		return parse_size_limit(arg, &boot->limits.memory, e);
	case OPT_DISK:
		return parse_size_limit(arg, &boot->limits.disk, e);
	case OPT_PIDS:
		boot->limits.pids.asked = true;
		return sbx_parse_int(arg, 0, sbx_greatest_limits.pids.value, &boot->limits.pids.value, e);
	case OPT_FROM:
		return sbx_name_check(boot->from = arg, e);
	case SBX_OPT_OWN_VALUE:
		boot->own_value = arg;
		return 0;
	case OPT_TTL:
		boot->asked_ttl = true;
		return sbx_parse_duration(arg, &boot->ttl_ms, e);
	case OPT_OWNER:
		return sbx_parse_int(arg, 1, INT_MAX, &boot->owner, e);
	case OPT_FS_ROOT:
		boot->fs_root = arg;
		return arg[0] == '/' ? 0 : sbx_refuse(e, SBX_INVALID, "\"%s\" is not absolute", arg);
	default:
		boot->inherit_env |= ch == OPT_INHERIT_ENV;
		return 0;
	}
}

void
sbx_boot_init(struct sbx_boot *boot)
{
	*boot = (struct sbx_boot){ .count = 1,
		.ttl_ms = 3600000,
		.limits = sbx_default_limits,
		.labels = sbx_json_object(),
		.snapshot = SBX_NO_SNAPSHOT };
}

void
sbx_boot_copy(struct sbx_boot *boot, const struct sbx_boot *parsed)
{
	*boot = *parsed;
	boot->env = (struct sbx_list){ 0 };
	for (size_t i = 0; i < parsed->env.len; i++)
		sbx_list_add(&boot->env, parsed->env.items[i]);
	sbx_json_merge(boot->labels = sbx_json_object(), parsed->labels);
}

static void
take_options(struct sbx_boot *boot, struct sbx_cli *cli, const char *only, int argc, char *argv[])
{
	SBX_AUTOLIST struct sbx_list filed = { 0 };
	struct sbx_error e;
	char word[32];

	sbx_boot_init(boot);
	for (int ch; (ch = sbx_cli_next(cli, argc, argv)) != -1;) {
		int kind = ch == OPT_ENV_FILE ? 'e' : ch;

		for (const struct option *o = options; only != NULL && o->name != NULL; o++)
			if (o->val == kind && snprintf(word, sizeof(word), " %s ", o->name) > 0 &&
			    strstr(only, word) == NULL)
				sbx_cli_reject(cli, "%s cannot be given here", cli->given);
		sbx_cli_value(cli, take_option(boot, &filed, ch, optarg, &e), &e);
	}
	sbx_env_fill(&boot->env, &filed);
	if (boot->name != NULL && boot->count > 1)
		sbx_cli_reject(cli, "--name names one sandbox, so it cannot go with -n");
}

static void
finish(struct sbx_cli *cli, int argc, char *argv[])
{
	if (optind < argc)
		sbx_cli_reject(cli, "unexpected argument \"%s\"", argv[optind]);
	sbx_cli_check(cli);
}

void
sbx_boot_parse(struct sbx_boot *boot, struct sbx_cli *cli, int argc, char *argv[])
{
	*cli = (struct sbx_cli){ .help = help, .short_options = "+:p:i:n:e:j:o:", .long_options = options };
	take_options(boot, cli, NULL, argc, argv);
	finish(cli, argc, argv);
}

void
sbx_boot_parse_as(struct sbx_boot_syntax *syntax, struct sbx_boot *boot, struct sbx_cli *cli, int argc,
    char *argv[])
{
	static const struct option stage[] = { SBX_OPTIONS_STAGE, { NULL, 0, NULL, 0 } };
	static struct option all[MAX_OWN_OPTIONS + SBX_COUNT(options)];
	const struct option *own = syntax->stage ? stage : syntax->own;
	struct sbx_error e;
	size_t n = 0;

	for (; own != NULL && own[n].name != NULL && n < MAX_OWN_OPTIONS; n++)
		all[n] = own[n];
	memcpy(all + n, options, sizeof(options));
	*cli = (struct sbx_cli){ syntax->help, syntax->stage ? ":p:i:n:e:j:o:s:" : ":p:i:n:e:j:o:", all,
		.reads_records = syntax->stage };
	take_options(boot, cli, syntax->only, argc, argv);
	if (!syntax->stage && optind == argc)
		sbx_cli_reject(cli, "a NAME is missing");
	else if (!syntax->stage && sbx_name_check(syntax->operand = argv[optind++], &e) == -1)
		sbx_cli_reject(cli, "%s", e.msg);
	finish(cli, argc, argv);
}

void
sbx_boot_free(struct sbx_boot *boot)
{
	sbx_json_putp(&boot->labels);
	sbx_list_free(&boot->env);
	sbx_buf_free(&boot->stored_root);
	sbx_json_putp(&boot->policy);
	sbx_snapshot_close(&boot->snapshot);
}

int
sbx_boot_open_owner(const struct sbx_boot *boot, struct sbx_error *e)
{
	int pidfd = sbx_pidfd_open((pid_t)boot->owner);

	return pidfd != -1 ? pidfd : sbx_fail(e, errno, "--owner %lld", (long long)boot->owner);
}

int
sbx_boot_fail(const struct sbx_cli *cli, const struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_json_object();
	struct sbx_error ignored;

	sbx_record_fail(record, e);
	sbx_record_print(record, cli->output, &ignored);
	return SBX_EXIT_FAILED;
}
