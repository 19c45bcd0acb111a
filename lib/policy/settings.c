/* Each setting of a policy, whether it comes from an option, a file or a keeper. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "policy/policy.h"

#define TWO_PROXIES "a policy cannot have both an upstream proxy and a SOCKS proxy"

enum { DNS_PORT = 53, MAX_DNS_SERVERS = 8, MAX_CONNECTIONS = 8192, MAX_UPSTREAM = 2048 };

static int
add_rule(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	struct sbx_rules *rules = strcmp(name, "allow") == 0 ? &p->allow :
	    strcmp(name, "deny") == 0			     ? &p->deny :
							       &p->allow_private;
	enum sbx_rule_forms forms = rules == &p->allow ? SBX_RULES_THAT_ALLOW : SBX_RULES_THAT_DENY;
	char prefix[sizeof("allow-private ")];

	snprintf(prefix, sizeof(prefix), "%s ", name);
	if (sbx_rules_add(rules, prefix, value, rules == &p->allow_private ? SBX_RULES_OF_RANGES : forms,
		e) == -1)
		return -1;
	p->request_rules += rules->items[rules->count - 1].on_requests;
	sbx_buf_puts(plain, rules->items[rules->count - 1].text + strlen(name) + 1);
	return 0;
}

static int
add_server(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	char text[SBX_ADDRESS_SIZE];
	struct sbx_address address;
	int port = DNS_PORT;

	if (sbx_endpoint_parse(value, &address, &port, e) == -1)
		return -1;
	if (port == 0 || p->dns.len == MAX_DNS_SERVERS)
		return sbx_refuse(e, SBX_INVALID, "there can be %d DNS servers, on ports from 1 up",
		    MAX_DNS_SERVERS);
	sbx_list_add(&p->dns, sbx_endpoint_format(&address, port, text));
	sbx_buf_puts(plain, text);
	return 0;
}

static int
add_pin(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain, struct sbx_error *e)
{
	size_t len = strcspn(value, "=");
	char text[SBX_ADDRESS_SIZE];
	struct sbx_host host;
	struct sbx_pin pin;
	int port = -1;

	if (value[len] != '=' || !sbx_host_parse(value, len, &host) || host.is_address ||
	    strchr(host.text, '*') != NULL || strstr(host.text, "..") != NULL ||
	    sbx_host_length(&host) == 0 ||
	    sbx_endpoint_parse(value + len + 1, &pin.address, &port, e) == -1 || port != -1)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is not NAME=ADDRESS", value);
	pin.name = sbx_must(strndup(host.text, sbx_host_length(&host)));
	p->pins = sbx_must(reallocarray(p->pins, p->pin_count + 1, sizeof(pin)));
	p->pins[p->pin_count++] = pin;
	sbx_buf_printf(plain, "%s=%s", pin.name, sbx_address_format(&pin.address, text));
	return 0;
}

/* The value is in no message, as it may have a password. */
static int
set_upstream(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	const struct sbx_url *url = &p->upstream;
	char login[MAX_UPSTREAM + 1];
	size_t len = strlen(value);
	bool printable = len < MAX_UPSTREAM;

	if (p->upstream_is_socks)
		return sbx_refuse(e, SBX_INVALID, TWO_PROXIES);
	for (size_t i = 0; i < len; i++)
		printable &= value[i] > ' ' && value[i] < 0x7f;
	if (!printable || strncasecmp(value, "http://", 7) != 0 ||
	    sbx_url_parse(value, len, &p->upstream) != SBX_URL_WEB || len > url->path_at + 1)
		return sbx_refuse(e, SBX_INVALID,
		    "an upstream proxy is http://[USER:PASSWORD@]HOST[:PORT], with %%XX for odd characters");
	p->has_upstream = true;
	sbx_buf_free(&p->upstream_login);
	if (url->host_at > url->user_at) {
		len = sbx_percent_decode(login, value + url->user_at, url->host_at - 1 - url->user_at);
		login[len] = ':';
		sbx_base64_encode(&p->upstream_login, login, len + (memchr(login, ':', len) == NULL));
	}
	sbx_buf_puts(plain, value);
	return 0;
}

static int
set_socks(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf url = { 0 }, unused = { 0 };
	const char *authority = strrchr(value, '@') != NULL ? strrchr(value, '@') + 1 : value;
	struct sbx_host host;
	int port = 0;

	if (p->has_upstream && !p->upstream_is_socks)
		return sbx_refuse(e, SBX_INVALID, TWO_PROXIES);
	p->upstream_is_socks = false;
	sbx_buf_printf(&url, "http://%s", value);
	if (!sbx_authority_parse(authority, strlen(authority), &host, &port) || port <= 0 ||
	    set_upstream(p, name, url.data, &unused, e) == -1)
		return sbx_refuse(e, SBX_INVALID,
		    "a SOCKS proxy is [USER:PASSWORD@]HOST:PORT, with %%XX for odd characters");
	p->upstream_is_socks = true;
	sbx_buf_puts(plain, value);
	return 0;
}

static int
set_who_resolves(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	if (!(p->upstream_resolves = strcasecmp(value, "upstream") == 0) && strcasecmp(value, "host") != 0)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is neither host nor upstream", value);
	sbx_buf_puts(plain, p->upstream_resolves ? "upstream" : "host");
	return 0;
}

static int
set_idle(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	if (sbx_parse_duration(value, &p->idle_ms, e) == -1)
		return -1;
	sbx_buf_puts(plain, value);
	return p->idle_ms > 0 ? 0 : sbx_refuse(e, SBX_INVALID, "the idle time must be above 0");
}

static int
set_most(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	sbx_buf_puts(plain, value);
	return sbx_parse_int(value, 1, MAX_CONNECTIONS, &p->max_connections, e);
}

static const struct setting {
	const char *name, *key;
	sbx_setter *set;
	bool many;
} settings[] = {
	{ "allow", "allow", add_rule, true },
	{ "deny", "deny", add_rule, true },
	{ "allow-private", "allow_private", add_rule, true },
	{ "secret", "secret", sbx_policy_add_secret, true },
	{ "secret-file", "secret_file", sbx_policy_add_secret_source, true },
	{ "secret-command", "secret_command", sbx_policy_add_secret_source, true },
	{ "secret-header", "secret_header", sbx_policy_add_secret_header, true },
	{ "header", "header", sbx_policy_add_header, true },
	{ "inject", "inject", sbx_policy_add_header, true },
	{ "swap", "swap", sbx_policy_add_header, true },
	{ "inject-secret", "inject_secret", sbx_policy_add_injected, true },
	{ "ca", "ca", sbx_policy_add_root, true },
	{ "dns", "dns", add_server, true },
	{ "resolve", "resolve", add_pin, true },
	{ "upstream", "upstream", set_upstream, false },
	{ "socks", "socks", set_socks, false },
	{ "resolver", "resolver", set_who_resolves, false },
	{ "idle-timeout", "idle_timeout", set_idle, false },
	{ "max-connections", "max_connections", set_most, false },
};

static int
apply(struct sbx_policy *p, const struct setting *s, const char *value, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf plain = { 0 };

	if (value == NULL)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not text", s->key);
	if (++p->entries > SBX_POLICY_MAX_ENTRIES || p->bytes > SBX_POLICY_MAX_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "a policy has at most %d entries and 512 KiB",
		    SBX_POLICY_MAX_ENTRIES);
	if (s->set(p, s->name, value, &plain, e) == -1)
		return -1;
	p->bytes += plain.len;
	p->written = p->written != NULL ? p->written : sbx_json_object();
	if (s->many && sbx_json_get(p->written, s->key) == NULL)
		sbx_json_set(p->written, s->key, sbx_json_array());
	if (s->many)
		sbx_json_add_word(sbx_json_get(p->written, s->key), plain.data);
	else
		sbx_json_set_str(p->written, s->key, plain.data);
	return 0;
}

static const struct setting *
find(const char *name)
{
	for (size_t i = 0; i < SBX_COUNT(settings); i++)
		if (strcasecmp(name, settings[i].name) == 0)
			return &settings[i];
	return NULL;
}

bool
sbx_policy_has_setting(const char *name)
{
	return find(name) != NULL;
}

int
sbx_policy_set(struct sbx_policy *p, const char *name, const char *value, struct sbx_error *e)
{
	const struct setting *s = find(name);

	return s != NULL ? apply(p, s, value, e) :
			   sbx_refuse(e, SBX_INVALID, "\"%.40s\" is no setting: see sbx-policy(5)", name);
}

/* A setting of a later release may be one that closes something, so none is passed over. */
int
sbx_policy_load(struct sbx_policy *p, json_object *written, struct sbx_error *e)
{
	SBX_JSON_EACH(written, it) {
		const struct setting *s = settings;

		while (strcmp(it.key, s->key) != 0)
			if (++s == settings + SBX_COUNT(settings))
				return sbx_refuse(e, SBX_UNSUPPORTED, "a policy has no setting \"%.40s\"",
				    it.key);
		if (s->many && !json_object_is_type(it.val, json_type_array))
			return sbx_refuse(e, SBX_INVALID, "\"%s\" is not an array", s->key);
		for (size_t i = 0; i < (s->many ? sbx_json_length(it.val) : 1); i++)
			if (apply(p, s,
				sbx_json_as_str(s->many ? json_object_array_get_idx(it.val, i) : it.val),
				e) == -1)
				return -1;
	}
	return 0;
}

/* Each is "HOST NAME: VALUE". */
static json_object *
describe_headers(json_object *headers)
{
	json_object *shown = sbx_json_array();

	for (size_t i = 0; i < sbx_json_length(headers); i++) {
		const char *text = sbx_json_as_str(json_object_array_get_idx(headers, i));
		const char *end = text != NULL ? strstr(text, ": ") : NULL;
		SBX_AUTOBUF struct sbx_buf name = { 0 };

		if (end != NULL)
			sbx_buf_printf(&name, "%.*s: ***", (int)(end - text), text);
		else
			sbx_buf_puts(&name, text != NULL && strchr(text, ' ') == NULL ? text : "***");
		sbx_json_add_word(shown, name.data);
	}
	return shown;
}

static void
hide_login(json_object *o, const char *key, const char *scheme)
{
	const char *proxy = sbx_json_str(o, key), *at = proxy != NULL ? strrchr(proxy, '@') : NULL;
	SBX_AUTOBUF struct sbx_buf shown = { 0 };

	if (at == NULL)
		return;
	sbx_buf_printf(&shown, "%s***%s", scheme, at);
	sbx_json_set_str(o, key, shown.data);
}

void
sbx_policy_describe(json_object *written, json_object *o)
{
	static const char *const headers[] = { "header", "inject", "swap" };

	sbx_json_merge(o, written);
	hide_login(o, "upstream", "http://");
	hide_login(o, "socks", "");
	for (size_t i = 0; i < SBX_COUNT(headers); i++)
		if (sbx_json_get(written, headers[i]) != NULL)
			sbx_json_set(o, headers[i], describe_headers(sbx_json_get(written, headers[i])));
}

void
sbx_policy_free(struct sbx_policy *p)
{
	sbx_rules_free(&p->allow);
	sbx_rules_free(&p->deny);
	sbx_rules_free(&p->allow_private);
	sbx_rules_free(&p->secrets);
	sbx_rules_free(&p->headers);
	sbx_list_free(&p->sourced);
	sbx_list_free(&p->secret_headers);
	sbx_list_free(&p->injected);
	sbx_list_free(&p->roots);
	for (size_t i = 0; i < p->pin_count; i++)
		free(p->pins[i].name);
	free(p->pins);
	sbx_list_free(&p->dns);
	sbx_buf_free(&p->upstream_login);
	sbx_json_putp(&p->written);
	*p = (struct sbx_policy){ 0 };
}
