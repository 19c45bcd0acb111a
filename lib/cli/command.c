/* The options that describe a command. */
#include "base/units.h"
#include "cli/direct.h"
#include "client/connect.h"
#include "spec/env.h"

int
sbx_command_option(struct sbx_command_options *o, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case 'c':
		sbx_list_free(&o->argv);
		sbx_command_add_words(o, (char *[]){ "/bin/sh", "-c", (char *)arg, NULL });
		return 0;
	case 'u':
		o->exec.user = arg;
		return sbx_user_check(arg, e);
	case 'w':
		o->exec.cwd = arg;
		return 0;
	case 'e':
		return sbx_env_option(&o->env, arg, e);
	case SBX_OPT_ENV_FILE:
		return sbx_env_file(&o->filed, arg, e);
	case SBX_OPT_TIMEOUT:
		o->timeout_given = true;
		return sbx_parse_duration(arg, &o->exec.timeout_ms, e);
	default:
		o->exec.tty |= ch == 't';
		o->exec.entrypoint |= ch == SBX_OPT_ENTRYPOINT;
		o->no_stdin |= ch == SBX_OPT_NO_STDIN;
		o->inherit_env |= ch == SBX_OPT_INHERIT_ENV;
		o->json |= ch == SBX_OPT_JSON;
		o->stream |= ch == SBX_OPT_STREAM;
		return 0;
	}
}

void
sbx_command_add_words(struct sbx_command_options *o, char *const words[])
{
	for (; *words != NULL; words++)
		sbx_list_add(&o->argv, *words);
}

void
sbx_command_finish(struct sbx_command_options *o)
{
	o->exec.argv = &o->argv;
	o->exec.env = &o->env;
	sbx_env_fill(&o->env, &o->filed);
	if (o->inherit_env)
		o->withheld = sbx_env_inherit(&o->env);
}
