#include "policy/rule.h"

#include <string.h>

#include "base/text.h"
#include "base/units.h"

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

int
sbx_rules_add(struct sbx_rules *rules, const char *verb, const char *text, bool ranges_only,
    struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text));
	SBX_AUTOBUF struct sbx_buf plain = { 0 };
	struct sbx_rule rule = { SBX_RULE_ANY };

	sbx_buf_printf(&plain, "%s ", verb);
	if (strstr(text, "://") != NULL)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is a URL: give its host alone", text);
	if (parse(&rule, copy, &plain, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\": %s", text, e->msg);
	if (ranges_only && rule.kind != SBX_RULE_RANGE)
		return sbx_refuse(e, SBX_INVALID, "\"%.100s\" is no address or CIDR", text);
	if (rule.kind == SBX_RULE_RANGE)
		write_range(&rule, &plain);
	if (rule.port != -1)
		sbx_buf_printf(&plain, ":%d", rule.port);
	rule.text = sbx_must(strdup(plain.data));
	rule.name = rule.text + strlen(verb) + 1 + (rule.kind == SBX_RULE_BELOW);
	rules->items = sbx_must(reallocarray(rules->items, rules->count + 1, sizeof(rule)));
	rules->items[rules->count++] = rule;
	return 0;
}

void
sbx_rules_free(struct sbx_rules *rules)
{
	for (size_t i = 0; i < rules->count; i++)
		free(rules->items[i].text);
	free(rules->items);
	*rules = (struct sbx_rules){ 0 };
}

static bool
covers_port(const struct sbx_rule *rule, int port)
{
	return rule->port == -1 || rule->port == port;
}

static bool
covers_name(const struct sbx_rule *rule, const char *name, size_t len)
{
	bool fits = rule->kind == SBX_RULE_NAME ? len == rule->name_length :
						  rule->kind == SBX_RULE_BELOW && len > rule->name_length;

	return fits && memcmp(name + len - rule->name_length, rule->name, rule->name_length) == 0;
}

const char *
sbx_rules_match_range(const struct sbx_rules *rules, const struct sbx_address *a, int port)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct sbx_rule *rule = &rules->items[i];

		if (rule->kind == SBX_RULE_RANGE && covers_port(rule, port) &&
		    sbx_prefix_holds(&rule->range, a))
			return rule->text;
	}
	return NULL;
}

const char *
sbx_rules_match_host(const struct sbx_rules *rules, const struct sbx_host *host, int port)
{
	size_t len = sbx_host_length(host);

	for (size_t i = 0; i < rules->count; i++) {
		const struct sbx_rule *rule = &rules->items[i];

		if (covers_port(rule, port) &&
		    (rule->kind == SBX_RULE_ANY || (!host->is_address && covers_name(rule, host->text, len))))
			return rule->text;
	}
	if (!host->is_address)
		return NULL;

	struct sbx_address within = sbx_address_within(&host->address);
	const char *found = sbx_rules_match_range(rules, &within, port);
	return found != NULL ? found : sbx_rules_match_range(rules, &host->address, port);
}
