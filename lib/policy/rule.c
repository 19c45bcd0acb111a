#include "policy/rule.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "policy/path.h"

#define BLANKS " \t"
#define FORMS "a rule is HOST, *.SUFFIX, * or a CIDR, with an optional :PORT"

enum { MAX_NAME = 253 };

/* Cuts the port off text. A bare IPv6 address has none. */
static int
take_port(char *text, int *port, struct sbx_error *e)
{
	char *colon = strrchr(text, ':');
	int64_t number;

	*port = -1;
	if (colon == NULL || strpbrk(colon, "]/") != NULL ||
	    (strchr(text, ':') != colon && strpbrk(text, "]/") == NULL))
		return 0;
	*colon = '\0';
	if (sbx_parse_int(colon + 1, 1, UINT16_MAX, &number, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "its port is no number from 1 to 65535");
	*port = (int)number;
	return 0;
}

static void
write_range(const struct sbx_rule *rule, struct sbx_buf *out)
{
	bool v4 = sbx_address_is_v4(&rule->range.base),
	     bracketed = !v4 && rule->port != -1 && rule->range.bits == 128;
	char text[SBX_ADDRESS_SIZE];

	sbx_buf_printf(out, bracketed ? "[%s]" : "%s", sbx_address_format(&rule->range.base, text));
	if (rule->range.bits < 128)
		sbx_buf_printf(out, "/%u", rule->range.bits - (v4 ? 96 : 0));
}

/* In a range only plain spellings count: to a browser, the 10 of 10/8 is 0.0.0.10. */
static int
parse_range(struct sbx_rule *rule, char *text, struct sbx_error *e)
{
	size_t kept = 0;

	for (const char *c = text; *c != '\0'; c++)
		if (*c != '[' && *c != ']')
			text[kept++] = *c;
	text[kept] = '\0';

	const char *base = strsep(&text, "/");
	int64_t most = strchr(base, ':') != NULL ? 128 : 32, bits = most;
	if (!sbx_address_parse(base, strlen(base), &rule->range.base) ||
	    (text != NULL && sbx_parse_int(text, 0, most, &bits, e) == -1))
		return sbx_refuse(e, SBX_INVALID, FORMS);
	rule->kind = SBX_RULE_RANGE;
	rule->range.bits = (unsigned)(128 - most + bits);
	for (unsigned bit = rule->range.bits; bit < 128; bit++)
		rule->range.base.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
	return 0;
}

/* A rule that no name can match would deny nothing, and look as if it did. */
static bool
is_name(const char *text, size_t len)
{
	return len > 0 && len <= MAX_NAME && text[0] != '.' &&
	    strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") >= len && strstr(text, "..") == NULL;
}

static int
parse(struct sbx_rule *rule, char *text, struct sbx_buf *out, struct sbx_error *e)
{
	const char *below = sbx_after(text, "*."), *spelled = below != NULL ? below : text;
	struct sbx_host host;

	if (take_port(text, &rule->port, e) == -1)
		return -1;
	if (strcmp(text, "*") == 0) {
		sbx_buf_puts(out, "*");
		return 0;
	}
	if (strpbrk(text, ":/") != NULL)
		return parse_range(rule, text, e);
	if (!sbx_host_parse(spelled, strlen(spelled), &host) || !is_name(host.text, sbx_host_length(&host)) ||
	    (host.is_address && below != NULL))
		return sbx_refuse(e, SBX_INVALID, FORMS);
	if (host.is_address)
		return parse_range(rule, host.text, e);
	rule->kind = below != NULL ? SBX_RULE_BELOW : SBX_RULE_NAME;
	rule->name_length = sbx_host_length(&host) + (below != NULL);
	sbx_buf_printf(out, "%s%.*s", below != NULL ? "*." : "", (int)sbx_host_length(&host), host.text);
	return 0;
}

/* Takes the methods off the front of text. */
static int
take_methods(struct sbx_rule *rule, char **text, struct sbx_buf *out, struct sbx_error *e)
{
	char *methods = *text;
	size_t len = strcspn(methods, BLANKS);

	if (methods[len] == '\0')
		return 0;
	if (!sbx_is_method_list(methods, len))
		return sbx_refuse(e, SBX_INVALID,
		    "it has a space, and no methods such as GET,POST before that");
	*text += len + strspn(methods + len, BLANKS);
	methods[len] = '\0';
	for (char *c = methods; *c != '\0'; c++)
		*c = (char)toupper((unsigned char)*c);
	rule->on_requests = true;
	rule->methods = methods[0] != '*' ? sbx_must(strdup(methods)) : NULL;
	sbx_buf_printf(out, "%s ", methods);
	return 0;
}

/* A slash is a range's if that makes sense. */
static bool
is_range(const char *text)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text));
	struct sbx_rule rule = { SBX_RULE_ANY };
	struct sbx_error ignored;

	return strchr(text, '/') != NULL && take_port(copy, &rule.port, &ignored) == 0 &&
	    parse_range(&rule, copy, &ignored) == 0;
}

static int
take_path(struct sbx_rule *rule, const char *path, bool denying, struct sbx_buf *out, struct sbx_error *e)
{
	/* A range with a slip in it must not pass for one address with a path. */
	if (rule->kind == SBX_RULE_RANGE && strspn(path + 1, "0123456789+-") > 0)
		return sbx_refuse(e, SBX_INVALID,
		    "a range is ADDRESS/BITS[:PORT]; if this is a path, write %%%02X for its \"%c\"",
		    (unsigned)path[1], path[1]);
	rule->on_requests = true;
	if ((rule->path = sbx_path_pattern(path, denying, out, e)) == NULL)
		return -1;
	if (strcmp(rule->path, "/*") == 0) {
		free(rule->path);
		rule->path = NULL;
	}
	return 0;
}

static int
parse_whole(struct sbx_rule *rule, char *text, enum sbx_rule_forms forms, struct sbx_buf *out,
    struct sbx_error *e)
{
	bool requests = forms >= SBX_RULES_THAT_ALLOW && !is_range(text);

	if (requests && take_methods(rule, &text, out, e) == -1)
		return -1;
	if (requests && is_range(text))
		return sbx_refuse(e, SBX_INVALID, "a range takes no method");

	char *slash = requests ? strchr(text, '/') : NULL;
	SBX_AUTOFREE char *path = slash != NULL ? sbx_must(strdup(slash)) : NULL;
	size_t name_at = out->len;
	if (slash == text)
		return sbx_refuse(e, SBX_INVALID, "a host, or * for all, goes before the path");
	if (slash != NULL)
		*slash = '\0';
	if (parse(rule, text, out, e) == -1)
		return -1;
	if (rule->kind == SBX_RULE_RANGE)
		write_range(rule, out);
	if (rule->port != -1)
		sbx_buf_printf(out, ":%d", rule->port);
	if (path != NULL && take_path(rule, path, forms == SBX_RULES_THAT_DENY, out, e) == -1)
		return -1;
	rule->text = sbx_must(strdup(out->data));
	rule->name = rule->text + name_at + (rule->kind == SBX_RULE_BELOW);
	return 0;
}

static void
rule_free(struct sbx_rule *rule)
{
	free(rule->text);
	free(rule->methods);
	free(rule->path);
	free(rule->subject);
	free(rule->content);
}

int
sbx_rules_add(struct sbx_rules *rules, const char *prefix, const char *text, enum sbx_rule_forms forms,
    struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text));
	SBX_AUTOBUF struct sbx_buf plain = { 0 };
	SBX_AUTO(rule_free) struct sbx_rule rule = { SBX_RULE_ANY };

	sbx_buf_puts(&plain, prefix);
	if (strstr(text, "://") != NULL)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is a URL: give its host%s", text,
		    forms >= SBX_RULES_THAT_ALLOW ? " alone, or with a path" : " alone");
	if (parse_whole(&rule, copy, forms, &plain, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\": %s", text, e->msg);
	if (forms == SBX_RULES_OF_RANGES && rule.kind != SBX_RULE_RANGE)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is no address or CIDR", text);
	rule.denies = forms == SBX_RULES_THAT_DENY;
	rules->items = sbx_must(reallocarray(rules->items, rules->count + 1, sizeof(rule)));
	rules->items[rules->count++] = rule;
	rule = (struct sbx_rule){ SBX_RULE_ANY };
	return 0;
}

void
sbx_rules_free(struct sbx_rules *rules)
{
	for (size_t i = 0; i < rules->count; i++)
		rule_free(&rules->items[i]);
	free(rules->items);
	*rules = (struct sbx_rules){ 0 };
}

static bool
covers_port(const struct sbx_rule *rule, int port)
{
	return rule->port == -1 || rule->port == port;
}

static inline bool
covers_name(const struct sbx_rule *rule, const char *name, size_t len)
{
	bool fits = rule->kind == SBX_RULE_NAME ? len == rule->name_length :
						  rule->kind == SBX_RULE_BELOW && len > rule->name_length;

	return fits && memcmp(name + len - rule->name_length, rule->name, rule->name_length) == 0;
}

static bool
covers_address(const struct sbx_rule *rule, const struct sbx_address *a)
{
	return rule->kind == SBX_RULE_RANGE && sbx_prefix_holds(&rule->range, a);
}

bool
sbx_names_the_host(const struct sbx_host *host)
{
	return strncmp(host->text, SBX_HOST_NAME, strlen(SBX_HOST_NAME)) == 0 &&
	    sbx_host_length(host) == strlen(SBX_HOST_NAME);
}

/* No pattern opens the host's own services. */
static bool
may_cover_the_host(const struct sbx_rule *rule)
{
	return rule->kind == SBX_RULE_NAME || rule->denies;
}

bool
sbx_rule_covers(const struct sbx_rule *rule, const struct sbx_host *host, int port)
{
	if (!may_cover_the_host(rule) && sbx_names_the_host(host))
		return false;
	if (!covers_port(rule, port) || rule->kind == SBX_RULE_ANY)
		return covers_port(rule, port);
	if (!host->is_address)
		return covers_name(rule, host->text, sbx_host_length(host));

	struct sbx_address within = sbx_address_within(&host->address);
	return covers_address(rule, &within) || covers_address(rule, &host->address);
}

const char *
sbx_rules_find(const struct sbx_rules *rules, const struct sbx_host *host, int port, int only)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct sbx_rule *rule = &rules->items[i];

		if ((!(only & SBX_RULES_NAMING) || rule->kind != SBX_RULE_ANY) &&
		    (!(only & SBX_RULES_ON_REQUESTS) || rule->on_requests) &&
		    sbx_rule_covers(rule, host, port))
			return rule->text;
	}
	return NULL;
}

const char *
sbx_rules_match_range(const struct sbx_rules *rules, const struct sbx_address *a, int port)
{
	for (size_t i = 0; i < rules->count; i++)
		if (covers_address(&rules->items[i], a) && covers_port(&rules->items[i], port) &&
		    !rules->items[i].on_requests)
			return rules->items[i].text;
	return NULL;
}

const char *
sbx_rules_match_host(const struct sbx_rules *rules, const struct sbx_host *host, int port)
{
	if (rules->count == 0)
		return NULL;

	size_t len = sbx_host_length(host);
	for (size_t i = 0; i < rules->count; i++) {
		const struct sbx_rule *rule = &rules->items[i];

		if (covers_port(rule, port) &&
		    (rule->kind == SBX_RULE_ANY ||
			(!host->is_address && covers_name(rule, host->text, len))) &&
		    !rule->on_requests && (may_cover_the_host(rule) || !sbx_names_the_host(host)))
			return rule->text;
	}
	if (!host->is_address)
		return NULL;

	struct sbx_address within = sbx_address_within(&host->address);
	const char *found = sbx_rules_match_range(rules, &within, port);
	return found != NULL ? found : sbx_rules_match_range(rules, &host->address, port);
}
