#include "sbx-boot/vm/vm.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "kernel/arch.h"
#include "kernel/kernel.h"
#include "mux/mux.h"
#include "sbx-boot/provider/carrier.h"
#include "state/home.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { MAX_MIB = 1 << 20, MAX_CPUS = 32 };
enum { SILENCE_MS = 30000, GLANCE_MS = 100, MAX_YIELDS = 100 };

static struct sbx_vm vm = { .inherited = { -1, -1 }, .run = -1, .disk_device = -1, .memory_device = -1 };
static atomic_bool is_cut;
static struct {
	const struct sbx_vmm *vmm;
	int unwanted[3];
	int64_t patience_ms;
	bool overdue; /* the latest save timed out, and the VMM may still be at it */
	struct sbx_parser reader;
} keeper;

int
sbx_vm_probe(const struct sbx_boot *boot, struct sbx_error *e)
{
	int64_t host = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	char path[PATH_MAX];

	if (sbx_vm_supported(e) == -1)
		return -1;
	/* Only the machine's own pause, which has no name, has its volumes. */
	if (sbx_json_length(sbx_json_get(boot->spec, "volumes")) > 0 &&
	    (boot->empty ||
		(sbx_snapshot_has_memory(boot->snapshot.meta) &&
		    sbx_json_get(boot->snapshot.meta, "volumes") == NULL)))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a clone of a virtual machine cannot get a volume, as it has only the disks that it was saved with");
	if (boot->empty)
		return 0;
	if (strcmp(boot->image, "host") == 0)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a virtual machine cannot use the host image: use -p ns");
	if (boot->limits.millicpus.value > (int64_t)MAX_CPUS * 1000)
		return sbx_refuse(e, SBX_INVALID, "--cpus: a virtual machine has at most %d", MAX_CPUS);
	if (sbx_vm_limits(&boot->limits).memory.value > SBX_MIN(host, MAX_MIB * SBX_MIB))
		return sbx_refuse(e, SBX_INVALID, "--memory: a virtual machine here has at most %lldM",
		    (long long)SBX_MIN(host / SBX_MIB, MAX_MIB));
	/* Files without a name are another machine's disks. */
	if (boot->snapshot.dir != -1)
		return sbx_snapshot_has_memory(boot->snapshot.meta) || !sbx_spec_has(boot->spec, "from") ?
		    0 :
		    sbx_refuse(e, SBX_UNSUPPORTED, "a virtual machine cannot start from a snapshot of files");
	if (!sbx_find_program("mke2fs", path))
		return sbx_refuse(e, SBX_UNSUPPORTED, "mke2fs is not installed (Debian package e2fsprogs)");
	return sbx_kernel_present(e);
}

int
sbx_vm_linger(const struct sbx_vm *machine, struct sbx_error *e)
{
	if (sbx_carrier_check(e) == -1)
		return -1;

	int exited = sbx_await_fd(keeper.unwanted, machine->jail.pidfd, sbx_now() + 2, e);
	if (exited != 0)
		return exited == 1 ? sbx_wire_lost(e, 0) : -1;
	return sbx_now() < machine->deadline ? 0 : sbx_refuse(e, SBX_TIMEOUT, SBX_TOO_SLOW);
}

static int
start_reader(struct sbx_error *e)
{
	return keeper.reader.pid != 0 ?
	    0 :
	    sbx_parser_start(&keeper.reader, "sbx-vmm-reader", vm.memory_mib * SBX_MIB + SBX_VM_MAX_STATE, e);
}

int
sbx_vm_lend(const struct sbx_blocks *file, struct sbx_error *e)
{
	return start_reader(e) == 0 ? sbx_parser_lend(&keeper.reader, file, e) : -1;
}

/*
 * The reader is not the carrier, which a guest can reach, and which must therefore never hold a VMM's monitor
 * or a snapshot's files. It is stopped after each step of a machine's life, and lets go of those then.
 */
int
sbx_vm_hear(const struct sbx_work_order *order, int64_t deadline, struct sbx_report *report,
    struct sbx_error *e)
{
	int heard = 0;

	if (start_reader(e) == -1 || sbx_parser_order(&keeper.reader, order, e) == -1)
		return -1;
	while (heard == 0) {
		heard = sbx_await_fd(keeper.unwanted, keeper.reader.socket,
		    SBX_MIN(deadline, sbx_now() + GLANCE_MS), e);
		if (heard == 0)
			heard = sbx_now() < deadline ? sbx_carrier_check(e) : sbx_wire_lost(e, ETIMEDOUT);
	}
	if (heard == 1)
		return sbx_parser_report(&keeper.reader, 0, report, e) != -1 ? 0 : -1;
	sbx_parser_stop(&keeper.reader);
	return -1;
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

/* The keeper has blocked SIGIO. A socket exists a moment before it listens. */
int
sbx_vm_await_socket(const struct sbx_vm *machine, const char *name, struct sbx_error *e)
{
	int socket = sbx_vm_connect(machine, name);
	struct signalfd_siginfo heard;
	sigset_t just;

	if (socket != -1)
		return socket;
	sigemptyset(&just);
	sigaddset(&just, SIGIO);

	SBX_AUTOCLOSE int made = signalfd(-1, &just, SFD_NONBLOCK | SFD_CLOEXEC);
	for (int refusals = 0;
	     fcntl(machine->run, F_NOTIFY, DN_CREATE), (socket = sbx_vm_connect(machine, name)) == -1;) {
		if (errno == ECONNREFUSED && ++refusals < MAX_YIELDS) {
			sched_yield();
			continue;
		}
		if (errno == ENOENT && sbx_await_fd(keeper.unwanted, made, sbx_now() + GLANCE_MS, e) == 1 &&
		    read(made, &heard, sizeof(heard)) > 0 && sbx_now() < machine->deadline)
			continue;
		if (sbx_vm_linger(machine, e) == -1)
			return -1;
	}
	return socket;
}

/* A VMM cannot die while it waits for one of its servers. */
static void
cut(void)
{
	const pid_t servers[] = { vm.disk_server.pid, vm.memory_server.pid };

	is_cut = true;
	sbx_pidfd_signal(vm.jail.pidfd, SIGKILL);
	for (size_t i = 0; i < SBX_COUNT(servers); i++)
		if (servers[i] != 0)
			kill(servers[i], SIGKILL);
}

static bool
out_of_memory(void)
{
	return sbx_cgroup_oom_kills(vm.cgroup.oom) > 0;
}

/* The carrier and the reader start while the jail is being built. */
static int
launch(struct sbx_machine *m, struct sbx_error *e)
{
	int console[2];

	if (pipe2(console, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");
	vm.console = console[1];

	bool started = keeper.vmm->prepare(&vm, e) == 0 && sbx_vm_jail(&vm, keeper.vmm, m, e) == 0;
	sbx_closep(&vm.console);
	sbx_closep(&vm.inherited[0]);
	sbx_closep(&vm.inherited[1]);

	struct sbx_carrier_plan plan = { .console = console[0],
		.flood_is_fatal = true,
		.patience_ms = SILENCE_MS,
		.disk_failure = keeper.vmm->disk_failure,
		.cut = cut,
		.out_of_memory = out_of_memory,
		.messages = { .unstarted = "the virtual machine stopped as it started",
		    .ended = "its virtual machine stopped",
		    .out_of_memory = "its VMM ran out of memory" } };
	if (!started || sbx_carrier_start(m, &plan, e) == -1 || start_reader(e) == -1)
		return -1;
	sbx_vm_prefetch(&vm);
	return sbx_vm_await_jail(&vm, m, e);
}

/* Runs the VMM's boot or carry_on, and returns once the agent has spoken. */
static int
reach_agent(int (*run)(struct sbx_vm *, struct sbx_error *), bool same_guest, struct sbx_error *e)
{
	vm.deadline = sbx_now() + (keeper.overdue ? SBX_VM_SAVE_MS : keeper.patience_ms);

	SBX_AUTOCLOSE int socket = run(&vm, e);
	sbx_parser_stop(&keeper.reader);
	if (keeper.overdue)
		vm.deadline = sbx_now() + keeper.patience_ms;
	keeper.overdue = false;
	if (socket == -1 ||
	    ((same_guest || vm.snapshot != NULL) && sbx_mux_rejoin(socket, same_guest, e) == -1))
		return -1;
	return sbx_carrier_connect(socket, socket, keeper.unwanted, vm.deadline, e);
}

static int
run_guest(const struct sbx_machine *m, struct sbx_error *e)
{
	memcpy(keeper.unwanted, m->unwanted, sizeof(keeper.unwanted));
	/* Each stream takes some of the guest's memory. */
	sbx_carrier_limit_streams((size_t)vm.memory_mib);
	if (reach_agent(keeper.vmm->boot, false, e) == -1) {
		sbx_carrier_explain(e, SBX_DISCONNECTED);
		return -1;
	}
	memset(keeper.unwanted, -1, sizeof(keeper.unwanted));
	sbx_vm_hide_sources(&vm);
	return sbx_vm_throttle(&vm, e);
}

int
sbx_vm_start(const struct sbx_vmm *vmm, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e)
{
	is_cut = false;
	keeper.vmm = vmm;
	if (sbx_boot_timeout(&keeper.patience_ms, e) == -1 || sbx_vm_make_files(&vm, vmm, m, e) == -1)
		return -1;
	if (boot->empty)
		return launch(m, e);
	return sbx_vm_assemble(&vm, vmm, m, boot, e) == 0 && launch(m, e) == 0 ? run_guest(m, e) : -1;
}

int
sbx_vm_restore(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	if (sbx_vm_probe(boot, e) == -1 || sbx_vm_assemble(&vm, keeper.vmm, m, boot, e) == -1 ||
	    sbx_vm_supply_disk(&vm, e) == -1 || sbx_vm_fit_jail(&vm, e) == -1)
		return -1;
	sbx_vm_prefetch(&vm);
	return run_guest(m, e);
}

/* Leaves the guest with its workload frozen and no byte on its way, which is how a snapshot must find it. */
static int
park(struct sbx_machine *m, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("freeze");

	return sbx_machine_call(m, request, e) == 0 ? sbx_carrier_park(e) : -1;
}

static int
rejoin(struct sbx_machine *m, struct sbx_error *e)
{
	if (sbx_vm_reclaim_disk(&vm, e) == -1 || reach_agent(keeper.vmm->carry_on, true, e) == -1)
		return -1;
	return sbx_machine_catch_up(m, e);
}

/* A guest that is left half way would never run its workload again, so it is ended. */
int
sbx_vm_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	if ((paused ? park(m, e) : rejoin(m, e)) == 0)
		return 0;
	if (!paused || e->code != SBX_LIMIT)
		sbx_carrier_give_up(e);
	return -1;
}

int
sbx_vm_save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	vm.deadline = sbx_now() + SBX_VM_SAVE_MS;

	int result = sbx_vm_store(&vm, keeper.vmm, m, data, meta, last, e);
	sbx_vm_note_volumes(meta);
	keeper.overdue = result == -1 && e->code == SBX_TIMEOUT;
	sbx_parser_stop(&keeper.reader);
	return result;
}

int
sbx_vm_end_guest(struct sbx_machine *m, struct sbx_error *e)
{
	sbx_vm_note_touched(&vm, true);
	/* If it has died by itself, the reason is about to be noted. */
	if (vm.jail.pid == 0 || sbx_wait_fd(vm.jail.pidfd, POLLIN, 0) == -1)
		sbx_carrier_expect_end();
	/* A VMM that waits for a server cannot die until every holder of the device has let go. */
	sbx_closep(&vm.memory_device);
	if (vm.jail.pid != 0)
		cut();
	sbx_parser_stop(&vm.memory_server);
	sbx_parser_stop(&vm.disk_server);
	sbx_jail_kill(&vm.jail);
	return 0;
}

void
sbx_vm_halt(struct sbx_machine *m)
{
	sbx_vm_end_guest(m, &(struct sbx_error){ 0 });
	sbx_blocks_close(&vm.disk);
	sbx_carrier_halt();
}

void
sbx_vm_attend(void)
{
	sbx_vm_note_touched(&vm, false);
	if (is_cut || vm.disk_server.pid == 0 || sbx_wait_fd(vm.disk_server.socket, POLLIN, 0) == -1)
		return;
	sbx_events_end("crash", "the process that served its disk has ended");
	cut();
}
