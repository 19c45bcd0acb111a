/* The only place where a secret's value enters a request. */
#include <string.h>

#include "base/text.h"
#include "sbx-egress/opened/exchange.h"

/* A value can be far longer than its placeholder. */
enum { MAX_VALUES = 16 };

struct filling {
	const struct sbx_connection *connection;
	struct sbx_exchange *exchange;
	size_t values;
};

static bool
is_granted(const struct filling *f, const struct sbx_secret *s)
{
	const struct sbx_connection *c = f->connection;

	return s != NULL && sbx_policy_grants(&c->proxy->policy, s->name, &c->host, c->port);
}

static void
add_value(struct filling *f, const struct sbx_secret *s, struct sbx_buf *out)
{
	struct sbx_list *names = &f->exchange->secrets;

	if (++f->values > MAX_VALUES) {
		sbx_exchange_fail(f->exchange, SBX_REASON_LIMIT, "it has more than 16 placeholders");
		return;
	}
	if (!sbx_list_has(names, s->name))
		sbx_list_add(names, s->name);
	sbx_mask_add(&f->exchange->mask, s->value);
	sbx_buf_puts(out, s->value);
}

/* Returns whether out differs from text. */
static bool
replace_placeholders(struct filling *f, const char *text, struct sbx_buf *out)
{
	size_t before = f->values;

	while (*text != '\0') {
		const struct sbx_secret *s = sbx_secrets_at(&f->connection->proxy->secrets, text);

		if (is_granted(f, s)) {
			add_value(f, s, out);
			text += strlen(s->placeholder);
		} else {
			sbx_buf_add(out, text++, 1);
		}
	}
	return f->values > before;
}

static bool
replace_in_basic(struct filling *f, const char *text, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf login = { 0 }, real = { 0 };

	if (strncasecmp(text, "basic ", strlen("basic ")) != 0)
		return false;

	const char *coded = text + strlen("basic ") + strspn(text + strlen("basic "), " ");
	if (!sbx_base64_decode(&login, coded, strlen(coded)) || login.len == 0 ||
	    strlen(login.data) != login.len || !replace_placeholders(f, login.data, &real))
		return false;
	sbx_buf_add(out, text, (size_t)(coded - text));
	sbx_base64_encode(out, real.data, real.len);
	sbx_mask_add(&f->exchange->mask, out->data + (coded - text));
	return true;
}

static void
fill_field(struct filling *f, char **value)
{
	SBX_AUTOBUF struct sbx_buf real = { 0 };

	if (replace_in_basic(f, *value, &real) || replace_placeholders(f, *value, &real)) {
		free(*value);
		*value = sbx_must(strdup(real.len > 0 ? real.data : ""));
		f->exchange->has_credentials = true;
	}
}

/* Whether ${name} stands for a secret in this rule. */
static bool
is_reference(const struct filling *f, const struct sbx_rule *rule, const char *name)
{
	const struct sbx_connection *c = f->connection;

	return rule->manner == SBX_HEADER_SET ?
	    sbx_policy_grants(&c->proxy->policy, name, &c->host, c->port) :
	    sbx_list_has(&c->proxy->policy.injected, name);
}

/* Returns false if a secret has no value. */
static bool
expand(struct filling *f, const struct sbx_rule *rule, struct sbx_buf *real)
{
	sbx_buf_puts(real, "");
	for (const char *text = rule->content; *text != '\0';) {
		size_t len = sbx_after(text, "${") != NULL ? strcspn(text, "}") : 0;
		SBX_AUTOFREE char *name = len > 0 && text[len] == '}' ? sbx_must(strndup(text + 2, len - 2)) :
									NULL;

		if (name == NULL || !is_reference(f, rule, name)) {
			sbx_buf_add(real, text++, 1);
			continue;
		}

		const struct sbx_secret *s = sbx_secrets_named(&f->connection->proxy->secrets,
		    SBX_SPAN(name));
		if (s == NULL) {
			if (!sbx_list_has(&f->exchange->missing, name))
				sbx_list_add(&f->exchange->missing, name);
			return false;
		}
		add_value(f, s, real);
		text += len + 1;
	}
	return true;
}

/* A value without ${NAME} may itself be a credential, after its scheme. */
static void
set_header(struct filling *f, const struct sbx_rule *rule, struct sbx_list *fields)
{
	SBX_AUTOBUF struct sbx_buf real = { 0 };
	const char *sent = sbx_fields_find(fields, rule->subject);
	size_t before = f->values;

	if ((rule->manner == SBX_HEADER_SWAP && (sent == NULL || strcmp(sent, rule->content) != 0)) ||
	    !expand(f, rule, &real)) {
		sbx_fields_set(fields, rule->subject, NULL);
		return;
	}
	if (f->values == before &&
	    sbx_policy_carries_secrets(&f->connection->proxy->policy, SBX_SPAN(rule->subject)))
		sbx_mask_add(&f->exchange->mask,
		    strrchr(real.data, ' ') != NULL ? strrchr(real.data, ' ') + 1 : real.data);
	sbx_fields_set(fields, rule->subject, real.data);
	f->exchange->has_credentials = true;
}

void
sbx_credentials_put(const struct sbx_connection *c, struct sbx_exchange *x, struct sbx_list *fields)
{
	const struct sbx_policy *policy = &c->proxy->policy;
	const struct sbx_rule *closest = sbx_policy_closest_header(policy, &c->host, c->port);
	struct filling f = { c, x, 0 };

	SBX_EACH_PAIR(fields, pair)
		if (sbx_policy_carries_secrets(policy, SBX_SPAN(pair[0])))
			fill_field(&f, &pair[1]);
	for (size_t i = 0; i < policy->headers.count; i++) {
		const struct sbx_rule *rule = &policy->headers.items[i];

		f.values = 0;
		if (sbx_header_applies(rule, closest, &c->host, c->port))
			set_header(&f, rule, fields);
	}
	/* The mask cannot see into a compressed answer. */
	if (x->mask.texts.len > 0 && sbx_fields_find(fields, "accept-encoding") != NULL)
		sbx_fields_set(fields, "Accept-Encoding", "identity");
}
