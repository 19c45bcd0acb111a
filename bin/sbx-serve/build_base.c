/*
 * What a build starts from. skopeo fetches a registry's image inside a sandbox that has the build's policy.
 * So the proxy judges the registry, its token server and every redirect, and the operator's own logins, files
 * and network are out of reach.
 */
#include <regex.h>
#include <string.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "builds.h"
#include "client/call.h"
#include "client/connect.h"
#include "image/image.h"
#include "image/steps.h"
#include "spec/env.h"
#include "spec/spec.h"
#include "template.h"

#define PART "[a-z0-9][a-z0-9._-]*"
#define REFERENCE \
	"^([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?" PART "(/" PART \
	")*(:[A-Za-z0-9_][A-Za-z0-9._-]*)?" \
	"(@sha256:[0-9a-f]{64})?$"

/* stdin has the logins on one line, and then certificates. /dev/shm is in memory. */
static const char script[] =
    "command -v skopeo >/dev/null || { echo 'the server lacks skopeo' >&2; exit 1; }\n"
    "mkdir /dev/shm/roots && IFS= read -r logins && printf %s \"$logins\" >/dev/shm/logins || exit\n"
    "cat >/dev/shm/roots/ca.crt\n"
    "skopeo --insecure-policy --tmpdir /tmp copy --quiet --remove-signatures --retry-times 2 \\\n"
    "	--dest-oci-accept-uncompressed-layers --authfile /dev/shm/logins --src-cert-dir /dev/shm/roots \\\n"
    "	\"docker://$1\" oci:/tmp/layout:pulled >&2 && exec tar -C /tmp/layout -c .\n";

static bool
is_reference(const char *text)
{
	regex_t pattern;

	if (strlen(text) >= SBX_REFERENCE_SIZE || regcomp(&pattern, REFERENCE, REG_EXTENDED | REG_NOSUB) != 0)
		return false;

	bool matches = regexec(&pattern, text, 0, NULL, 0) == 0;
	regfree(&pattern);
	return matches;
}

/* Leaves out what Docker Hub's references imply, and a tag beside a digest, which skopeo refuses. */
static void
shorten(const char *reference, struct sbx_buf *out)
{
	const char *rest = sbx_after(reference, "docker.io/"), *official;

	rest = rest != NULL && strcspn(rest, ".:/") == strcspn(rest, "/") ? rest : reference;
	if ((official = sbx_after(rest, "library/")) != NULL && strchr(official, '/') == NULL)
		rest = official;

	const char *digest = strchrnul(rest, '@'), *last = strrchr(rest, '/');
	const char *tag = strchrnul(last != NULL ? last : rest, ':');
	bool kept = tag < digest && *digest == '\0' && strcmp(tag, ":latest") != 0;
	sbx_buf_add(out, rest, (size_t)((kept || tag > digest ? digest : tag) - rest));
	sbx_buf_puts(out, digest);
}

/* The operator's image of that name, or else the one that sbx-pull has fetched from there. */
static bool
find_stored(const char *reference, json_object *job)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error e;

	if (strcmp(reference, "host") != 0 && is_common_image(reference))
		sbx_json_set_str(job, "base", reference);
	else
		sbx_image_names(&names, &e);
	for (size_t i = 0; i < names.len && sbx_json_get(job, "base") == NULL; i++) {
		SBX_AUTOPUT json_object *image = is_common_image(names.items[i]) ?
		    sbx_image_describe(names.items[i], &e) :
		    NULL;
		SBX_AUTOBUF struct sbx_buf source = { 0 };

		if (sbx_json_str(image, "reference") == NULL)
			continue;
		shorten(sbx_json_str(image, "reference"), &source);
		if (strcmp(source.data, reference) == 0)
			sbx_json_set_str(job, "base", names.items[i]);
	}
	return sbx_json_get(job, "base") != NULL;
}

static int
read_login(json_object *given, json_object *job, struct sbx_error *e)
{
	bool google = sbx_json_is(given, "type", "gcp");
	const char *user = google ? "_json_key" : sbx_json_str(given, "username");
	const char *password = sbx_json_str(given, google ? "serviceAccountJson" : "password");
	SBX_AUTOSECRET struct sbx_buf pair = { 0 }, coded = { 0 };

	if (given == NULL)
		return 0;
	if (sbx_json_is(given, "type", "aws"))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "AWS keys are not implemented: give the user AWS, and the password of 'aws ecr get-login-password'");
	if (user == NULL || password == NULL || strchr(user, ':') != NULL)
		return sbx_refuse(e, SBX_INVALID, "\"fromImageRegistry\" needs a username and a password");
	sbx_buf_printf(&pair, "%s:%s", user, password);
	sbx_base64_encode(&coded, pair.data, pair.len);
	sbx_json_set_str(job, "login", coded.data);
	return 0;
}

static int
choose_template(struct exchange *x, const char *given, json_object *job)
{
	char image[SBX_REFERENCE_SIZE];
	struct template t;

	if (template_find(x, given, &t) == -1 || template_image(&t, image, &x->e) == -1)
		return -1;
	sbx_json_set_str(job, "base", image);
	sbx_json_set_bool(job, "prepared", t.maker == TEAM_BUILD);
	return 0;
}

/* What a team has fetched is kept like a cached step: private, unlisted, and collected when it is idle. */
static void
name_fetched(const char *team, const char *reference, json_object *job)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 }, name = { 0 };
	char hash[SBX_HASH_SIZE];

	sbx_buf_printf(&text, "%s\n%s", team, reference);
	sbx_token_hash(text.data, hash);
	sbx_buf_printf(&name, SBX_STEP_PREFIX "%.*s", 2 * SBX_STEP_KEY_BYTES, hash);
	sbx_json_set_str(job, "base", name.data);
	sbx_json_set_str(job, "reference", reference);
}

int
choose_base(struct exchange *x, json_object *job)
{
	const char *image = sbx_json_str(x->json, "fromImage"),
		   *template = sbx_json_str(x->json, "fromTemplate");
	bool has_image = image != NULL && image[0] != '\0',
	     has_template = template != NULL && template[0] != '\0';
	SBX_AUTOBUF struct sbx_buf reference = { 0 };

	if (has_image == has_template)
		return sbx_refuse(&x->e, SBX_INVALID,
		    "a build needs either \"fromImage\" or \"fromTemplate\"");
	sbx_json_set_bool(job, "inherits", has_template);
	if (has_template)
		return choose_template(x, template, job);
	if (!is_reference(image))
		return sbx_refuse(&x->e, SBX_INVALID,
		    "\"fromImage\" is not [REGISTRY/]REPOSITORY[:TAG][@DIGEST]");
	shorten(image, &reference);

	const char *base = sbx_env_get(&config.templates, "base");
	if (read_login(sbx_json_get(x->json, "fromImageRegistry"), job, &x->e) == -1)
		return -1;
	if (!(strcmp(reference.data, "e2bdev/base") == 0 && find_stored(base != NULL ? base : "base", job)) &&
	    !find_stored(reference.data, job))
		name_fetched(x->team, reference.data, job);
	return 0;
}

static int
script_input(json_object *job, struct sbx_error *e)
{
	const char *reference = sbx_json_str(job, "reference"), *login = sbx_json_str(job, "login");
	json_object *roots = sbx_json_get(sbx_json_get(sbx_json_get(job, "spec"), "policy"), "ca");
	SBX_AUTOFREE char *first = sbx_must(strndup(reference, strcspn(reference, "/")));
	bool has_host = strchr(reference, '/') != NULL &&
	    (strpbrk(first, ".:") != NULL || strcmp(first, "localhost") == 0);
	SBX_AUTOSECRET struct sbx_buf text = { 0 };

	if (login != NULL)
		sbx_buf_printf(&text, "{\"auths\":{\"%s\":{\"auth\":\"%s\"}}}\n",
		    has_host ? first : "docker.io", login);
	else
		sbx_buf_puts(&text, "{}\n");
	for (size_t i = 0; i < sbx_json_length(roots); i++)
		sbx_buf_printf(&text, "-----BEGIN CERTIFICATE-----\n%s\n-----END CERTIFICATE-----\n",
		    sbx_json_as_str(json_object_array_get_idx(roots, i)));
	return sbx_memory_file(text.data, e);
}

/* skopeo's last line is in logfmt. */
static int
fail_as_skopeo(const struct sbx_outcome *o, struct sbx_error *e)
{
	const char *said = o->err.len > 0 ? strstr(o->err.data, "level=fatal msg=") : NULL;

	return said != NULL ? sbx_refuse(e, SBX_INVALID, "%s", said + strlen("level=fatal msg=")) : -1;
}

static int
copy_and_import(json_object *job, const char *id, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf most = { 0 }, printed = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };
	SBX_AUTOCLOSE int input = script_input(job, e);
	SBX_AUTOCLOSE int result = sbx_memory_file("", e);
	SBX_AUTOPUT json_object *image = NULL;
	int pair[2];

	sbx_buf_printf(&most, "--max-size=%lld", (long long)build_max_bytes(job));
	if (input == -1 || result == -1 ||
	    (pipe2(pair, O_CLOEXEC) == -1 && sbx_fail(e, errno, "make a pipe")))
		return -1;

	char *import[] = { "sbx-image", "import", most.data, (char *)sbx_json_str(job, "base"), "-", NULL };
	char *copy[] = { "sbx-exec", "-s", (char *)id, "--", "/bin/sh", "-c", (char *)script, "sh",
		(char *)sbx_json_str(job, "reference"), NULL };
	pid_t importer = sbx_spawn(&(struct sbx_spawn){ .tool = import[0],
				       .argv = import,
				       .stdio = { pair[0], result, SBX_DEV_NULL } },
	    e);
	close(pair[0]);

	int copied = importer != -1 ? sbx_call_tool(copy, input, pair[1], &o, e) : -1;
	close(pair[1]);

	int status = importer != -1 ? sbx_wait_status(importer) : -1;
	if (importer == -1 || (copied == -1 && o.status == 1))
		return fail_as_skopeo(&o, e);
	if (sbx_memory_file_read(result, MAX_JSON, &printed, e) == -1 ||
	    sbx_call_take_record(import[0], 0, &printed, &image, e) == -1)
		return -1;
	return status == 0 ? 0 : sbx_refuse(e, SBX_INTERNAL, "the import ended with status %d", status);
}

/*
 * Only skopeo runs there, so the provider is always the one that has the host's programs. That may be weaker
 * than the operator allows a client, so the sandbox has a name that hides it from them all.
 */
int
fetch_base(json_object *job, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *spec = sbx_spec_new();
	json_object *own = sbx_json_get(job, "spec");
	struct sbx_error ignored;
	char name[SBX_NAME_SIZE];

	sbx_catalog_new_store_name(name);
	sbx_json_set_str(spec, "name", name);
	sbx_json_set_str(spec, "provider", "ns");
	sbx_json_set_str(spec, "image", "host");
	sbx_json_copy(spec, own, "policy");
	sbx_json_copy(sbx_json_get(spec, "limits"), sbx_json_get(own, "limits"), "disk");

	SBX_AUTOPUT json_object *sandbox = build_boot(job, spec, e);
	int result = sandbox != NULL ? copy_and_import(job, sbx_json_str(sandbox, "id"), e) : -1;
	if (sandbox != NULL)
		sbx_stop(sandbox, false, &ignored);
	if (result == -1)
		return sbx_refuse(e, e->code, "fetch %s: %s%s", sbx_json_str(job, "reference"), e->msg,
		    sbx_json_is(job, "reference", "e2bdev/base") ?
			"; 'sbx-templates base' builds a local one, on the gateway's host" :
			"");
	return 0;
}
