#include "sbx-boot/provider/watcher.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "sbx-boot/collector/peaks.h"
#include "sbx-boot/provider/volumes.h"
#include "wire/message.h"

#define CAPS (SBX_CAP(DAC_READ_SEARCH) | SBX_CAP(SYS_PTRACE) | SBX_CAP(KILL))

static struct {
	int line, jail;
	struct sbx_machine *machine;
	atomic_bool reprieved;
	struct sbx_limits limits;
	pthread_mutex_t lock; /* for peak, and for taking words off the line */
	int64_t peak, memory_limit;
} listener = { .lock = PTHREAD_MUTEX_INITIALIZER };

enum { WORDS_SIZE = 64, CULL_MS = 2000 };

int
sbx_watcher_prepare(struct sbx_watcher *w, struct sbx_error *e)
{
	*w = (struct sbx_watcher){ .proc = -1, .files = -1, .tally = -1, .bell = -1, .claims = -1 };
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, w->line) == -1)
		return sbx_fail(e, errno, "socketpair");
	return 0;
}

bool
sbx_watcher_is_needed(const struct sbx_watcher *w, const struct sbx_ns_root *root)
{
	return w->memory != 0 || sbx_ns_root_is_watched(root) || sbx_volumes_are_watched();
}

int
sbx_watcher_threads(const struct sbx_watcher *w, const struct sbx_ns_root *root)
{
	return sbx_watcher_is_needed(w, root) + (w->memory != 0 && !w->whole ? SBX_WATCHER_SENTRIES : 0);
}

/* The files get a mount of their own, so that ".." leads nowhere. */
int
sbx_watcher_gather(struct sbx_watcher *w, const struct sbx_ns_root *root, struct sbx_error *e)
{
	static const char *const no_options[] = { NULL };

	if (!sbx_watcher_is_needed(w, root))
		return 0;
	if (sbx_ns_root_is_watched(root) &&
	    (w->files = open_tree(root->scratch, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)) ==
		-1)
		return sbx_fail(e, errno, "bind the sandbox's files");
	w->proc = sbx_mount_new("proc", no_options, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
	    e);
	return w->proc != -1 ? 0 : -1;
}

/* If this fails, the keeper finds the line closed. */
static _Noreturn void
become_watcher(const struct sbx_watcher *w, const struct sbx_ns_root *root, int agent, int bell)
{
	const struct {
		const char *option;
		int fd;
	} passed[] = { { "watch", w->line[1] }, { "proc", w->proc }, { "files", w->files },
		{ "shm", open("/dev/shm", SBX_O_PATH) }, { "tmpfs", root->tmpfs }, { "bell", bell },
		{ "tally", w->tally }, { "claims", w->claims } };
	struct sbx_list argv = { 0 };
	struct sbx_error ignored;

	sbx_list_add(&argv, "sbx-watcher");
	for (size_t i = 0; i < SBX_COUNT(passed); i++)
		if (passed[i].fd != -1 && fcntl(passed[i].fd, F_SETFD, 0) == 0)
			sbx_list_printf(&argv, "--%s=%d", passed[i].option, passed[i].fd);
	sbx_list_printf(&argv, "--stop=%d", !w->whole);
	sbx_list_printf(&argv, "--memory=%lld", (long long)w->memory);
	sbx_list_printf(&argv, "--disk=%lld", w->files != -1 ? (long long)root->disk_bytes : 0);
	SBX_EACH_VOLUME(v) {
		if (v->allowed.bytes == 0)
			continue;
		fcntl(v->fd, F_SETFD, 0);
		sbx_list_printf(&argv, "--volume=%d,%lld,%lld,%lld,%lld", v->fd, (long long)v->stored.size,
		    (long long)sbx_volume_inodes(v->stored.size), (long long)v->allowed.bytes,
		    (long long)v->allowed.inodes);
	}
	sbx_jail_exec(root->ids, (int[]){ -1, -1, -1 }, agent, argv.items, CAPS, &ignored);
	_exit(1);
}

int
sbx_watcher_start(struct sbx_watcher *w, const struct sbx_ns_root *root, int agent, struct sbx_error *e)
{
	int bell[2] = { -1, -1 };

	if (!sbx_watcher_is_needed(w, root))
		return 0;
	if (w->memory != 0 && !w->whole &&
	    (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bell) == -1 ||
		(w->tally = memfd_create("tally", MFD_CLOEXEC)) == -1))
		return sbx_fail(e, errno, "start the watcher");
	w->bell = bell[1];
	if (sbx_ns_root_paced_mib(root) != 0 && (w->claims = memfd_create("claims", MFD_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "start the watcher");

	pid_t pid = sbx_clone(0, -1, NULL);
	if (pid == 0)
		become_watcher(w, root, agent, bell[0]);
	return pid != -1 ? 0 : sbx_fail(e, errno, "start the watcher");
}

const char *
sbx_watcher_explain(const struct sbx_limits *limits, bool disk)
{
	static char message[96];

	snprintf(message, sizeof(message), "it took more %s than its limit of %lldM",
	    disk ? "disk space or files" : "memory",
	    (long long)((disk ? limits->disk : limits->memory).value / SBX_MIB));
	return message;
}

/* The watcher counts the volumes that it was given. */
static const char *
explain_volume(long number)
{
	static char message[128 + SBX_NAME_SIZE];

	SBX_EACH_VOLUME(v) {
		if (v->allowed.bytes != 0 && number-- == 0)
			snprintf(message, sizeof(message),
			    "the volume %s holds more than its size of %lldM, or too many files: the next sandbox can remove some",
			    v->stored.name, (long long)(v->stored.size / SBX_MIB));
	}
	return message;
}

/* Leaves the watcher's next words on the line. They are empty if there are none. */
static const char *
peek(char words[WORDS_SIZE], int flags)
{
	ssize_t len;

	do
		len = recv(listener.line, words, WORDS_SIZE - 1, MSG_PEEK | flags);
	while (len == -1 && errno == EINTR);
	words[len > 0 ? len : 0] = '\0';
	return words;
}

/* For any thread: takes in the figures that have come, and returns the highest. */
static int64_t
take_peaks(void)
{
	char words[WORDS_SIZE];

	pthread_mutex_lock(&listener.lock);
	for (const char *figure; (figure = sbx_after(peek(words, MSG_DONTWAIT), SBX_NEW_PEAK)) != NULL;) {
		listener.peak = strtoll(figure, NULL, 10);
		sbx_read_some(listener.line, words, sizeof(words));
	}

	int64_t peak = listener.peak;
	pthread_mutex_unlock(&listener.lock);
	return peak;
}

/* Ends the workload if the sandbox may stay and its agent is quick, and else all. Returns whether it stays.
 */
static bool
enforce(struct sbx_machine *m, bool may_stay)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("cull");
	struct sbx_error ignored;

	if (may_stay && sbx_machine_call_by(m, request, sbx_now() + CULL_MS, &ignored) == 0)
		return true;
	m->provider->interrupt();
	return false;
}

/* A sandbox outlasts each limit of its own only once. A volume can be filled by others. */
static bool
carry_out(const char *verdict)
{
	static int times[2];
	const char *volume = sbx_after(verdict, SBX_PAST_LIMIT "volume ");
	bool disk = volume != NULL || strcmp(verdict, SBX_PAST_LIMIT "disk") == 0;

	/* The measurement that ends a sandbox comes without its figure. */
	pthread_mutex_lock(&listener.lock);
	if (!disk && listener.peak < listener.memory_limit)
		listener.peak = listener.memory_limit;
	pthread_mutex_unlock(&listener.lock);
	sbx_events_end(disk ? "disk" : "memory",
	    volume != NULL ? explain_volume(strtol(volume, NULL, 10)) :
			     sbx_watcher_explain(&listener.limits, disk));
	return enforce(listener.machine, listener.reprieved && (volume != NULL || times[disk]++ == 0));
}

/* The line closes when the jail ends. If the watcher has died alone, the jail must not go on without it. */
static void *
await_verdicts(void *arg)
{
	for (char verdict[WORDS_SIZE];;) {
		while (sbx_after(peek(verdict, 0), SBX_NEW_PEAK) != NULL)
			take_peaks();
		if (verdict[0] == '\0')
			break;
		if (!carry_out(verdict))
			return NULL;
		/* The watcher waits for this answer. */
		if (sbx_read_some(listener.line, verdict, sizeof(verdict)) <= 0 ||
		    send(listener.line, "", 1, MSG_NOSIGNAL) != 1)
			break;
	}
	sbx_pidfd_signal(listener.jail, SIGKILL);
	return NULL;
}

int
sbx_watcher_listen(struct sbx_watcher *w, const struct sbx_ns_root *root, struct sbx_machine *m,
    const struct sbx_jail *jail, const struct sbx_limits *limits, struct sbx_error *e)
{
	sbx_closep(&w->line[1]);
	if (!sbx_watcher_is_needed(w, root)) {
		sbx_closep(&w->line[0]);
		return 0;
	}
	listener.line = w->line[0];
	listener.jail = jail->pidfd;
	listener.machine = m;
	listener.limits = *limits;
	listener.memory_limit = w->memory;
	sbx_peaks_set_watcher(take_peaks);
	return sbx_start_thread(await_verdicts, e);
}

int
sbx_watcher_reprieve(struct sbx_machine *m, struct sbx_error *e)
{
	listener.reprieved = true;
	return 0;
}

/* Such an agent watches only the disk, so its words need no reading. */
static void *
await_agents_verdicts(void *arg)
{
	char words[WORDS_SIZE];

	while (sbx_read_some(listener.line, words, sizeof(words)) > 0 && carry_out(SBX_PAST_LIMIT "disk"))
		continue;
	sbx_closep(&listener.line);
	return NULL;
}

int
sbx_watcher_reprieve_container(struct sbx_machine *m, const struct sbx_limits *limits, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("verdicts");
	SBX_AUTOCLOSE int agent = -1;
	SBX_AUTOPUT json_object *reply = sbx_machine_ask(m, request, &agent, e);

	if (reply == NULL)
		return -1;
	listener.line = sbx_take_fd(&agent);
	listener.machine = m;
	listener.limits = *limits;
	listener.reprieved = true;
	if (sbx_start_thread(await_agents_verdicts, e) == 0)
		return 0;
	sbx_closep(&listener.line);
	return -1;
}
