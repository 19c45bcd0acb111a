/* The settings that say which secrets and headers go to which hosts, and which roots those may have. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "policy/policy.h"
#include "spec/env.h"
#include "spec/values.h"

enum { MAX_NAME = 128, MAX_SECRETS = 256, MAX_HEADER = 8 << 10 };

/* Those that carry nothing but credentials. */
static const char *const usual_headers[] = { "authorization", "api-key", "apikey", "x-api-key", "x-api-token",
	"x-auth-token", "x-auth-key", "x-access-token", "x-goog-api-key", "x-amz-security-token",
	"x-vault-token", "x-nuget-apikey", "x-jfrog-art-api", "private-token", "job-token", "deploy-token",
	"ocp-apim-subscription-key", "dd-api-key", "dd-application-key", "xi-api-key" };

static bool
is_among(struct sbx_span name, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (sbx_span_is(name, names[i]))
			return true;
	return false;
}

bool
sbx_policy_carries_secrets(const struct sbx_policy *p, struct sbx_span header)
{
	return is_among(header, usual_headers, SBX_COUNT(usual_headers)) ||
	    is_among(header, (const char *const *)p->secret_headers.items, p->secret_headers.len);
}

bool
sbx_is_secret_name(const char *name, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (!isalnum((unsigned char)name[i]) && name[i] != '_')
			return false;
	return len > 0 && len <= MAX_NAME && !isdigit((unsigned char)name[0]);
}

static int
check_header_name(struct sbx_span name, struct sbx_error *e)
{
	if (!sbx_http_is_token(name) || name.len > MAX_NAME)
		return sbx_refuse(e, SBX_INVALID, "that is no header's name");
	if (sbx_http_is_framing(name))
		return sbx_refuse(e, SBX_INVALID, "%.*s is no header for a credential", (int)name.len,
		    name.data);
	return 0;
}

/* Returns the new rule. Any server that gets a credential can keep it, so the hosts must have a name. */
static struct sbx_rule *
add_hosts(struct sbx_rules *rules, const char *prefix, const char *hosts, struct sbx_error *e)
{
	if (rules->count == MAX_SECRETS)
		sbx_error_set(e, SBX_LIMIT, "a policy has at most %d secrets, and as many headers",
		    MAX_SECRETS);
	else if (sbx_rules_add(rules, prefix, hosts, SBX_RULES_OF_HOSTS, e) == 0) {
		struct sbx_rule *rule = &rules->items[rules->count - 1];

		if (rule->kind == SBX_RULE_NAME ||
		    (rule->kind == SBX_RULE_RANGE && rule->range.bits == 128) ||
		    (rule->kind == SBX_RULE_BELOW &&
			memchr(rule->name + 1, '.', rule->name_length - 1) != NULL))
			return rule;
		sbx_error_set(e, SBX_INVALID, "\"%.100s\" is too many hosts for a credential", hosts);
	}
	return NULL;
}

/* What is no name may be the secret itself, and so is in no message. */
int
sbx_policy_add_secret(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf prefix = { 0 };
	size_t len = strcspn(value, "@");

	if (value[len] != '@' || !sbx_is_secret_name(value, len))
		return sbx_refuse(e, SBX_INVALID, "a secret is NAME@HOST[:PORT], where NAME is a variable's");
	sbx_buf_printf(&prefix, "%s %.*s@", name, (int)len, value);

	struct sbx_rule *rule = add_hosts(&p->secrets, prefix.data, value + len + 1, e);
	if (rule == NULL)
		return -1;
	rule->subject = sbx_must(strndup(value, len));
	if (sbx_describes_host(rule->subject))
		return sbx_refuse(e, SBX_INVALID,
		    "sbx needs the variable %s itself: give the secret another name", rule->subject);
	sbx_buf_puts(plain, rule->text + strlen(name) + 1);
	return 0;
}

/* A pool or a batch may read a file later, and in another directory. */
int
sbx_policy_add_secret_source(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	bool is_file = strcmp(name, "secret-file") == 0;
	size_t len = strcspn(value, "=");
	char here[PATH_MAX] = "";

	if (value[len] != '=' || value[len + 1] == '\0' || !sbx_is_secret_name(value, len))
		return sbx_refuse(e, SBX_INVALID, "give NAME=%s, where NAME is a secret's",
		    is_file ? "FILE" : "COMMAND");
	sbx_list_printf(&p->sourced, "%.*s", (int)len, value);
	for (size_t i = 0; i + 1 < p->sourced.len; i++)
		if (strcmp(p->sourced.items[i], p->sourced.items[p->sourced.len - 1]) == 0)
			return sbx_refuse(e, SBX_INVALID, "secret %s has a source already",
			    p->sourced.items[i]);
	if (p->sourced.len > MAX_SECRETS)
		return sbx_refuse(e, SBX_LIMIT, "a policy has at most %d secrets", MAX_SECRETS);
	if (is_file && value[len + 1] != '/' && getcwd(here, sizeof(here)) == NULL)
		return sbx_fail(e, errno, "find the working directory");
	sbx_buf_printf(plain, "%.*s=%s%s%s", (int)len, value, here, here[0] != '\0' ? "/" : "",
	    value + len + 1);
	if (!sbx_utf8_valid(plain->data, plain->len))
		return sbx_refuse(e, SBX_INVALID, "the source of a secret must be UTF-8");
	return 0;
}

int
sbx_policy_add_secret_header(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	if (check_header_name((struct sbx_span){ value, strlen(value) }, e) == -1)
		return -1;
	sbx_list_add(&p->secret_headers, value);
	sbx_buf_puts(plain, value);
	return 0;
}

int
sbx_policy_add_injected(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	size_t len = strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789_-.");

	if (value[len] != '\0' || len > 2 * (size_t)MAX_NAME || !sbx_is_injected_name(value))
		return sbx_refuse(e, SBX_INVALID,
		    "such a secret's name has a dot, and else lower-case letters, digits, _ and -");
	if (p->injected.len == MAX_SECRETS)
		return sbx_refuse(e, SBX_LIMIT, "a policy has at most %d secrets", MAX_SECRETS);
	sbx_list_add(&p->injected, value);
	sbx_buf_puts(plain, value);
	return 0;
}

/* A host alone gets none of the headers of a wider rule. */
static int
add_exemption(struct sbx_policy *p, const char *hosts, struct sbx_buf *plain, struct sbx_error *e)
{
	struct sbx_rule *rule = add_hosts(&p->headers, "header ", hosts, e);

	if (rule == NULL)
		return -1;
	rule->manner = SBX_HEADER_INJECT;
	sbx_buf_puts(plain, rule->text + strlen("header "));
	return 0;
}

int
sbx_policy_add_header(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	SBX_AUTOFREE char *hosts = sbx_must(strndup(value, strcspn(value, " \t")));
	const char *field = value + strlen(hosts) + strspn(value + strlen(hosts), " \t");
	size_t len = strcspn(field, ":");
	bool injects = strcmp(name, "inject") == 0;

	if (injects && field[0] == '\0')
		return add_exemption(p, hosts, plain, e);
	if (field[len] != ':')
		return sbx_refuse(e, SBX_INVALID, "a header is 'HOST[:PORT] NAME: VALUE'");

	const char *content = field + len + 1 + strspn(field + len + 1, " \t");
	if (!sbx_http_is_value((struct sbx_span){ content, strlen(content) }) || strlen(content) > MAX_HEADER)
		return sbx_refuse(e, SBX_INVALID, "a header's value is one line of at most 8 KiB");
	if (check_header_name((struct sbx_span){ field, len }, e) == -1)
		return -1;

	struct sbx_rule *rule = add_hosts(&p->headers, "header ", hosts, e);
	if (rule == NULL)
		return -1;
	rule->subject = sbx_must(strndup(field, len));
	rule->content = sbx_must(strdup(content));
	if (strcmp(name, "header") != 0)
		rule->manner = injects ? SBX_HEADER_INJECT : SBX_HEADER_SWAP;
	sbx_buf_printf(plain, "%s %s: %s", rule->text + strlen("header "), rule->subject, content);
	return 0;
}

/* The proxy tells whether it is a certificate. */
int
sbx_policy_add_root(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 };

	if (!sbx_base64_decode(&der, value, strlen(value)) || der.len == 0)
		return sbx_refuse(e, SBX_INVALID, "a root is a certificate in base64");
	sbx_list_add(&p->roots, value);
	sbx_buf_puts(plain, value);
	return 0;
}

static bool
includes(const struct sbx_rule *wide, const struct sbx_rule *narrow)
{
	if (wide->port != -1 && wide->port != narrow->port)
		return false;
	if (wide->kind == SBX_RULE_RANGE || narrow->kind == SBX_RULE_RANGE)
		return wide->kind == narrow->kind &&
		    memcmp(&wide->range.base, &narrow->range.base, sizeof(wide->range.base)) == 0;
	if (narrow->name_length < wide->name_length ||
	    (wide->kind == SBX_RULE_NAME && narrow->name_length != wide->name_length))
		return false;
	return memcmp(narrow->name + narrow->name_length - wide->name_length, wide->name,
		   wide->name_length) == 0;
}

/* With hosts of NULL, any grant will do. */
static bool
is_granted(const struct sbx_policy *p, const char *name, size_t len, const struct sbx_rule *hosts)
{
	for (size_t i = 0; i < p->secrets.count; i++) {
		const struct sbx_rule *grant = &p->secrets.items[i];

		if (strncmp(grant->subject, name, len) == 0 && grant->subject[len] == '\0' &&
		    (hosts == NULL || includes(grant, hosts)))
			return true;
	}
	return false;
}

int
sbx_policy_check_credentials(const struct sbx_policy *p, struct sbx_error *e)
{
	for (size_t i = 0; i < p->sourced.len; i++)
		if (!is_granted(p, p->sourced.items[i], strlen(p->sourced.items[i]), NULL))
			return sbx_refuse(e, SBX_INVALID,
			    "secret %s has a source but no host: add --secret %s@HOST", p->sourced.items[i],
			    p->sourced.items[i]);
	for (size_t i = 0; i < p->headers.count; i++) {
		const struct sbx_rule *header = &p->headers.items[i];

		if (header->manner != SBX_HEADER_SET)
			continue;
		for (const char *at = header->content; (at = strstr(at, "${")) != NULL;) {
			size_t len = strcspn(at += 2, "}");

			if (at[len] == '}' && sbx_is_secret_name(at, len) && !is_granted(p, at, len, header))
				return sbx_refuse(e, SBX_INVALID,
				    "the header %s uses ${%.*s}: add --secret %.*s@%s", header->subject,
				    (int)len, at, (int)len, at, header->text + strlen("header "));
		}
	}
	return 0;
}

bool
sbx_policy_grants(const struct sbx_policy *p, const char *secret, const struct sbx_host *host, int port)
{
	for (size_t i = 0; i < p->secrets.count; i++)
		if (strcmp(p->secrets.items[i].subject, secret) == 0 &&
		    sbx_rule_covers(&p->secrets.items[i], host, port))
			return true;
	return false;
}

const struct sbx_rule *
sbx_policy_closest_header(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	const struct sbx_rule *closest = NULL;

	for (size_t i = 0; i < p->headers.count; i++) {
		const struct sbx_rule *rule = &p->headers.items[i];

		if (rule->manner != SBX_HEADER_SET && sbx_rule_covers(rule, host, port) &&
		    (closest == NULL || rule->name_length > closest->name_length))
			closest = rule;
	}
	return closest;
}

bool
sbx_header_applies(const struct sbx_rule *rule, const struct sbx_rule *closest, const struct sbx_host *host,
    int port)
{
	return rule->subject != NULL && sbx_rule_covers(rule, host, port) &&
	    (rule->manner == SBX_HEADER_SET ||
		(closest != NULL && rule->name_length == closest->name_length));
}

bool
sbx_policy_injects(const struct sbx_policy *p, const char *secret, const struct sbx_host *host, int port)
{
	const struct sbx_rule *closest = sbx_policy_closest_header(p, host, port);
	SBX_AUTOBUF struct sbx_buf reference = { 0 };

	if (!sbx_list_has(&p->injected, secret))
		return false;
	sbx_buf_printf(&reference, "${%s}", secret);
	for (size_t i = 0; i < p->headers.count; i++) {
		const struct sbx_rule *rule = &p->headers.items[i];

		if (rule->manner != SBX_HEADER_SET && sbx_header_applies(rule, closest, host, port) &&
		    strstr(rule->content, reference.data) != NULL)
			return true;
	}
	return false;
}

bool
sbx_policy_opens(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	return sbx_rules_match_host(&p->secrets, host, port) != NULL ||
	    sbx_rules_match_host(&p->headers, host, port) != NULL || sbx_policy_reads_requests(p, host, port);
}
