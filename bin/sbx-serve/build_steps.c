/*
 * E2B's steps as those of sbx-build. Each upload becomes a stage, from which its COPY takes. Unlike Docker,
 * E2B works as the account "user", and until a WORKDIR in the home of whichever account is at work.
 */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "builds.h"
#include "image/image.h"

enum { MAX_STEPS = 1000, MAX_UPLOADS = 127, SHOWN = 200 };

/* Gives the image the account $1, with no program but the shell's own and those of coreutils. */
#define ADD_ACCOUNT \
	"if ! grep -qs \"^$1:\" /etc/passwd; then\n" \
	"	mkdir -p /etc /home && touch /etc/passwd /etc/group && id=1000 || exit\n" \
	"	while grep -q \"^[^:]*:[^:]*:$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n" \
	"	add() { [ -z \"$(tail -c 1 \"$1\")\" ] || echo >>\"$1\"; echo \"$2\" >>\"$1\"; }\n" \
	"	group=$(grep \"^$1:\" /etc/group | cut -d : -f 3)\n" \
	"	[ -n \"$group\" ] || { group=$id && add /etc/group \"$1:x:$id:\"; }\n" \
	"	add /etc/passwd \"$1:x:$id:$group::/home/$1:/bin/bash\" || exit\n" \
	"	[ ! -f /etc/shadow ] || add /etc/shadow \"$1:*:::::::\"\n" \
	"	[ -d \"/home/$1\" ] || cp -R /etc/skel \"/home/$1\" 2>/dev/null || mkdir \"/home/$1\" || exit\n" \
	"	chown -R \"$id:$group\" \"/home/$1\" 2>/dev/null\n" \
	"fi\n"

/* What the SDKs' own commands need. Without a network, a build can do without all but bash. */
static const char prepare[] =
    "has() { command -v \"$1\" >/dev/null; }\n"
    "lacking=\n"
    "for pair in bash:bash sudo:sudo curl:curl git:git ss:iproute2 pgrep:procps; do\n"
    "	has \"${pair%:*}\" || lacking=\"$lacking ${pair#*:}\"\n"
    "done\n"
    "[ -z \"$lacking\" ] || if has apt-get; then\n"
    "	apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \\\n"
    "		ca-certificates $lacking >/dev/null\n"
    "elif has apk; then apk add -q --no-cache ca-certificates $lacking\n"
    "elif has dnf; then dnf -qy install $(echo $lacking | sed 's/iproute2/iproute/; s/procps/&-ng/')\n"
    "elif has pacman; then pacman -Syuq --noconfirm $(echo $lacking | sed 's/procps/&-ng/')\n"
    "else false\n"
    "fi || echo \"The base image lacks these, and they could not be installed:$lacking\"\n"
    "[ -x /bin/bash ] || { echo 'The SDKs need /bin/bash' >&2; exit 1; }\n" ADD_ACCOUNT
    "mkdir -p /etc/sudoers.d && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/e2b-user &&\n"
    "	chmod 440 /etc/sudoers.d/e2b-user\n";

/* Only directories are opened up, as a file that changes its mode is copied into the layer. */
static const char finalize[] =
    "mkdir -p /code /usr/local && chmod 777 /code || exit\n"
    "find /usr/local -type d ! -perm 777 -exec chmod 777 {} +\n"
    "find /home/user ! -user user -exec chown -h \"user:$(id -g user)\" {} +\n"
    "exit 0\n";

/* Runs $2 in a login shell, and puts back the parts of the PATH in $1 that a profile has dropped. */
#define IN_BASH \
	"exec /bin/bash -l -c 'IFS=:; for _d in $1; do [[ :$PATH: = *:\"$_d\":* ]] || _p+=$_d:; done; " \
	"PATH=$_p$PATH; unset IFS _d _p; eval \"set --; $2\"' bash \"$PATH\" "

struct translation {
	json_object *steps, *origins, *uploads;
	struct sbx_buf user;
	bool has_workdir;

	/* Of the client's step at hand. */
	char origin[16];
	struct sbx_buf text;
	bool force;
};

static void
free_translation(struct translation *t)
{
	sbx_buf_free(&t->user);
	sbx_buf_free(&t->text);
}

/* own says what a step is for that the client has not asked for, or is NULL. */
static void
add(struct translation *t, const char *op, const char *own, json_object *step)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (own != NULL)
		sbx_buf_printf(&text, "%c%s)", OWN_STEP, own);
	sbx_json_set_str(step, "op", op);
	sbx_json_set_str(step, "text", own != NULL ? text.data : t->text.data);
	if (t->force)
		sbx_json_set_bool(step, "no_cache", true);
	sbx_json_append(t->steps, step);
	sbx_json_add_word(t->origins, t->origin);
}

static json_object *
words(const char *const *items)
{
	json_object *array = sbx_json_array();

	for (; *items != NULL; items++)
		sbx_json_add_word(array, *items);
	return array;
}
#define WORDS(...) words((const char *const[]){ __VA_ARGS__, NULL })

static void
become(struct translation *t, const char *own, const char *user)
{
	add(t, "user", own, SBX_OBJECT(SBX_STR("user", user)));
}

static void
run_as_root(struct translation *t, const char *own, const char *script, const char *argument)
{
	become(t, own, "0");
	add(t, "run", own, SBX_OBJECT({ "argv", WORDS("/bin/sh", "-c", script, "sh", argument) }));
	become(t, own, t->user.data);
}

/* Adds text in quotes, with a backslash before each of the characters in special. */
static void
add_quoted(struct sbx_buf *out, const char *text, const char *special)
{
	sbx_buf_puts(out, "\"");
	for (; *text != '\0'; text++)
		sbx_buf_printf(out, "%s%c", strchr(special, *text) != NULL ? "\\" : "", *text);
	sbx_buf_puts(out, "\"");
}

static void
add_command(const struct translation *t, struct sbx_buf *out, const char *command)
{
	sbx_buf_printf(out, "%s" IN_BASH, t->has_workdir ? "" : "cd 2>/dev/null; ");
	add_quoted(out, command, "\"\\$`");
}

static int
take_run(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf script = { 0 };
	bool other = count > 1 && args[1][0] != '\0';

	add_command(t, &script, args[0]);
	if (other)
		become(t, "change the account", args[1]);
	add(t, "run", NULL, SBX_OBJECT({ "argv", WORDS("/bin/sh", "-c", script.data) }));
	if (other)
		become(t, "change the account", t->user.data);
	return 0;
}

/* The client has applied a pattern, so its archive has only what is wanted from the directory above that. */
static void
add_source(struct sbx_buf *out, const char *source)
{
	size_t len = strcspn(source, "*?[{");

	while (source[len] != '\0' && len > 0 && source[len] != '/')
		len--;
	sbx_buf_printf(out, "/%.*s", (int)len, source);
}

/* In octal, sbx-build would give the mode to the directories that it makes too, and E2B does not. */
static int
add_mode(struct sbx_buf *out, const char *octal, struct sbx_error *e)
{
	unsigned long mode = strtoul(octal, NULL, 8);

	if (octal[strspn(octal, "01234567")] != '\0' || mode > 07777)
		return sbx_refuse(e, SBX_INVALID, "\"%.16s\" is no mode in octal", octal);
	for (unsigned i = 0; i < 3; i++) {
		unsigned long bits = mode >> (6 - 3 * i);

		sbx_buf_printf(out, "%s%c=%s%s%s%s", i > 0 ? "," : "", "ugo"[i], bits & 4 ? "r" : "",
		    bits & 2 ? "w" : "", bits & 1 ? "x" : "", i < 2 && (mode & 04000U >> i) ? "s" : "");
	}
	sbx_buf_puts(out, mode & 01000 ? ",+t" : "");
	return 0;
}

static int
take_copy(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf source = { 0 }, dest = { 0 }, stage = { 0 }, mode = { 0 };
	const char *hash = sbx_json_str(step, "filesHash"), *user = t->user.data;

	if (check_files_hash(hash, e) == -1 ||
	    (count > 3 && args[3][0] != '\0' && add_mode(&mode, args[3], e) == -1))
		return -1;
	if (sbx_json_get(t->uploads, hash) == NULL)
		sbx_json_set_str(t->uploads, hash, t->origin);
	if (json_object_object_length(t->uploads) > MAX_UPLOADS)
		return sbx_refuse(e, SBX_INVALID, "a build can have %d uploads", MAX_UPLOADS);
	add_source(&source, args[0]);
	if (args[1][0] != '/' && !t->has_workdir && (strcmp(user, "root") == 0 || strcmp(user, "0") == 0))
		sbx_buf_puts(&dest, "/root/");
	else if (args[1][0] != '/' && !t->has_workdir)
		sbx_buf_printf(&dest, "/home/%.*s/", (int)strcspn(user, ":"), user);
	sbx_buf_puts(&dest, args[1]);
	sbx_buf_printf(&stage, "upload-%s", hash);
	add(t, "copy", NULL,
	    SBX_OBJECT(SBX_STR("from", stage.data), { "sources", WORDS(source.data) },
		SBX_STR("dest", dest.data),
		SBX_STR("chown", count > 2 && args[2][0] != '\0' ? args[2] : user),
		SBX_STR("chmod", mode.data), SBX_BOOL("keep_links", true)));
	return 0;
}

/* As at E2B, a value may refer to variables. */
static int
take_env(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list pairs = { 0 };

	if (count % 2 != 0)
		return sbx_refuse(e, SBX_INVALID, "each variable needs a name and a value");
	for (size_t i = 0; i < count; i += 2) {
		SBX_AUTOBUF struct sbx_buf pair = { 0 };

		if (args[i][0] == '\0' || strpbrk(args[i], "=\"'\\$") != NULL)
			return sbx_refuse(e, SBX_INVALID, "\"%.64s\" is no name of a variable", args[i]);
		sbx_buf_printf(&pair, "%s=", args[i]);
		add_quoted(&pair, args[i + 1], "\"\\");
		sbx_list_add(&pairs, pair.data);
	}
	add(t, "env", NULL, SBX_OBJECT({ "pairs", sbx_json_words_of(&pairs) }, SBX_STR("expand", "\\")));
	return 0;
}

static int
take_workdir(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e)
{
	t->has_workdir = true;
	add(t, "workdir", NULL, SBX_OBJECT(SBX_STR("path", args[0])));
	return 0;
}

static int
take_user(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e)
{
	const char *user = args[0];
	SBX_AUTOFREE char *name = sbx_must(strndup(user, strcspn(user, ":")));
	bool known = name[strspn(name, "0123456789")] == '\0' || strcmp(name, "root") == 0 ||
	    strcmp(name, "user") == 0;

	if (name[0] == '\0' || (!known && name[0] != '_' && sbx_name_check(name, e) == -1))
		return sbx_refuse(e, SBX_INVALID, "\"%.64s\" is no name of an account", user);
	if (!known)
		run_as_root(t, "add the account", ADD_ACCOUNT "exit 0\n", name);
	t->user.len = 0;
	sbx_buf_puts(&t->user, user);
	become(t, NULL, user);
	return 0;
}

static const struct kind {
	const char *type;
	size_t least, shown; /* of its arguments. The value of a variable may be secret. */
	int (*take)(struct translation *t, char **args, size_t count, json_object *step, struct sbx_error *e);
} kinds[] = { { "RUN", 1, 1, take_run }, { "COPY", 2, 2, take_copy }, { "ENV", 2, 1, take_env },
	{ "ARG", 2, 1, take_env }, { "WORKDIR", 1, 1, take_workdir }, { "USER", 1, 1, take_user } };

static void
describe(struct translation *t, const struct kind *k, char **args, size_t number, size_t count)
{
	t->text.len = 0;
	sbx_buf_printf(&t->text, "[%zu/%zu] %s", number, count, k->type);
	for (size_t i = 0; i < k->shown; i++) {
		size_t len = SBX_MIN(strcspn(args[i], "\r\n"), SHOWN);

		while (len > 0 && (args[i][len] & 0xc0) == 0x80)
			len--;
		sbx_buf_printf(&t->text, " %.*s%s", (int)len, args[i], args[i][len] != '\0' ? "..." : "");
	}
}

static int
take_step(struct translation *t, json_object *step, size_t number, size_t count, struct sbx_error *e)
{
	static const struct sbx_field fields[] = { { "type", SBX_FIELD_TEXT }, { "args", SBX_FIELD_TEXTS },
		{ "filesHash", SBX_FIELD_TEXT }, { "force", SBX_FIELD_BOOL }, { 0 } };
	SBX_AUTOLIST struct sbx_list args = { 0 };
	const char *type = sbx_json_str(step, "type");

	if (type == NULL)
		return sbx_refuse(e, SBX_INVALID, "it has no \"type\"");
	/* The SDKs also send what they note of a step for themselves. */
	if (sbx_fields_check(step, fields, false, e) == -1 || sbx_json_words(step, "args", &args, e) == -1)
		return -1;
	sbx_decimal(t->origin, (unsigned)number);
	t->force |= sbx_json_bool(step, "force");
	for (const struct kind *k = kinds; k < kinds + SBX_COUNT(kinds); k++) {
		if (strcasecmp(type, k->type) != 0)
			continue;
		if (args.len < k->least)
			return sbx_refuse(e, SBX_INVALID, "%s has too few arguments", k->type);
		describe(t, k, args.items, number, count);
		return k->take(t, args.items, args.len, step, e);
	}
	return sbx_refuse(e, SBX_UNSUPPORTED, "the type \"%.32s\" is not implemented", type);
}

static void
begin(struct translation *t, json_object *job)
{
	struct sbx_error absent;
	SBX_AUTOPUT json_object *base = sbx_json_bool(job, "inherits") ?
	    sbx_image_describe(sbx_json_str(job, "base"), &absent) :
	    NULL;
	const char *user = sbx_json_str(sbx_json_get(base, "config"), "user");

	sbx_buf_puts(&t->user, user != NULL ? user : "user");
	t->has_workdir = sbx_json_str(sbx_json_get(base, "config"), "workdir") != NULL;
	add(t, "from", "take the base", SBX_OBJECT(SBX_STR("image", sbx_json_str(job, "base"))));
	if (!t->has_workdir)
		add(t, "workdir", "leave the base's directory", SBX_OBJECT(SBX_BOOL("unset", true)));
	if (!sbx_json_bool(job, "prepared"))
		run_as_root(t, "prepare the base", prepare, "user");
}

/* A new command of either kind replaces both of the base's. */
static void
end(struct translation *t, json_object *request)
{
	static const char *const keys[][2] = { { "startCmd", SBX_LABEL_START },
		{ "readyCmd", SBX_LABEL_READY } };
	SBX_AUTOLIST struct sbx_list pairs = { 0 };
	bool any = false;

	snprintf(t->origin, sizeof(t->origin), "finalize");
	run_as_root(t, "finish the template", finalize, "user");
	for (size_t i = 0; i < SBX_COUNT(keys); i++) {
		const char *command = sbx_json_str(request, keys[i][0]);
		SBX_AUTOBUF struct sbx_buf pair = { 0 };

		sbx_buf_printf(&pair, "%s=", keys[i][1]);
		if (command != NULL && command[0] != '\0') {
			add_command(t, &pair, command);
			any = true;
		}
		sbx_list_add(&pairs, pair.data);
	}
	if (any)
		add(t, "label", "note the start command", SBX_OBJECT({ "pairs", sbx_json_words_of(&pairs) }));
}

static void
add_upload_stages(struct translation *t, json_object *uploads)
{
	SBX_JSON_EACH(uploads, it) {
		SBX_AUTOBUF struct sbx_buf stage = { 0 };

		sbx_buf_printf(&stage, "upload-%s", it.key);
		snprintf(t->origin, sizeof(t->origin), "%s", sbx_json_as_str(it.val));
		add(t, "from", "unpack the upload",
		    SBX_OBJECT(SBX_STR("image", "scratch"), SBX_STR("as", stage.data)));
		add(t, "add", "unpack the upload",
		    SBX_OBJECT({ "sources", WORDS(it.key) }, SBX_STR("dest", "/")));
	}
}

int
translate_steps(json_object *request, json_object *job, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *steps = sbx_json_array(), *origins = sbx_json_array();
	SBX_AUTO(free_translation)
	struct translation t = {
		.steps = steps, .origins = origins, .uploads = sbx_json_object(), .origin = "base"
	};
	struct translation stages = { .steps = sbx_json_array(), .origins = sbx_json_array() };
	json_object *given = sbx_json_get(request, "steps");

	sbx_json_set(job, "uploads", t.uploads);
	sbx_json_set(job, "steps", stages.steps);
	sbx_json_set(job, "origins", stages.origins);
	if (sbx_json_length(given) > MAX_STEPS)
		return sbx_refuse(e, SBX_INVALID, "a build can have %d steps", MAX_STEPS);
	begin(&t, job);
	for (size_t i = 0; i < sbx_json_length(given); i++)
		if (take_step(&t, json_object_array_get_idx(given, i), i + 1, sbx_json_length(given), e) ==
		    -1)
			return sbx_refuse(e, e->code, "step %zu: %s", i + 1, e->msg);
	end(&t, request);
	add_upload_stages(&stages, t.uploads);
	for (size_t i = 0; i < sbx_json_length(steps); i++) {
		sbx_json_append(stages.steps, json_object_get(json_object_array_get_idx(steps, i)));
		sbx_json_append(stages.origins, json_object_get(json_object_array_get_idx(origins, i)));
	}
	return 0;
}
