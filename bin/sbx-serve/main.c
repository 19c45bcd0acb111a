/* sbx-serve: the E2B API and a proxy to ports, for the sandboxes of one user. */
#include <malloc.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>

#include "authority.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "builds.h"
#include "cli/cli.h"
#include "cli/spec.h"
#include "client/connect.h"
#include "client/decoder.h"
#include "policy/policy.h"
#include "spec/env.h"
#include "spec/limits.h"
#include "template.h"
#include "token/seed.h"
#include "upkeep.h"

enum { DEFAULT_PORT = 8080, FILES_PER_CONNECTION = 4, SPARE_FILES = 512, MAX_PEM = 1 << 20, TICK_MS = 500 };
enum {
	OPT_LISTEN = SBX_OPT_TOOL,
	OPT_KEY_FILE,
	OPT_TLS_CERT,
	OPT_TLS_KEY,
	OPT_LOCAL_TLS,
	OPT_BEHIND_PROXY,
	OPT_DOMAIN,
	OPT_TEMPLATE,
	OPT_MAX_SANDBOXES,
	OPT_MAX_BUILDS,
	OPT_MAX_UPLOAD,
	OPT_OVERCOMMIT,
	OPT_MAX_CONNECTIONS,
	OPT_ACCESS_LOG,
	OPT_DESKTOP,
	OPT_ORIGIN,
	OPT_NOVNC,
	OPT_MAX_VIEWERS,
	OPT_VIEWER_TIMEOUT,
};

static const struct option long_options[] = {
	{ "listen", required_argument, NULL, OPT_LISTEN },
	{ "api-key-file", required_argument, NULL, OPT_KEY_FILE },
	{ "tls-cert", required_argument, NULL, OPT_TLS_CERT },
	{ "tls-key", required_argument, NULL, OPT_TLS_KEY },
	{ "local-tls", no_argument, NULL, OPT_LOCAL_TLS },
	{ "behind-tls-proxy", no_argument, NULL, OPT_BEHIND_PROXY },
	{ "domain", required_argument, NULL, OPT_DOMAIN },
	{ "template", required_argument, NULL, OPT_TEMPLATE },
	{ "max-sandboxes", required_argument, NULL, OPT_MAX_SANDBOXES },
	{ "max-builds", required_argument, NULL, OPT_MAX_BUILDS },
	{ "max-build-upload", required_argument, NULL, OPT_MAX_UPLOAD },
	{ "overcommit", required_argument, NULL, OPT_OVERCOMMIT },
	{ "max-connections", required_argument, NULL, OPT_MAX_CONNECTIONS },
	{ "access-log", required_argument, NULL, OPT_ACCESS_LOG },
	{ "desktop", no_argument, NULL, OPT_DESKTOP },
	{ "desktop-origin", required_argument, NULL, OPT_ORIGIN },
	{ "novnc", required_argument, NULL, OPT_NOVNC },
	{ "max-viewers", required_argument, NULL, OPT_MAX_VIEWERS },
	{ "viewer-timeout", required_argument, NULL, OPT_VIEWER_TIMEOUT },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-serve [options]\n"
    "Serve the E2B API. Prints one record once it is ready, with the URL, the API key's file,\n"
    "and as \"exports\" the lines for a client's shell.\n\n"
    "      --listen ADDR:PORT     where to listen (default 127.0.0.1:8080; port 0 takes any)\n"
    "      --api-key-file FILE    the key, which is made if the file is missing\n"
    "      --local-tls            serve HTTPS with a CA of its own, so that clients need only E2B_DOMAIN\n"
    "      --tls-cert FILE        serve HTTPS with this certificate chain\n"
    "      --tls-key FILE         and this private key\n"
    "      --behind-tls-proxy     a proxy in front provides TLS, and sets X-Forwarded-For\n"
    "      --domain NAME[:PORT]   ports are at PORT-ID.NAME (default localhost and the port)\n"
    "      --template NAME=IMAGE  another name for an image, a snapshot or a pool\n"
    "      --max-sandboxes N      running and paused (default 1000)\n"
    "      --max-builds N         of templates at once, while others wait (default 4)\n"
    "      --max-build-upload SIZE  of the files for one COPY (default 1G)\n"
    "      --overcommit FACTOR    set aside this many times the host's memory and disk (default 1)\n"
    "      --max-connections N    open at once (default 2048)\n"
    "      --access-log FILE      append a JSON line for each request there, not to stderr\n"
    "      --desktop              serve the links of sbx-desktop\n"
    "      --desktop-origin URL   where browsers find this gateway, if not at its own address or --domain\n"
    "      --novnc DIR            noVNC's files (default /usr/share/novnc)\n"
    "      --max-viewers N        of each desktop (default 8)\n"
    "      --viewer-timeout TIME  drop a viewer that is silent, or does not read, this long (default 30s)\n"
    "  -o, --output FIELDS        print one field as plain bytes, or several as CSV\n"
    "For sandboxes that start from an image, and for the networks that clients ask for:\n";

struct config config = { .max_sandboxes = 1000,
	.overcommit = 1000,
	.max_connections = 2048,
	.log = STDERR_FILENO,
	.novnc_path = "/usr/share/novnc",
	.max_viewers = 8,
	.viewer_ms = 30000 };

struct options {
	struct sbx_cli cli;
	struct sbx_address address;
	int port;
	const char *key_file, *certificate, *private_key, *domain, *log;
	struct sbx_spec_options sandbox;
	struct sbx_policy policy;
	bool local_tls, tunes_desktops;
};

static int
add_template(const char *arg, struct sbx_error *e)
{
	SBX_AUTOFREE char *name = sbx_must(strndup(arg, strcspn(arg, "=")));

	if (arg[strlen(name)] != '=')
		return sbx_refuse(e, SBX_INVALID, "\"%.64s\" is not NAME=IMAGE", arg);
	if (sbx_name_check(name, e) == -1 || sbx_image_reference_check(arg + strlen(name) + 1, e) == -1)
		return -1;
	sbx_env_put(&config.templates, arg);
	return 0;
}

static int
take_desktop_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	config.desktops |= ch == OPT_DESKTOP;
	o->tunes_desktops |= ch != OPT_DESKTOP;
	if (ch == OPT_NOVNC)
		config.novnc_path = arg;
	if (ch == OPT_ORIGIN)
		return desktop_allow(arg, e);
	if (ch == OPT_MAX_VIEWERS)
		return sbx_parse_int(arg, 1, 256, &config.max_viewers, e);
	if (ch == OPT_VIEWER_TIMEOUT && sbx_parse_duration(arg, &config.viewer_ms, e) == -1)
		return -1;
	return config.viewer_ms >= 1000 ? 0 : sbx_refuse(e, SBX_INVALID, "the least is 1s");
}

static int
take_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	const char **texts[] = { [OPT_KEY_FILE - OPT_LISTEN] = &o->key_file,
		[OPT_TLS_CERT - OPT_LISTEN] = &o->certificate,
		[OPT_TLS_KEY - OPT_LISTEN] = &o->private_key,
		[OPT_DOMAIN - OPT_LISTEN] = &o->domain,
		[OPT_ACCESS_LOG - OPT_LISTEN] = &o->log };
	struct sbx_host host;
	int port;

	if (ch >= OPT_LISTEN && ch <= OPT_ACCESS_LOG && texts[ch - OPT_LISTEN] != NULL)
		*texts[ch - OPT_LISTEN] = arg;
	o->local_tls |= ch == OPT_LOCAL_TLS;
	config.behind_proxy |= ch == OPT_BEHIND_PROXY;
	switch (ch) {
	case OPT_LISTEN:
		return sbx_endpoint_parse(arg, &o->address, &o->port, e);
	case OPT_DOMAIN:
		return sbx_authority_parse(arg, strlen(arg), &host, &port) && !host.is_address ?
		    0 :
		    sbx_refuse(e, SBX_INVALID, "\"%.64s\" is not NAME or NAME:PORT", arg);
	case OPT_TEMPLATE:
		return add_template(arg, e);
	case OPT_MAX_SANDBOXES:
		return sbx_parse_int(arg, 1, 1000000, &config.max_sandboxes, e);
	case OPT_MAX_BUILDS:
		return sbx_parse_int(arg, 1, 256, &build_limits.at_once, e);
	case OPT_MAX_UPLOAD:
		return set_upload_limit(arg, e);
	case OPT_OVERCOMMIT:
		if (sbx_parse_thousandths(arg, &config.overcommit, e) == -1)
			return -1;
		return config.overcommit <= 1000000 ? 0 : sbx_refuse(e, SBX_INVALID, "the most is 1000");
	case OPT_MAX_CONNECTIONS:
		return sbx_parse_int(arg, 1, 65536, &config.max_connections, e);
	default:
		return 0;
	}
}

static void
store_spec(json_object *spec)
{
	struct sbx_limits limits = sbx_limits_of(spec);
	int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);

	if (limits.memory.asked && limits.memory.value != 0)
		memory = limits.memory.value;
	config.most_memory_mib = memory / SBX_MIB;
	config.most_cpus = limits.millicpus.value != 0 ? (double)limits.millicpus.value / 1000 :
							 (double)sysconf(_SC_NPROCESSORS_ONLN);
	config.min_isolation = (int)sbx_spec_isolation(spec);
	sbx_buf_puts(&config.spec, sbx_json_text(spec, NULL));
}

static void
parse(struct options *o, int argc, char *argv[])
{
	struct sbx_cli *cli = &o->cli;
	struct sbx_error e;

	for (int ch; (ch = sbx_spec_next(&o->sandbox, cli, argc, argv)) != -1;) {
		if (ch >= SBX_OPT_FIELD)
			sbx_cli_value(cli, sbx_policy_option(&o->policy, cli->given, optarg, &e), &e);
		else
			sbx_cli_value(cli,
			    (ch >= OPT_DESKTOP ? take_desktop_option : take_option)(o, ch, optarg, &e), &e);
	}
	if (o->tunes_desktops && !config.desktops)
		sbx_cli_reject(cli, "the options for desktops need --desktop");
	if (optind < argc)
		sbx_cli_reject(cli, "unexpected argument \"%s\"", argv[optind]);
	if ((o->certificate == NULL) != (o->private_key == NULL))
		sbx_cli_reject(cli, "--tls-cert and --tls-key go together");
	if (o->local_tls && (o->certificate != NULL || config.behind_proxy))
		sbx_cli_reject(cli, "--local-tls goes with neither --tls-cert nor --behind-tls-proxy");
	if (o->local_tls && authority_choose(o->domain != NULL ? o->domain : LOCAL_DOMAIN, &e) == -1)
		sbx_cli_reject(cli, "%s", e.msg);
	if (!sbx_address_is_loopback(&o->address) && o->certificate == NULL && !o->local_tls &&
	    !config.behind_proxy)
		sbx_cli_reject(cli,
		    "beyond loopback, keys and tokens would travel in the clear: "
		    "give --local-tls, or --tls-cert and --tls-key, or --behind-tls-proxy");
	if (o->policy.allow.count > 0)
		sbx_cli_reject(cli,
		    "clients say what a sandbox may reach, so there is no \"allow\" here; \"deny\" binds them");
	if (o->policy.secrets.count + o->policy.sourced.len + o->policy.headers.count > 0)
		sbx_cli_reject(cli,
		    "every client could use a secret or a header of the gateway's, so there is none here");
	if (o->policy.upstream_resolves && !o->policy.has_upstream)
		sbx_cli_reject(cli, "--resolver upstream needs --upstream");
	sbx_cli_check(cli);
	config.secure = o->certificate != NULL || o->local_tls || config.behind_proxy;
	store_spec(o->sandbox.spec);
	sbx_buf_puts(&config.policy,
	    o->policy.written != NULL ? sbx_json_text(o->policy.written, NULL) : "{}");
}

/* Sandboxes inherit the limit, so it is raised no further than needed. */
static void
allow_files(void)
{
	rlim_t wanted = (rlim_t)config.max_connections * FILES_PER_CONNECTION + SPARE_FILES;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == -1 || files.rlim_cur >= wanted)
		return;
	files.rlim_cur = SBX_MIN(wanted, files.rlim_max);
	setrlimit(RLIMIT_NOFILE, &files);
	if (files.rlim_cur < wanted) {
		config.max_connections = (int64_t)(files.rlim_cur / 2 / FILES_PER_CONNECTION);
		sbx_warn("note: the limit on open files leaves room for %lld connections",
		    (long long)config.max_connections);
	}
}

static int
load_files(const struct options *o, struct sbx_buf *key_file, struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;

	if (sbx_seed_load(&seed, e) == -1 || key_load(o->key_file, key_file, e) == -1)
		return -1;
	if (o->log != NULL &&
	    (config.log = open(o->log, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, 0600)) == -1)
		return sbx_fail(e, errno, "open %s", o->log);
	if (o->certificate != NULL &&
	    (sbx_read_file(AT_FDCWD, o->certificate, MAX_PEM, &config.certificate, e) == -1 ||
		sbx_read_file(AT_FDCWD, o->private_key, MAX_PEM, &config.private_key, e) == -1))
		return -1;
	return o->local_tls ? authority_issue(e) : 0;
}

/* Only a boot shows whether this host can give what the options ask for. */
static int
try_spec(json_object *spec, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = boot_unconfigured(spec, e);

	if (record == NULL)
		return sbx_refuse(e, e->code, "no sandbox starts with these options: %s", e->msg);
	return sbx_stop(record, false, e);
}

static int
start(struct options *o, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *ready = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf key_file = { 0 }, url = { 0 };
	char text[SBX_ADDRESS_SIZE];
	union sbx_sockaddr bound;
	int listener;

	if (load_files(o, &key_file, e) == -1 ||
	    (o->sandbox.words.len > 0 && try_spec(o->sandbox.spec, e) == -1) ||
	    (listener = sbx_endpoint_listen(&o->address, o->port, SOCK_STREAM, e)) == -1)
		return -1;
	if (getsockname(listener, &bound.any, &(socklen_t){ sizeof(bound) }) == -1)
		return sbx_fail(e, errno, "getsockname");
	o->port = sbx_sockaddr_read(&bound.any, &o->address);
	if (o->domain != NULL)
		sbx_buf_puts(&config.domain, o->domain);
	else
		sbx_buf_printf(&config.domain, "%s:%d", o->local_tls ? LOCAL_DOMAIN : "localhost", o->port);
	if (o->local_tls)
		sbx_buf_printf(&url, "https://api.%s", config.domain.data);
	else
		sbx_buf_printf(&url, "%s://%s", o->certificate != NULL ? "https" : "http",
		    sbx_endpoint_format(&o->address, o->port, text));
	allow_files();
	access_start();
	if ((config.desktops && desktop_start(url.data, &o->address, o->port, e) == -1) ||
	    upkeep_start(e) == -1 || server_start(listener, e) == -1)
		return -1;
	sbx_json_set_str(ready, "url", url.data);
	sbx_json_set_str(ready, "api_key_file", key_file.data);
	sbx_json_set_str(ready, "domain", config.domain.data);
	sbx_json_set_int(ready, "pid", getpid());
	exports_describe(ready, isatty(STDERR_FILENO) && o->cli.output == NULL);
	return sbx_record_print(ready, o->cli.output, e);
}

int
main(int argc, char *argv[])
{
	static struct options o = {
		.cli = { .help = help, .short_options = ":o:", .long_options = long_options },
		.sandbox = { .without = SBX_UNIQUE | SBX_NO_RUN | SBX_PER_REQUEST | SBX_MOUNTING,
		    .own_policy = true },
		.port = DEFAULT_PORT,
	};
	struct sbx_error e;

	if (is_builder(argc, argv))
		return builder_main(argv);
	o.address = sbx_address_v4(INADDR_LOOPBACK);
	parse(&o, argc, argv);
	/* These are for one sandbox. */
	unsetenv("SBX_TOKEN");
	unsetenv("SBX_ENDPOINT");
	sbx_distrust_agents();
	mallopt(M_ARENA_MAX, 4);
	if (start(&o, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	for (;;) {
		poll(NULL, 0, TICK_MS);
		connections_sweep();
		authority_renew();
	}
}
