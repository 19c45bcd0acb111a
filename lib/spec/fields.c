/* The table. A new option of sbx-boot is a row here, and the code that acts on its key. */
#include <limits.h>

#include "base/units.h"
#include "spec/spec.h"

const char *const sbx_isolations[] = {
	[SBX_CONTAINER] = "container", [SBX_USER_KERNEL] = "user-kernel", [SBX_VM] = "vm", NULL
};

/* clang-format off */
#define SIZE_LIMIT .type = SBX_TYPE_SIZE, .flags = SBX_INHERITED | SBX_LIMITING, .value = "SIZE", \
	.least = SBX_MIB, .most = SBX_GIB << 20, .range = "1M to 1024T"
#define POLICY(more) .key = "policy", .type = SBX_TYPE_POLICY, .flags = SBX_NETWORK | SBX_AT_TAKE | (more)

const struct sbx_spec_field sbx_spec_fields[] = {
	{ .key = "provider", .option = "provider", .letter = 'p', .type = SBX_TYPE_NAME, .value = "NAME",
	  .help = "auto (the default, or $SBX_PROVIDER), firecracker, qemu, gvisor, ns or docker" },
	{ .key = "min_isolation", .option = "min-isolation", .type = SBX_TYPE_ISOLATION, .value = "KIND",
	  .help = "refuse anything weaker: container, user-kernel or vm" },
	{ .key = "image", .option = "image", .letter = 'i', .type = SBX_TYPE_IMAGE,
	  .flags = SBX_INHERITED | SBX_PER_REQUEST, .value = "NAME",
	  .help = "default (BusyBox), host (the host's /usr), or one from sbx-image" },
	{ .key = "from", .option = "from", .type = SBX_TYPE_NAME, .flags = SBX_SOURCE | SBX_AT_TAKE | SBX_PER_REQUEST,
	  .value = "SNAPSHOT", .help = "start as a clone of this snapshot" },
	{ .key = "count", .option = "count", .letter = 'n', .type = SBX_TYPE_NUMBER,
	  .flags = SBX_AT_TAKE | SBX_AT_FORK | SBX_NO_RUN, .least = 1, .most = 10000, .usual = 1, .value = "N",
	  .help = "start N sandboxes" },
	{ .key = "name", .option = "name", .type = SBX_TYPE_NAME, .flags = SBX_AT_TAKE | SBX_AT_FORK | SBX_UNIQUE,
	  .value = "NAME", .help = "a name that works wherever an id does" },
	{ .key = "labels", .option = "label", .type = SBX_TYPE_LABELS,
	  .flags = SBX_INHERITED | SBX_AT_TAKE | SBX_AT_FORK | SBX_PER_REQUEST, .value = "K=V",
	  .help = "a label for sbx-ls to filter on" },
	{ .key = "team", .option = "team", .type = SBX_TYPE_NAME, .flags = SBX_AT_TAKE | SBX_PER_REQUEST | SBX_NO_JOB,
	  .value = "NAME", .help = "the team of sbx-key whose sandbox it is" },
	{ .key = "limits.millicpus", .option = "cpus", .type = SBX_TYPE_THOUSANDTHS,
	  .flags = SBX_INHERITED | SBX_LIMITING, .least = 10, .most = 4096000, .range = "0.01 to 4096",
	  .value = "N", .help = "CPU time, such as 0.5 (default: no limit)" },
	{ .key = "limits.memory", .option = "memory", SIZE_LIMIT, .usual = 2 * SBX_GIB,
	  .help = "memory (default 2G, and 0 for no limit; 512M for a VM)" },
	{ .key = "limits.pids", .option = "pids", .type = SBX_TYPE_NUMBER, .flags = SBX_INHERITED | SBX_LIMITING,
	  .most = 1 << 22, .usual = 1024, .value = "N",
	  .help = "processes and threads (default 1024; 0 for no limit)" },
	{ .key = "limits.disk", .option = "disk", SIZE_LIMIT, .usual = 10 * SBX_GIB,
	  .help = "disk space (default 10G; 0 for no limit)" },
	{ .key = "limits.disk_rate", .option = "disk-rate", SIZE_LIMIT, .usual = 256 * SBX_MIB,
	  .help = "for a VM, bytes a second to each disk (default 256M; 0 for no limit)" },
	{ .key = "ttl_ms", .option = "ttl", .type = SBX_TYPE_DURATION,
	  .flags = SBX_AT_TAKE | SBX_AT_FORK | SBX_PER_REQUEST, .most = SBX_DURATION_MAX, .usual = 3600000,
	  .value = "TIME", .help = "end after this long (default 1h; 0 for never)" },
	{ .key = "owner", .option = "owner", .type = SBX_TYPE_NUMBER,
	  .flags = SBX_AT_TAKE | SBX_AT_FORK | SBX_UNIQUE | SBX_NO_RUN, .least = 1, .most = INT_MAX,
	  .value = "PID", .help = "end when this process exits" },
	{ .key = "keep_files", .option = "keep-files", .type = SBX_TYPE_FLAG, .flags = SBX_INHERITED | SBX_NO_RUN,
	  .help = "after a crash or a limit, stay as a paused sandbox with its files" },
	{ .key = "env", .option = "env", .letter = 'e', .type = SBX_TYPE_ENV, .flags = SBX_INHERITED | SBX_AT_FORK,
	  .value = "NAME[=VALUE]", .help = "a variable for every command" },
	{ .key = "env", .option = "env-file", .type = SBX_TYPE_ENV_FILE, .flags = SBX_INHERITED | SBX_AT_FORK,
	  .value = "FILE", .help = "the same for each line of FILE" },
	{ .key = "inherit_env", .option = "inherit-env", .type = SBX_TYPE_FLAG,
	  .help = "pass the host's environment, less what looks secret" },
	{ .key = "fs_root", .option = "fs-root", .type = SBX_TYPE_PATH,
	  .flags = SBX_INHERITED | SBX_PER_REQUEST, .value = "DIR",
	  .help = "work there, not in /workspace, and let sbx-fs reach nothing else" },
	{ .key = "mounts", .option = "mount", .type = SBX_TYPE_MOUNTS, .flags = SBX_REPEATED | SBX_MOUNTING,
	  .value = "SRC:DEST", .help = "show a host directory, which never changes; :ro refuses writes" },
	{ .key = "hide", .option = "hide", .type = SBX_TYPE_PATTERNS, .flags = SBX_REPEATED | SBX_MOUNTING,
	  .value = "PATTERN", .help = "keep matching paths out of the mounts" },
	{ .key = "volumes", .option = "volume", .type = SBX_TYPE_VOLUMES, .flags = SBX_REPEATED,
	  .value = "NAME:DEST", .help = "attach a volume of sbx-volume; :ro refuses writes" },

	{ POLICY(SBX_REPEATED | SBX_PER_REQUEST), .option = "allow", .value = "RULE",
	  .help = "reach HOST[:PORT], *.SUFFIX, * or a CIDR; or only 'GET HOST/PATH*'" },
	{ POLICY(SBX_REPEATED), .option = "deny", .value = "RULE",
	  .help = "refuse these, whatever is allowed" },
	{ POLICY(SBX_REPEATED), .option = "allow-private", .value = "CIDR",
	  .help = "open addresses that are not public, if a rule allows them too" },
	{ POLICY(SBX_REPEATED), .option = "secret", .value = "NAME@HOST",
	  .help = "let requests to HOST use your variable NAME, which stays outside" },
	{ POLICY(SBX_REPEATED), .option = "secret-file", .value = "NAME=FILE",
	  .help = "take that secret's value from a file" },
	{ POLICY(SBX_REPEATED), .option = "secret-command", .value = "NAME=CMD",
	  .help = "or from what this command prints" },
	{ POLICY(SBX_REPEATED), .option = "secret-header", .value = "NAME",
	  .help = "put secrets into this header too" },
	{ POLICY(SBX_REPEATED), .option = "header", .value = "HEADER",
	  .help = "set a header, as in 'HOST X-Key: ${NAME}'" },
	{ POLICY(SBX_REPEATED), .option = "ca", .value = "FILE",
	  .help = "trust these roots too, where the proxy opens TLS" },
	{ POLICY(SBX_REPEATED), .option = "policy", .value = "FILE",
	  .help = "read lines such as 'allow example.org', or a named policy such as pypi" },
	{ POLICY(SBX_REPEATED), .option = "dns", .value = "ADDR:PORT", .help = "ask this DNS server" },
	{ POLICY(SBX_REPEATED), .option = "resolve", .value = "NAME=ADDR",
	  .help = "give a name this address, without a look-up" },
	{ POLICY(0), .option = "upstream", .value = "URL", .help = "connect through this HTTP proxy" },
	{ POLICY(0), .option = "resolver", .value = "upstream",
	  .help = "let that proxy look names up, and trust it with their addresses" },
	{ POLICY(0), .option = "idle-timeout", .value = "TIME",
	  .help = "close a connection that is silent this long (default 15m)" },
	{ POLICY(0), .option = "max-connections", .value = "N",
	  .help = "refuse more than N at once (default 1024)" },

	/* The values of the policy's secrets, as spec/values.h has them, and the CA of a fork's parent. */
	{ .key = "secrets", .type = SBX_TYPE_OBJECT, .flags = SBX_AT_TAKE | SBX_UNIQUE },
	{ .key = "authority", .type = SBX_TYPE_OBJECT, .flags = SBX_UNIQUE },
	/* The configuration of the image that a snapshot began with. */
	{ .key = "config", .type = SBX_TYPE_OBJECT, .flags = SBX_INHERITED },
	/* Takes the place of --cpus, on a provider that has no default of its own and can hold the limit. */
	{ .key = "usual_millicpus", .type = SBX_TYPE_NUMBER, .flags = SBX_INHERITED, .least = 10, .most = 4096000 },
	/* The id of a snapshot that has no name, as in a fork. */
	{ .key = "draft", .type = SBX_TYPE_NAME, .flags = SBX_UNIQUE },
	/* The pool to join, in place of being printed, and the version of its options. */
	{ .key = "pool", .type = SBX_TYPE_NAME, .flags = SBX_UNIQUE | SBX_NO_RUN },
	{ .key = "pool_version", .type = SBX_TYPE_NAME, .flags = SBX_UNIQUE | SBX_NO_RUN },
	/* The pool's members are VMMs that wait for a snapshot. */
	{ .key = "empty", .type = SBX_TYPE_FLAG, .flags = SBX_NO_RUN },
	/* What the printed record is to have under this key. */
	{ .key = "source", .type = SBX_TYPE_NAME, .flags = SBX_UNIQUE },
	/* The process that has started sbx-boot, and whose death is to end it. */
	{ .key = "caller", .type = SBX_TYPE_NUMBER, .flags = SBX_UNIQUE | SBX_NO_RUN, .least = 1, .most = INT_MAX },
	/* For --check: the named provider is to be judged as "auto" would judge it. */
	{ .key = "as_auto", .type = SBX_TYPE_FLAG, .flags = SBX_UNIQUE },
	{ .key = NULL },
};
/* clang-format on */
