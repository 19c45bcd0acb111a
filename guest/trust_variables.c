/*
 * The variables by which programs find the CA. Most replace a program's roots, so their file has the image's
 * roots too, and those in any file that the command's variables named before.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "spec/env.h"
#include "trust.h"

#define STORE_OPTION "-Djavax.net.ssl.trustStore"
#define CA_FILE TRUST_DIR "/ca.pem"
#define APT_FILE TRUST_DIR "/apt.conf"
#define WGET_FILE TRUST_DIR "/wgetrc"

enum { MAX_SOURCES = 32 };

static const struct {
	const char *name;
	bool adds; /* to the program's own roots */
} variables[] = { { "SSL_CERT_FILE", false }, { "CURL_CA_BUNDLE", false }, { "REQUESTS_CA_BUNDLE", false },
	{ "PIP_CERT", false }, { "GIT_SSL_CAINFO", false }, { "CARGO_HTTP_CAINFO", false },
	{ "AWS_CA_BUNDLE", false }, { "NIX_SSL_CERT_FILE", false },
	{ "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", false }, { "NODE_EXTRA_CA_CERTS", true },
	{ "DENO_CERT", true } };

void
trust_name_variables(struct sbx_buf *names)
{
	for (size_t i = 0; i < SBX_COUNT(variables); i++)
		sbx_buf_printf(names, "%s ", variables[i].name);
	for (size_t i = 0; i < trust.placeholders.len; i++)
		sbx_buf_printf(names, "%.*s ", (int)strcspn(trust.placeholders.items[i], "="),
		    trust.placeholders.items[i]);
}

static void
put(struct sbx_list *env, const char *name, const char *value)
{
	SBX_AUTOBUF struct sbx_buf assignment = { 0 };

	sbx_buf_printf(&assignment, "%s=%s", name, value);
	sbx_env_put(env, assignment.data);
}

static bool
is_same_file(const char *one, const char *other)
{
	struct stat a, b;

	return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Anybody may read the copy. A link could lead to what only the agent can open, as in its /proc. */
static void
add_public(const char *path, struct sbx_buf *text)
{
	SBX_AUTOFREE char *real = realpath(path, NULL);
	SBX_AUTOCLOSE int fd = real != NULL ? open(real, SBX_O_FILE) : -1;
	struct sbx_error ignored;
	struct stat st;

	if (fd != -1 && fstat(fd, &st) == 0 && S_ISREG(st.st_mode) && (st.st_mode & S_IROTH) &&
	    st.st_size > 0)
		sbx_read_fd(fd, path, SBX_MAX_ROOTS, text, &ignored);
}

static void
add_source(struct sbx_list *sources, const char *path)
{
	bool wanted = path != NULL && path[0] == '/' && sbx_after(path, TRUST_DIR) == NULL;

	for (size_t k = 0; wanted && k < sources->len; k++)
		wanted = !is_same_file(path, sources->items[k]);
	if (wanted)
		sbx_list_add(sources, path);
}

static char *
expand(const char *path, const char *home)
{
	struct sbx_buf whole = { 0 };
	bool own = home != NULL && sbx_after(path, "~/") != NULL;

	sbx_buf_printf(&whole, "%s%s", own ? home : "", path + own);
	return whole.data;
}

static char *
trim(char *text)
{
	static const char around[] = " \t\r\"";

	text += strspn(text, around);
	for (size_t len = strlen(text); len > 0 && strchr(around, text[len - 1]) != NULL;)
		text[--len] = '\0';
	return text;
}

/* The variables beat these settings, so their file must have the roots that the settings name. */
static void
add_configured(struct sbx_list *sources, const char *home)
{
	static const struct {
		const char *file, *key;
	} settings[] = { { "/etc/gitconfig", "sslCAInfo" }, { "~/.gitconfig", "sslCAInfo" },
		{ "~/.config/git/config", "sslCAInfo" }, { "/etc/pip.conf", "cert" },
		{ "~/.pip/pip.conf", "cert" }, { "~/.config/pip/pip.conf", "cert" } };

	for (size_t i = 0; i < SBX_COUNT(settings); i++) {
		SBX_AUTOFREE char *file = expand(settings[i].file, home);
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		if (access(file, F_OK) == 0)
			add_public(file, &text);
		for (char *rest = text.data; rest != NULL && sources->len < MAX_SOURCES;) {
			char *value = strsep(&rest, "\n");
			char *key = strsep(&value, "=");

			if (value == NULL || strcasecmp(trim(key), settings[i].key) != 0)
				continue;

			SBX_AUTOFREE char *path = expand(trim(value), home);
			add_source(sources, path);
		}
	}
}

static void
find_sources(const struct sbx_list *env, struct sbx_list *sources)
{
	const char *system = sbx_roots_find();

	sbx_list_add(sources, system != NULL ? system : SBX_USUAL_ROOTS);
	if (system == NULL)
		sbx_list_add(sources, TRUST_HOSTS_ROOTS);
	for (size_t i = 0; i < SBX_COUNT(variables); i++)
		add_source(sources, sbx_env_get(env, variables[i].name));
	add_configured(sources, sbx_env_get(env, "HOME"));
}

/* Leaves path empty if there is none. */
static void
find_java_store(const struct sbx_list *env, struct sbx_buf *path)
{
	const char *options = sbx_env_get(env, "JAVA_TOOL_OPTIONS"), *home = sbx_env_get(env, "JAVA_HOME");
	const char *own = options != NULL ? strstr(options, STORE_OPTION "=/") : NULL;
	SBX_AUTOLIST struct sbx_list places = { 0 };
	struct stat st;

	if (own != NULL) {
		own += strlen(STORE_OPTION "=");
		sbx_list_printf(&places, "%.*s", (int)strcspn(own, " \t\n\"'"), own);
	}
	if (home != NULL) {
		sbx_list_printf(&places, "%s/lib/security/cacerts", home);
		sbx_list_printf(&places, "%s/jre/lib/security/cacerts", home);
	}
	sbx_list_add(&places, "/etc/ssl/certs/java/cacerts");
	sbx_list_add(&places, "/etc/pki/java/cacerts");
	sbx_buf_puts(path, "");
	for (size_t i = 0; i < places.len && path->len == 0; i++)
		if (stat(places.items[i], &st) == 0 && S_ISREG(st.st_mode))
			sbx_buf_puts(path, places.items[i]);
}

static bool
write_text(const char *path, const char *text)
{
	return sbx_edit_write(path, &(struct sbx_buf){ .data = (char *)text, .len = strlen(text) }, NULL);
}

/* With GnuTLS, these two read none of the variables above. */
static void
write_settings(const char *bundle)
{
	SBX_AUTOBUF struct sbx_buf apt = { 0 }, wget = { 0 };

	sbx_buf_printf(&apt, "Acquire::https::CAInfo \"%s\";\n", bundle);
	sbx_buf_printf(&wget, "ca_certificate = %s\n", bundle);
	add_public("/etc/wgetrc", &wget);
	sbx_edit_write(APT_FILE, &apt, NULL);
	sbx_edit_write(WGET_FILE, &wget, NULL);
	write_text(CA_FILE, trust.certificate);
}

/* The files for one set of sources. */
struct files {
	struct sbx_buf bundle, store, stamp;
};

static void
free_files(struct files *f)
{
	sbx_buf_free(&f->bundle);
	sbx_buf_free(&f->store);
	sbx_buf_free(&f->stamp);
}

static void
name_files(struct files *f, const struct sbx_list *sources, const char *java)
{
	uint32_t hash = 0;

	for (size_t i = 1; i <= sources->len; i++)
		for (const char *c = i < sources->len ? sources->items[i] : java; *c != '\0'; c++)
			hash = hash * 16777619 ^ (unsigned char)*c;
	free_files(f);
	sbx_buf_printf(&f->bundle, TRUST_DIR "/roots-%08x.pem", hash);
	sbx_buf_printf(&f->store, TRUST_DIR "/roots-%08x.jks", hash);
	sbx_buf_printf(&f->stamp, TRUST_DIR "/roots-%08x.stamp", hash);
}

/* They are made again only once a source has changed. */
static bool
make_files(struct files *f, const struct sbx_list *env)
{
	SBX_AUTOBUF struct sbx_buf java = { 0 }, stamp = { 0 }, former = { 0 }, pem = { 0 }, store = { 0 };
	SBX_AUTOLIST struct sbx_list sources = { 0 };
	struct sbx_error ignored;

	find_sources(env, &sources);
	find_java_store(env, &java);
	name_files(f, &sources, java.data);
	for (size_t i = 0; i < sources.len; i++)
		trust_stamp(sources.items[i], &stamp);
	trust_stamp(java.data, &stamp);
	trust_stamp("/etc/wgetrc", &stamp);
	if (sbx_read_file(AT_FDCWD, f->stamp.data, 4096, &former, &ignored) == 0 && former.len > 0 &&
	    strcmp(former.data, stamp.data) == 0)
		return true;
	sbx_buf_puts(&pem, trust.certificate);
	for (size_t i = 0; i < sources.len; i++)
		sbx_roots_read(sources.items[i], &pem);
	sbx_key_store_make(java.len > 0 ? java.data : NULL, trust.certificate, pem.data, &store);
	if (!sbx_edit_write(f->bundle.data, &pem, NULL) || !sbx_edit_write(f->store.data, &store, NULL))
		return access(f->bundle.data, F_OK) == 0 && access(f->store.data, F_OK) == 0;
	write_settings(f->bundle.data);
	sbx_edit_write(f->stamp.data, &stamp, NULL);
	return true;
}

void
trust_prepare_files(void)
{
	SBX_AUTO(free_files) struct files f = { 0 };

	if (trust.certificate != NULL)
		make_files(&f, &agent.env);
}

void
trust_add_variables(struct sbx_list *env)
{
	SBX_AUTO(free_files) struct files f = { 0 };
	SBX_AUTOBUF struct sbx_buf java = { 0 };

	for (size_t i = 0; i < trust.placeholders.len; i++)
		sbx_env_put(env, trust.placeholders.items[i]);
	/* /dev has room for only a few sets. */
	if (trust.certificate == NULL || (!make_files(&f, env) && !make_files(&f, &agent.env)))
		return;
	for (size_t i = 0; i < SBX_COUNT(variables); i++)
		put(env, variables[i].name,
		    variables[i].adds && sbx_env_get(env, variables[i].name) == NULL ? CA_FILE :
										       f.bundle.data);
	if (sbx_env_get(env, "APT_CONFIG") == NULL)
		put(env, "APT_CONFIG", APT_FILE);
	if (sbx_env_get(env, "SYSTEM_WGETRC") == NULL)
		put(env, "SYSTEM_WGETRC", WGET_FILE);
	if (sbx_env_get(env, "JAVA_TOOL_OPTIONS") != NULL)
		sbx_buf_printf(&java, "%s ", sbx_env_get(env, "JAVA_TOOL_OPTIONS"));
	sbx_buf_printf(&java,
	    STORE_OPTION "=%s " STORE_OPTION "Type=JKS " STORE_OPTION "Password=" SBX_KEY_STORE_PASSWORD,
	    f.store.data);
	put(env, "JAVA_TOOL_OPTIONS", java.data);
}
