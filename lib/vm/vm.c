#include "vm/vm.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "image/disk.h"
#include "jail/disk.h"
#include "mux/mux.h"
#include "state/ended.h"
#include "vm/arch.h"
#include "vm/console.h"
#include "vm/kernel.h"
#include "wire/message.h"
#include "wire/unix.h"

/* A stock kernel needs this much to boot. A smaller --memory is then enforced within the guest. */
enum { MIN_MIB = 160, DEFAULT_MIB = 512, MAX_MIB = 1 << 20, MAX_CPUS = 32 };
enum { BOOT_MS = 120000, SILENCE_MS = 30000, OWN_FILES = 192 };

#define UNLIMITED_DISK (256 * SBX_GIB)

static struct sbx_vm vm = { .inherited = { -1, -1 }, .run = -1 };
static struct {
	const struct sbx_vmm *vmm;
	const char *id;
	const int *unwanted;
	struct sbx_mux mux;
	int channel;
	pthread_t thread;
	bool threaded;
	atomic_bool flooded, stopping;
} keeper;

static int64_t
memory_of(const struct sbx_limits *limits)
{
	return limits->memory.asked && limits->memory.value != 0 ? limits->memory.value :
								   DEFAULT_MIB * SBX_MIB;
}

static int
boot_timeout(int64_t *ms, struct sbx_error *e)
{
	const char *setting = getenv("SBX_BOOT_TIMEOUT");

	*ms = BOOT_MS;
	if (setting != NULL && setting[0] != '\0' && sbx_parse_duration(setting, ms, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "SBX_BOOT_TIMEOUT: %s", e->msg);
	return 0;
}

int
sbx_vm_probe(const struct sbx_boot *boot, struct sbx_error *e)
{
	int64_t host = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	char path[PATH_MAX];

	if (sbx_vm_supported(e) == -1)
		return -1;
	if (strcmp(boot->image, "host") == 0)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a virtual machine cannot use the host image: use -p ns");
	if (boot->limits.millicpus.value > (int64_t)MAX_CPUS * 1000)
		return sbx_refuse(e, SBX_INVALID, "--cpus: a virtual machine has at most %d", MAX_CPUS);
	if (memory_of(&boot->limits) > SBX_MIN(host, MAX_MIB * SBX_MIB))
		return sbx_refuse(e, SBX_INVALID, "--memory: a virtual machine here has at most %lldM",
		    (long long)SBX_MIN(host / SBX_MIB, MAX_MIB));
	if (!sbx_find_program("mke2fs", path))
		return sbx_refuse(e, SBX_UNSUPPORTED, "mke2fs is not installed (Debian package e2fsprogs)");
	return sbx_kernel_present(e);
}

static int
too_slow(struct sbx_error *e)
{
	return sbx_refuse(e, SBX_TIMEOUT, "the guest did not start within SBX_BOOT_TIMEOUT");
}

/* Returns 1 once fd is readable, or 0 at the deadline. Fails if nobody wants the sandbox any more. */
static int
await_fd(int fd, int64_t deadline, struct sbx_error *e)
{
	struct pollfd fds[] = { { fd, POLLIN, 0 }, { keeper.unwanted[0], POLLIN, 0 },
		{ keeper.unwanted[1], POLLIN, 0 }, { keeper.unwanted[2], POLLIN, 0 } };
	int ready;

	while ((ready = poll(fds, SBX_COUNT(fds), sbx_poll_timeout(deadline))) == -1)
		continue;
	if (ready > 0 && fds[0].revents == 0)
		return sbx_refuse(e, SBX_DENIED, "the start was called off");
	return ready > 0;
}

int
sbx_vm_linger(const struct sbx_vm *machine, struct sbx_error *e)
{
	int exited = await_fd(machine->jail.pidfd, sbx_now() + 2, e);

	if (exited != 0)
		return exited == 1 ? sbx_wire_lost(e, 0) : -1;
	return sbx_now() < machine->deadline ? 0 : too_slow(e);
}

/* A VMM that has been taken over could have put a link there, to some socket of the host's. */
int
sbx_vm_connect(const struct sbx_vm *machine, const char *name)
{
	SBX_AUTOCLOSE int node = openat(machine->run, name, SBX_O_PATH | O_NOFOLLOW);
	char path[32];
	struct stat st;

	if (node == -1 || fstat(node, &st) == -1)
		return -1;
	if (!S_ISSOCK(st.st_mode)) {
		errno = ENOTSOCK;
		return -1;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", node);
	return sbx_unix_connect(AT_FDCWD, path);
}

static void
on_flood(void)
{
	keeper.flooded = true;
	sbx_pidfd_signal(vm.jail.pidfd, SIGKILL);
}

/* Ends the VMM, and turns a bare lost connection into the reason for it. */
static void
explain(struct sbx_error *e, const char *lost)
{
	/* A VMM that is on its way out may have last words. */
	if (e->code == SBX_DISCONNECTED)
		sbx_wait_fd(vm.jail.pidfd, POLLIN, sbx_now() + 1000);
	sbx_pidfd_signal(vm.jail.pidfd, SIGKILL);
	if (keeper.flooded)
		sbx_error_set(e, SBX_LIMIT, "the guest flooded its console");
	else if (e->code == SBX_DISCONNECTED && sbx_cgroup_oom_kills(vm.cgroup.oom) > 0)
		sbx_error_set(e, SBX_LIMIT, "its VMM ran out of memory");
	else if (e->code == SBX_DISCONNECTED)
		sbx_error_set(e, SBX_DISCONNECTED, "%s", lost);
	sbx_console_explain(e);
}

static void
on_failure(const struct sbx_error *failure)
{
	struct sbx_error e = *failure;

	if (keeper.stopping)
		return;
	explain(&e, "its virtual machine stopped");
	sbx_ended_note(keeper.id, e.msg);
}

static void *
carry_connections(void *arg)
{
	struct sbx_error e;

	sbx_mux_run(&keeper.mux, &e);
	close(keeper.mux.channel);
	return NULL;
}

static int
make_disk(const struct sbx_machine *m, int64_t size, struct sbx_error *e)
{
	SBX_AUTOCLOSE int template = sbx_disk_template(size, e);
	SBX_AUTOCLOSE int fd = template == -1 ?
	    -1 :
	    openat(m->dir, "disk", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (template == -1)
		return -1;
	/* The VMM has another uid. The sandbox's directory keeps other users out. */
	if (fd == -1 || sbx_copy_sparse(template, fd) == -1 || fchmod(fd, 0666) == -1)
		return sbx_fail(e, errno, "make the sandbox's disk");
	return 0;
}

static void
size_guest(struct sbx_machine *m, const struct sbx_limits *asked)
{
	struct sbx_limits limits = *asked;

	limits.memory.value = memory_of(asked);
	limits.millicpus.value = asked->millicpus.value != 0 ? asked->millicpus.value : 1000;
	vm.memory_mib = (limits.memory.value + SBX_MIB - 1) / SBX_MIB;
	vm.memory_mib = vm.memory_mib < MIN_MIB ? MIN_MIB : vm.memory_mib;
	vm.millicpus = limits.millicpus.value;
	vm.cpus = (vm.millicpus + 999) / 1000;
	sbx_limits_describe(&limits, sbx_json_get(m->record, "limits"));

	json_object *machine = sbx_json_object();
	sbx_json_set_int(machine, "cpus", vm.cpus);
	sbx_json_set_int(machine, "memory", vm.memory_mib * SBX_MIB);
	sbx_json_set(m->record, "machine", machine);
}

/* The agent takes what follows "--" as its arguments. */
static void
add_agent_args(const struct sbx_limits *limits)
{
	sbx_buf_printf(&vm.kernel_args, " -- %s --memory-mib=%lld --nproc=%lld --millicpus=%lld",
	    keeper.vmm->agent_option, (long long)(memory_of(limits) / SBX_MIB), (long long)limits->pids.value,
	    (long long)(limits->millicpus.value % 1000 != 0 ? limits->millicpus.value : 0));
}

static int
launch(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_kernel *kernel, struct sbx_error *e)
{
	char agent[PATH_MAX], image[PATH_MAX], disk[32 + SBX_NAME_SIZE];
	int64_t size = boot->limits.disk.value != 0 ? boot->limits.disk.value / 4096 * 4096 : UNLIMITED_DISK;
	int console[2];

	snprintf(disk, sizeof(disk), "sandboxes/%s/disk", m->id);
	if (sbx_find_sibling("sbx-agent", agent, e) == -1 || sbx_kernel_open(kernel, agent, e) == -1 ||
	    sbx_image_disk(boot->image, image, e) == -1 || make_disk(m, size, e) == -1)
		return -1;
	size_guest(m, &boot->limits);
	sbx_json_set_str(m->record, "kernel", kernel->version);
	sbx_buf_printf(&vm.kernel_args, SBX_VM_KERNEL_ARGS "%s", keeper.vmm->kernel_args());
	add_agent_args(&boot->limits);
	if (keeper.vmm->prepare(&vm, e) == -1)
		return -1;
	if (pipe2(console, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");

	int result = sbx_vm_confine(&vm, m, &(struct sbx_vm_files){ kernel->initrd, image, disk, size },
	    console[1], e);
	close(console[1]);
	sbx_closep(&vm.inherited[0]);
	sbx_closep(&vm.inherited[1]);
	return result == 0 ? sbx_console_start(console[0], m->dir, on_flood, e) : -1;
}

/* Nothing may be sent before the guest's first frame: a serial port that is not open yet drops it. */
static int
await_guest(int link, struct sbx_error *e)
{
	int spoke = await_fd(link, vm.deadline, e);
	char byte;

	if (spoke != 1)
		return spoke == 0 ? too_slow(e) : -1;
	return recv(link, &byte, 1, MSG_PEEK) == 1 ? 0 : sbx_wire_lost(e, 0);
}

/* Each takes one of the keeper's descriptors, which must not run out, and some of the guest's memory. */
static size_t
most_streams(void)
{
	int64_t files = sbx_allow_many_files() - OWN_FILES;

	return (size_t)SBX_MIN(SBX_MIN(files > 0 ? files : 1, vm.memory_mib), SBX_MUX_MAX_STREAMS);
}

int
sbx_vm_start(const struct sbx_vmm *vmm, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e)
{
	struct sbx_kernel kernel = { .lock = -1 };
	int64_t patience;
	int pair[2];

	keeper.vmm = vmm;
	keeper.id = m->id;
	keeper.unwanted = m->unwanted;
	if (boot_timeout(&patience, e) == -1)
		return -1;

	int launched = launch(m, boot, &kernel, e);
	sbx_closep(&kernel.lock);
	if (launched == -1)
		return -1;
	vm.deadline = sbx_now() + patience;

	int link = vmm->boot(&vm, e);
	if (link == -1 || await_guest(link, e) == -1) {
		explain(e, "the virtual machine stopped as it started");
		return -1;
	}
	if (sbx_vm_throttle(&vm, e) == -1)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");
	keeper.channel = pair[0];
	keeper.mux = (struct sbx_mux){ link, pair[1], true, most_streams(), SILENCE_MS, on_failure };

	int why = pthread_create(&keeper.thread, NULL, carry_connections, NULL);
	keeper.threaded = why == 0;
	return why == 0 ? 0 : sbx_fail(e, why, "start a thread");
}

int
sbx_vm_dial(struct sbx_machine *m, struct sbx_error *e)
{
	return sbx_channel_dial(keeper.channel, e);
}

int
sbx_vm_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("clock");
	struct sbx_error ignored;

	if (keeper.vmm->set_paused(&vm, paused, e) == -1)
		return -1;
	keeper.mux.patience_ms = paused ? 0 : SILENCE_MS;
	/* The guest runs again whether or not it takes the time. */
	sbx_json_set_int(request, "time_ms", sbx_wall_clock());
	if (!paused)
		sbx_machine_call(m, request, &ignored);
	return 0;
}

void
sbx_vm_halt(struct sbx_machine *m)
{
	/* If it has died by itself, the thread is about to note why. */
	keeper.stopping = vm.jail.pid == 0 || sbx_wait_fd(vm.jail.pidfd, POLLIN, 0) == -1;
	sbx_jail_kill(&vm.jail);
	if (keeper.threaded)
		pthread_join(keeper.thread, NULL);
}
