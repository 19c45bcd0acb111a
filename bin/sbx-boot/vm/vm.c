#include "sbx-boot/vm/vm.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "kernel/arch.h"
#include "kernel/kernel.h"
#include "sbx-boot/keeper/console.h"
#include "sbx-boot/provider/carrier.h"
#include "state/ended.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { MAX_MIB = 1 << 20, MAX_CPUS = 32 };
enum { SILENCE_MS = 30000 };

static struct sbx_vm vm = { .inherited = { -1, -1 }, .run = -1 };
static struct {
	const struct sbx_vmm *vmm;
	const char *id;
	int unwanted[3];
	int64_t patience_ms;
	struct sbx_carrier carrier;
	atomic_bool flooded, stopping;
} keeper;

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
	int exited = sbx_await_fd(keeper.unwanted, machine->jail.pidfd, sbx_now() + 2, e);

	if (exited != 0)
		return exited == 1 ? sbx_wire_lost(e, 0) : -1;
	return sbx_now() < machine->deadline ? 0 : sbx_refuse(e, SBX_TIMEOUT, SBX_TOO_SLOW);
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

static int
launch(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	SBX_AUTOCLOSE int lock = -1;
	int console[2];

	if (pipe2(console, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");
	vm.console = console[1];

	bool started = sbx_vm_assemble(&vm, keeper.vmm, m, boot, &lock, e) == 0 &&
	    keeper.vmm->prepare(&vm, e) == 0 && sbx_vm_confine(&vm, m, e) == 0;
	sbx_closep(&vm.console);
	sbx_closep(&vm.inherited[0]);
	sbx_closep(&vm.inherited[1]);
	return started ? sbx_console_start(console[0], m->dir, on_flood, e) : -1;
}

int
sbx_vm_start(const struct sbx_vmm *vmm, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e)
{
	keeper.vmm = vmm;
	keeper.id = m->id;
	memcpy(keeper.unwanted, m->unwanted, sizeof(keeper.unwanted));
	if (sbx_boot_timeout(&keeper.patience_ms, e) == -1 || launch(m, boot, e) == -1)
		return -1;
	vm.deadline = sbx_now() + keeper.patience_ms;

	int link = vmm->boot(&vm, e);
	if (link == -1 || (vm.snapshot != NULL && sbx_mux_rejoin(link, false, e) == -1) ||
	    sbx_await_guest(keeper.unwanted, link, vm.deadline, e) == -1) {
		explain(e, "the virtual machine stopped as it started");
		return -1;
	}
	memset(keeper.unwanted, -1, sizeof(keeper.unwanted));
	if (sbx_vm_throttle(&vm, e) == -1)
		return -1;
	/* Each stream takes some of the guest's memory. */
	keeper.carrier.mux = (struct sbx_mux){ link,
		.max_streams = (size_t)SBX_MIN(vm.memory_mib, SBX_MUX_MAX_STREAMS), SILENCE_MS, on_failure };
	return sbx_carrier_start(&keeper.carrier, e);
}

int
sbx_vm_dial(struct sbx_machine *m, struct sbx_error *e)
{
	return sbx_channel_dial(keeper.carrier.channel, e);
}

/* Leaves the guest with its workload frozen and no byte on its way, which is how a snapshot must find it. */
static int
park(struct sbx_machine *m, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("freeze");

	if (sbx_machine_call(m, request, e) == -1 || sbx_mux_park(keeper.carrier.channel, e) == -1)
		return -1;
	sbx_carrier_join(&keeper.carrier);
	return keeper.carrier.mux.parked != NULL ? 0 : sbx_wire_lost(e, 0);
}

static int
rejoin(struct sbx_machine *m, struct sbx_error *e)
{
	vm.deadline = sbx_now() + keeper.patience_ms;
	if (sbx_vm_reclaim_disk(&vm, e) == -1 ||
	    (keeper.carrier.mux.link = keeper.vmm->carry_on(&vm, keeper.carrier.mux.link, e)) == -1 ||
	    sbx_mux_rejoin(keeper.carrier.mux.link, true, e) == -1 ||
	    sbx_await_guest(keeper.unwanted, keeper.carrier.mux.link, vm.deadline, e) == -1 ||
	    sbx_carrier_resume(&keeper.carrier, e) == -1)
		return -1;
	return sbx_machine_catch_up(m, e);
}

/* A guest that is left half way would never run its workload again, so it is ended. */
int
sbx_vm_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	if ((paused ? park(m, e) : rejoin(m, e)) == 0)
		return 0;
	if (paused && e->code == SBX_LIMIT)
		return -1;
	if (keeper.carrier.running || keeper.carrier.mux.parked == NULL)
		sbx_pidfd_signal(vm.jail.pidfd, SIGKILL);
	else
		on_failure(e);
	return -1;
}

int
sbx_vm_save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	vm.deadline = sbx_now() + SBX_VM_SAVE_MS;
	return sbx_vm_store(&vm, keeper.vmm, data, meta, last, e);
}

void
sbx_vm_halt(struct sbx_machine *m)
{
	/* If it has died by itself, the thread is about to note why. */
	keeper.stopping = vm.jail.pid == 0 || sbx_wait_fd(vm.jail.pidfd, POLLIN, 0) == -1;
	sbx_jail_kill(&vm.jail);
	sbx_carrier_join(&keeper.carrier);
}
