/* The variables that lead a client to this gateway, and the files that they name. */
#include <stdio.h>
#include <string.h>

#include "authority.h"
#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "state/home.h"

/* Node and Python ask the C library, which knows the names below localhost only on some systems. */
static const char node_resolver[] =
    "// Written by sbx-serve. Names below localhost are this machine, as RFC 6761 says.\n"
    "const dns = require('node:dns');\n"
    "for (const module of [dns, dns.promises]) {\n"
    "  const lookup = module.lookup;\n"
    "  const local = (name, ...rest) => lookup(/\\.localhost\\.?$/i.test(name) ? 'localhost' : name, ...rest);\n"
    "  module.lookup = Object.defineProperties(local, Object.getOwnPropertyDescriptors(lookup));\n"
    "}\n";
static const char python_resolver[] =
    "# Written by sbx-serve. Names below localhost are this machine, as RFC 6761 says.\n"
    "import os, socket, sys\n"
    "def getaddrinfo(host, *rest, _lookup=socket.getaddrinfo, **options):\n"
    "    name = host.decode('latin-1') if isinstance(host, bytes) else str(host)\n"
    "    local = name.lower().endswith(('.localhost', '.localhost.'))\n"
    "    return _lookup('localhost' if local else host, *rest, **options)\n"
    "socket.getaddrinfo = getaddrinfo\n"
    "# The module of this name that is further down the path still runs.\n"
    "here = os.path.abspath(os.path.dirname(__file__))\n"
    "sys.path[:] = [each for each in sys.path if os.path.abspath(each) != here]\n"
    "own = sys.modules.pop(__name__)\n"
    "try:\n"
    "    import sitecustomize\n"
    "except ImportError:\n"
    "    sys.modules[__name__] = own\n";

static const struct bundle {
	const char *variable, *file;
	bool replaces; /* the client's public roots */
} bundles[] = {
	{ "SSL_CERT_FILE", "roots.pem", true },
	{ "REQUESTS_CA_BUNDLE", "requests-roots.pem", true },
	{ "NODE_EXTRA_CA_CERTS", "node-roots.pem", false },
};

/* It keeps what the variable names now, but for a CA that was added here before. */
static int
publish_bundle(int dir, const struct bundle *b, const char *root, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *chosen = sbx_setting(b->variable), *system = b->replaces ? sbx_roots_find() : NULL;

	if ((chosen == NULL || !sbx_roots_read(chosen, &text)) && system != NULL)
		sbx_roots_read(system, &text);
	sbx_buf_printf(&text, SBX_ADDED_BEGIN "%s" SBX_ADDED_END, root);
	return sbx_publish(dir, b->file, text.data, 0, e);
}

int
exports_publish(int dir, const char *root, struct sbx_error *e)
{
	for (size_t i = 0; i < SBX_COUNT(bundles); i++)
		if (publish_bundle(dir, &bundles[i], root, e) == -1)
			return -1;
	if (sbx_publish(dir, "localhost.cjs", node_resolver, 0, e) == -1 ||
	    sbx_publish(dir, "sitecustomize.py", python_resolver, 0, e) == -1)
		return -1;
	return sbx_publish(dir, "ca.pem", root, 0, e);
}

static void
add_line(struct sbx_list *lines, const char *variable, const char *before, const char *text,
    const char *after)
{
	SBX_AUTOBUF struct sbx_buf quoted = { 0 };

	sbx_buf_puts(&quoted, "");
	for (; *text != '\0'; text++)
		sbx_buf_printf(&quoted, *text == '\'' ? "'\"%c\"'" : "%c", *text);
	sbx_list_printf(lines, "export %s=%s'%s'%s", variable, before, quoted.data, after);
}

static void
add_resolvers(struct sbx_list *lines, const char *dir)
{
	SBX_AUTOBUF struct sbx_buf option = { 0 };

	sbx_buf_puts(&option, "--require \"");
	for (const char *at = dir; *at != '\0'; at++)
		sbx_buf_printf(&option, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
	sbx_buf_puts(&option, "/localhost.cjs\"");
	add_line(lines, "NODE_OPTIONS", "", option.data, "\"${NODE_OPTIONS:+ $NODE_OPTIONS}\"");
	if (strchr(dir, ':') == NULL)
		add_line(lines, "PYTHONPATH", "", dir, "\"${PYTHONPATH:+:$PYTHONPATH}\"");
	else
		sbx_list_add(lines,
		    ": PYTHONPATH cannot name the resolver for Python, as SBX_HOME has a colon");
	add_line(lines, "NO_PROXY", "", config.local_name.data, ",\"${NO_PROXY:-${no_proxy-}}\"");
}

static void
add_trust(struct sbx_list *lines, json_object *ready)
{
	SBX_AUTOBUF struct sbx_buf dir = { 0 }, path = { 0 };

	sbx_buf_printf(&dir, "%s/tls/%s", sbx_home_path(), config.local_name.data);
	for (size_t i = 0; i < SBX_COUNT(bundles); i++) {
		sbx_buf_printf(&path, "%s/%s", dir.data, bundles[i].file);
		add_line(lines, bundles[i].variable, "", path.data, "");
		sbx_buf_resize(&path, 0);
	}
	sbx_buf_printf(&path, "%s/ca.pem", dir.data);
	sbx_json_set_str(ready, "ca_file", path.data);
	if (strcmp(strrchr(config.local_name.data, '.'), ".localhost") == 0)
		add_resolvers(lines, dir.data);
}

/* The record gets no line ends, whose escapes some shells' echo would undo on the way to jq. */
void
exports_describe(json_object *ready, bool shown)
{
	static const char *const urls[] = { "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL" };
	SBX_AUTOLIST struct sbx_list lines = { 0 };
	SBX_AUTOBUF struct sbx_buf joined = { 0 };

	if (config.secure && config.local_name.len == 0)
		return;
	add_line(&lines, "E2B_DOMAIN", "", config.domain.data, "");
	add_line(&lines, "E2B_API_KEY", "\"$(cat ", sbx_json_str(ready, "api_key_file"), ")\"");
	for (size_t i = 0; i < SBX_COUNT(urls); i++) {
		if (config.secure)
			sbx_list_printf(&lines, "unset %s", urls[i]);
		else
			add_line(&lines, urls[i], "", sbx_json_str(ready, "url"), "");
	}
	if (config.secure)
		add_trust(&lines, ready);
	for (size_t i = 0; i < lines.len; i++) {
		sbx_buf_printf(&joined, "%s%s", i > 0 ? "; " : "", lines.items[i]);
		if (shown)
			fprintf(stderr, "%s%s\n", i == 0 ? "# In a client's shell:\n" : "", lines.items[i]);
	}
	sbx_json_set_str(ready, "exports", joined.data);
}
