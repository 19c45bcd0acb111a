/* The variables that lead a client to this gateway, and the files that they name. */
#include <string.h>

#include "authority.h"
#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "state/home.h"

/* Node asks the C library, which knows the names below localhost only on some systems. */
static const char resolver[] =
    "// Written by sbx-serve. Names below localhost are this machine, as RFC 6761 says.\n"
    "const dns = require('node:dns');\n"
    "for (const module of [dns, dns.promises]) {\n"
    "  const lookup = module.lookup;\n"
    "  const local = (name, ...rest) => lookup(/\\.localhost\\.?$/i.test(name) ? 'localhost' : name, ...rest);\n"
    "  module.lookup = Object.defineProperties(local, Object.getOwnPropertyDescriptors(lookup));\n"
    "}\n";

/* The roots that a file has are kept, but for a CA that was added here before. */
static int
publish_roots(int dir, const char *name, const char *others, const char *root, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (others != NULL)
		sbx_roots_read(others, &text);
	sbx_buf_printf(&text, SBX_ADDED_BEGIN "%s" SBX_ADDED_END, root);
	return sbx_publish(dir, name, text.data, 0, e);
}

int
exports_publish(int dir, const char *root, struct sbx_error *e)
{
	const char *chosen = sbx_setting("SSL_CERT_FILE");

	if (chosen == NULL || access(chosen, R_OK) == -1)
		chosen = sbx_roots_find();
	if (sbx_publish(dir, "ca.pem", root, 0, e) == -1 ||
	    publish_roots(dir, "roots.pem", chosen, root, e) == -1 ||
	    publish_roots(dir, "node-roots.pem", sbx_setting("NODE_EXTRA_CA_CERTS"), root, e) == -1)
		return -1;
	return sbx_publish(dir, "localhost.cjs", resolver, 0, e);
}

/* Adds text, with prefix before each of the special characters. */
static void
add_escaped(struct sbx_buf *out, const char *text, const char *special, const char *prefix)
{
	for (; *text != '\0'; text++)
		sbx_buf_printf(out, "%s%c", strchr(special, *text) != NULL ? prefix : "", *text);
}

static void
add_word(struct sbx_buf *out, const char *before, const char *text, const char *after)
{
	sbx_buf_printf(out, "%s'", before);
	add_escaped(out, text, "'", "'\\'");
	sbx_buf_printf(out, "'%s\n", after);
}

static void
add_trust(struct sbx_buf *out, json_object *ready)
{
	static const char *const files[][2] = { { "export SSL_CERT_FILE=", "roots.pem" },
		{ "export NODE_EXTRA_CA_CERTS=", "node-roots.pem" }, { NULL, "ca.pem" } };
	const char *name = config.local_name.data;
	SBX_AUTOBUF struct sbx_buf path = { 0 }, option = { 0 };

	sbx_buf_printf(&path, "%s/tls/%s/", sbx_home_path(), name);
	sbx_buf_puts(&option, "--require \"");
	add_escaped(&option, path.data, "\"\\", "\\");
	sbx_buf_puts(&option, "localhost.cjs\"");
	for (size_t i = 0, len = path.len; i < SBX_COUNT(files); i++) {
		sbx_buf_resize(&path, len);
		sbx_buf_puts(&path, files[i][1]);
		if (files[i][0] != NULL)
			add_word(out, files[i][0], path.data, "");
	}
	sbx_json_set_str(ready, "ca_file", path.data);
	if (strcmp(strrchr(name, '.'), ".localhost") == 0) {
		add_word(out, "export NODE_OPTIONS=", option.data, "\"${NODE_OPTIONS:+ $NODE_OPTIONS}\"");
		sbx_buf_printf(out, "export NO_PROXY=\"%s,${NO_PROXY:-${no_proxy-}}\"\n", name);
	}
}

void
exports_describe(json_object *ready)
{
	SBX_AUTOBUF struct sbx_buf lines = { 0 };

	add_word(&lines, "export E2B_DOMAIN=", config.domain.data, "");
	add_word(&lines, "export E2B_API_KEY=\"$(cat ", sbx_json_str(ready, "api_key_file"), ")\"");
	if (config.local_name.len > 0) {
		add_trust(&lines, ready);
		sbx_buf_puts(&lines, "unset E2B_API_URL E2B_SANDBOX_URL E2B_VOLUME_API_URL");
	} else if (!config.secure) {
		add_word(&lines, "export E2B_API_URL=", sbx_json_str(ready, "url"), "");
		sbx_buf_puts(&lines,
		    "export E2B_SANDBOX_URL=\"$E2B_API_URL\" E2B_VOLUME_API_URL=\"$E2B_API_URL\"");
	} else {
		return;
	}
	sbx_json_set_str(ready, "exports", lines.data);
}
