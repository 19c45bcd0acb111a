/* Where connections may go: a policy, how it is written, and its verdicts. See sbx-policy(5). */
#pragma once

#include "net/http.h"
#include "policy/rule.h"
#include "json/json.h"

#define SBX_POLICY_MAX_ENTRIES 10000
#define SBX_POLICY_MAX_BYTES (512 << 10)

struct sbx_pin {
	char *name;
	struct sbx_address address;
};

struct sbx_policy {
	struct sbx_rules allow, deny, allow_private;
	size_t request_rules; /* how many of those are on requests */
	struct sbx_rules secrets, headers;
	struct sbx_list sourced;	/* the secrets whose values come from a file or a command */
	struct sbx_list secret_headers; /* beside the usual ones */
	struct sbx_list injected;	/* the secrets that only "inject" and "swap" use */
	struct sbx_list roots;		/* certificates in base64 */
	struct sbx_pin *pins;
	size_t pin_count;
	struct sbx_list dns;

	/* For sbx-egress alone. 0 leaves a number to it. */
	bool has_upstream, upstream_resolves;
	bool upstream_is_socks; /* and so is judged like any other host */
	struct sbx_url upstream;
	struct sbx_buf upstream_login; /* in base64 */
	int64_t idle_ms, max_connections;

	json_object *written; /* each setting that was given, from which it can be made again */
	size_t entries, bytes;
};

#define SBX_AUTOPOLICY SBX_AUTO(sbx_policy_free)

/* settings.c */

/* Takes a setting's value, and adds its plain spelling to plain. */
typedef int sbx_setter(struct sbx_policy *p, const char *name, const char *value, struct sbx_buf *plain,
    struct sbx_error *e);

/* name is that of an option, as in "allow-private". */
int sbx_policy_set(struct sbx_policy *p, const char *name, const char *value, struct sbx_error *e);
bool sbx_policy_has_setting(const char *name);
int sbx_policy_load(struct sbx_policy *p, json_object *written, struct sbx_error *e);
void sbx_policy_free(struct sbx_policy *p);
/* Copies what was written into o, but for the upstream proxy's password and the headers' values. */
void sbx_policy_describe(json_object *written, json_object *o);

/* credentials.c */

sbx_setter sbx_policy_add_secret, sbx_policy_add_secret_header, sbx_policy_add_header, sbx_policy_add_root;
sbx_setter sbx_policy_add_secret_source, sbx_policy_add_injected;

bool sbx_is_secret_name(const char *name, size_t len);
/* Whether the settings of a whole policy fit together. */
int sbx_policy_check_credentials(const struct sbx_policy *p, struct sbx_error *e);

/* Whether a placeholder in this header stands for its secret. */
bool sbx_policy_carries_secrets(const struct sbx_policy *p, struct sbx_span header);
bool sbx_policy_grants(const struct sbx_policy *p, const char *secret, const struct sbx_host *host, int port);
/* Of the "inject" and "swap" rules for this host, the first with the longest name, or NULL. */
const struct sbx_rule *sbx_policy_closest_header(const struct sbx_policy *p, const struct sbx_host *host,
    int port);
/* Whether this rule has a header for the host, given that closest one. */
bool sbx_header_applies(const struct sbx_rule *rule, const struct sbx_rule *closest,
    const struct sbx_host *host, int port);
/* Whether an "inject" or "swap" rule gives the host this secret. */
bool sbx_policy_injects(const struct sbx_policy *p, const char *secret, const struct sbx_host *host,
    int port);
/* Whether the proxy must open TLS to this host, for a secret, a header or a rule on requests. */
bool sbx_policy_opens(const struct sbx_policy *p, const struct sbx_host *host, int port);

/* named.c */

struct sbx_named_policy {
	const char *name, *about;
	const char *lines; /* as in a file */
};

/* Ends with one that has no name. */
extern const struct sbx_named_policy sbx_named_policies[];

const struct sbx_named_policy *sbx_named_policy(const char *name, struct sbx_error *e);

/* options.c */

/* clang-format off */
#define SBX_OPTIONS_POLICY \
	{ "allow", required_argument, NULL, 'A' }, \
	{ "deny", required_argument, NULL, 'D' }, \
	{ "allow-private", required_argument, NULL, 'P' }, \
	{ "policy", required_argument, NULL, 'F' }, \
	{ "dns", required_argument, NULL, 'N' }, \
	{ "resolve", required_argument, NULL, 'R' }
/* clang-format on */

#define SBX_HELP_POLICY \
	"      --allow RULE          HOST, *.SUFFIX, * or a CIDR, with an optional :PORT;\n" \
	"                            or some requests, as in 'GET,POST HOST/PATH/*'\n" \
	"      --deny RULE           the same, and beats --allow\n" \
	"      --allow-private CIDR  open addresses that are not public; --allow must match too\n" \
	"      --policy FILE         read lines such as 'allow example.org', or a named policy such as pypi\n" \
	"      --dns ADDR:PORT       ask this DNS server\n" \
	"      --resolve NAME=ADDR   give a name this address, without a look-up\n"

int sbx_policy_option(struct sbx_policy *p, const char *option, const char *value, struct sbx_error *e);
int sbx_policy_read(struct sbx_policy *p, int fd, struct sbx_error *e);

/* verdict.c */

enum sbx_reason {
	SBX_REASON_OK,
	SBX_REASON_INVALID,
	SBX_REASON_SCHEME,
	SBX_REASON_PRIVATE,
	SBX_REASON_POLICY,
	SBX_REASON_DNS,
	SBX_REASON_LIMIT,
	SBX_REASON_UNREACHABLE,
	SBX_REASON_CERTIFICATE,
	SBX_REASON_PLACEHOLDER,
};

#define SBX_MAX_ADDRESSES 32

struct sbx_verdict {
	enum sbx_reason reason;
	const char *rule; /* that decided, or NULL. It lasts as long as the policy. */
	struct sbx_address addresses[SBX_MAX_ADDRESSES];
	size_t count;
	size_t culprit; /* the address that was refused, or else 0 */
	bool to_host;	/* it is for SBX_HOST_NAME, whose addresses need not be public */
};

const char *sbx_reason_name(enum sbx_reason reason);
/* Says why it denies, and names no address. */
void sbx_verdict_explain(const struct sbx_verdict *v, struct sbx_buf *out);
bool sbx_policy_allows_some(const struct sbx_policy *p);
/* Whether a rule allows this host by its name or address, and not only by "*". */
bool sbx_policy_names(const struct sbx_policy *p, const struct sbx_host *host, int port);
/* Starts a verdict from the rules alone. A host is allowed if some requests to it may be. */
void sbx_judge_rules(const struct sbx_policy *p, const struct sbx_host *host, int port,
    struct sbx_verdict *v);
/* Starts one from all that needs no look-up. Returns whether it now depends on a look-up. */
bool sbx_judge_host(const struct sbx_policy *p, const struct sbx_host *host, int port, struct sbx_verdict *v);
/* Adds a name's addresses to it. Any one can deny, as does having none. */
void sbx_judge_addresses(const struct sbx_policy *p, const struct sbx_address *addresses, size_t count,
    int port, struct sbx_verdict *v);
/* Judges the SOCKS proxy at these addresses. It needs no --allow rule, but all that denies applies. */
void sbx_judge_socks(const struct sbx_policy *p, const struct sbx_address *addresses, size_t count,
    struct sbx_verdict *v);
/* Adds the addresses that a host has without a look-up to found, and returns their number. */
size_t sbx_known_addresses(const struct sbx_policy *p, const struct sbx_host *host,
    struct sbx_address found[SBX_MAX_ADDRESSES]);
/* Whether a sandbox means itself by this. */
bool sbx_host_is_self(const struct sbx_host *host);
/* An --allow rule for such a host that opens nothing, or NULL. */
const struct sbx_rule *sbx_policy_idle_rule(const struct sbx_policy *p);
/* Whether the rules deny some host on this port. */
bool sbx_policy_is_choosy(const struct sbx_policy *p, int port);

/* request.c */

/* Whether a verdict for this host depends on each request. */
bool sbx_policy_reads_requests(const struct sbx_policy *p, const struct sbx_host *host, int port);
/* The rule that allows all requests to this host that none denies, or NULL. */
const char *sbx_policy_allows_whole(const struct sbx_policy *p, const struct sbx_host *host, int port);
/* Adds a request to its host's verdict. A path that servers could read in two ways is invalid. */
void sbx_judge_request(const struct sbx_policy *p, const struct sbx_host *host, int port, const char *method,
    struct sbx_span target, struct sbx_verdict *v);
