/* The qemu provider: QEMU's microvm machine, spoken to over QMP. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/room.h"
#include "base/sparse.h"
#include "base/units.h"
#include "kernel/arch.h"
#include "sbx-boot/confined/qemu_stream.h"
#include "sbx-boot/provider/carrier.h"
#include "sbx-boot/provider/provider.h"
#include "sbx-boot/vm/vm.h"
#include "state/home.h"
#include "wire/message.h"
#include "wire/unix.h"

/* A guest that waits for room is silent, so this ends well before the carrier's patience. */
enum { RETRY_MS = 2000, ROOM_MS = 15000 };

static int monitor = -1, port = -1;
static bool stopped;
static int64_t commands;      /* the id of the latest */
static int64_t patient_until; /* an answer is awaited until then, if that is longer than usual */

static bool
has_kvm(void)
{
	struct sbx_error e;

	return sbx_kvm_usable(&e) == 0;
}

static int
find(char path[PATH_MAX], struct sbx_error *e)
{
	if (!sbx_find_program(SBX_QEMU_PROGRAM, path))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    SBX_QEMU_PROGRAM " is not installed (Debian package " SBX_QEMU_PACKAGE ")");
	return 0;
}

/* Emulation is no security boundary, so without KVM only the jail counts. */
static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	char path[PATH_MAX];

	*isolation = sbx_kvm_usable(e) == 0 ? SBX_VM : SBX_CONTAINER;
	if (*isolation != SBX_VM && !named)
		return -1;
	return find(path, e) == 0 ? sbx_vm_probe(boot, e) : -1;
}

static bool
installed(void)
{
	char path[PATH_MAX];
	struct sbx_error ignored;

	return find(path, &ignored) == 0 && sbx_kvm_present();
}

static const char *
kernel_args(void)
{
	return has_kvm() ? SBX_QEMU_KERNEL_ARGS : sbx_emulated_kernel_args();
}

static void
add(struct sbx_vm *vm, const char *option, const char *value)
{
	sbx_list_add(&vm->argv, option);
	if (value != NULL)
		sbx_list_add(&vm->argv, value);
}

static void
add_number(struct sbx_vm *vm, const char *option, const char *prefix, int64_t value)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	sbx_buf_printf(&text, "%s%lld", prefix, (long long)value);
	add(vm, option, text.data);
}

static void
add_source(struct sbx_vm *vm)
{
	if ((vm->maps_memory_only = vm->snapshot != NULL)) {
		add_number(vm, "-object",
		    "memory-backend-file,id=" SBX_QEMU_RAM ",mem-path=" SBX_VM_MEMORY ",share=off,size=",
		    vm->memory_mib * SBX_MIB);
		add(vm, "-incoming", "defer");
		return;
	}
	add_number(vm, "-object", "memory-backend-ram,id=" SBX_QEMU_RAM ",size=", vm->memory_mib * SBX_MIB);
	add(vm, "-kernel", SBX_VM_KERNEL);
	add(vm, "-initrd", SBX_VM_INITRD);
	add(vm, "-append", vm->kernel_args.data);
}

static void
add_disk(struct sbx_vm *vm, const char *id, const char *options)
{
	add(vm, "-drive", NULL);
	sbx_list_printf(&vm->argv, "id=%s,%s,format=raw,if=none,file.locking=off,throttling.bps-total=%lld",
	    id, options, (long long)vm->disk_rate);
	add(vm, "-device", NULL);
	sbx_list_printf(&vm->argv, "virtio-blk-device,drive=%s", id);
}

/* Unlike the machine's own disk, it stores what the guest has synced, and reports a failure at once. */
static void
add_volume(struct sbx_vm *vm, struct sbx_vm_volume volume)
{
	SBX_AUTOBUF struct sbx_buf options = { 0 };

	sbx_buf_printf(&options, "file=%s,%s", volume.path,
	    volume.read_only ? "readonly=on" : "cache=writeback,werror=report");
	add_disk(vm, volume.id, options.data);
}

static int
prepare(struct sbx_vm *vm, struct sbx_error *e)
{
	static const char *const fixed[][2] = {
		{ "-nodefaults", NULL },
		{ "-no-user-config", NULL },
		{ "-no-reboot", NULL },
		{ "-display", "none" },
		{ "-chardev", "file,id=console,path=/dev/fdset/1,append=on" },
		{ "-serial", "chardev:console" },
		{ "-global", "migration.send-configuration=off" },
		{ "-global", "migration.store-global-state=off" },
		{ "-machine", SBX_QEMU_MACHINE ",memory-backend=" SBX_QEMU_RAM },
		{ "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny" },
		{ "-device", "virtio-rng-device" },
		{ "-device", "virtio-serial-device,max_ports=2" },
		{ "-device", "virtserialport,chardev=port,nr=1" },
		{ "-mon", "chardev=monitor,mode=control" },
	};
	int monitors[2], ports[2];

	if (find(vm->program, e) == -1)
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, monitors) == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ports) == -1)
		return sbx_fail(e, errno, "socketpair");
	monitor = monitors[0];
	port = ports[0];
	vm->kvm = has_kvm();

	add(vm, vm->program, NULL);
	add(vm, "-accel", vm->kvm ? "kvm" : "tcg,tb-size=128");
	add(vm, "-cpu", vm->kvm ? SBX_QEMU_KVM_CPU : SBX_QEMU_EMULATED_CPU);
	add_source(vm);
	add_number(vm, "-add-fd", "set=1,fd=", vm->console);
	add_number(vm, "-smp", "", vm->cpus);
	add_number(vm, "-m", "", vm->memory_mib);
	add_number(vm, "-chardev", "socket,id=monitor,fd=", vm->inherited[0] = monitors[1]);
	add_number(vm, "-chardev", "socket,id=port,fd=", vm->inherited[1] = ports[1]);
	/* A snapshot knows its devices by their order. */
	add_disk(vm, "image", "file=" SBX_VM_IMAGE ",readonly=on");
	for (size_t i = 0; i < vm->volumes; i++)
		add_volume(vm, sbx_vm_volume(i));
	add_disk(vm, "disk", "file=" SBX_VM_DISK ",cache=unsafe,werror=enospc");
	for (size_t i = 0; i < SBX_COUNT(fixed); i++)
		add(vm, fixed[i][0], fixed[i][1]);
	if (vm->balloon)
		add(vm, "-device", "virtio-balloon-device,free-page-reporting=on");
	return 0;
}

static int
await_answer(const char *key, struct sbx_report *answer, struct sbx_error *e)
{
	struct sbx_work_order order = {
		.job = SBX_JOB_QMP, .fds = { monitor }, .fd_count = 1, .command = commands
	};
	int64_t usual = sbx_now() + SBX_REPLY_MS;

	snprintf(order.word, sizeof(order.word), "%s", key);
	return sbx_vm_hear(&order, patient_until > usual ? patient_until : usual, answer, e);
}

/* arguments is JSON, and passed may be -1. */
static int
send_command(const char *name, const char *arguments, int passed, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_buf_printf(&line, "{\"execute\":\"%s\",\"arguments\":%s,\"id\":%lld}\n", name, arguments,
	    (long long)++commands);
	if (sbx_send_fds(monitor, line.data, line.len, &passed, passed != -1) != (ssize_t)line.len)
		return sbx_wire_lost(e, errno);
	return 0;
}

static int
query(const char *name, const char *arguments, int passed, struct sbx_report *answer, struct sbx_error *e)
{
	return send_command(name, arguments, passed, e) == 0 ? await_answer("return", answer, e) : -1;
}

static int
command(const char *name, const char *arguments, int passed, struct sbx_error *e)
{
	return query(name, arguments, passed, &(struct sbx_report){ 0 }, e);
}

/* Returns our end of the stream on which a migration in or out has begun. */
static int
migrate(const char *how, struct sbx_error *e)
{
	struct timeval patience = { .tv_sec = SBX_REPLY_MS / 1000 };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");

	SBX_AUTOCLOSE int near = pair[0];
	SBX_AUTOCLOSE int far = pair[1];
	setsockopt(near, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(near, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (command("getfd", "{\"fdname\":\"stream\"}", far, e) == -1 ||
	    command(how, "{\"uri\":\"fd:stream\"}", -1, e) == -1)
		return -1;
	return sbx_take_fd(&near);
}

/* Returns the index of the status that it came to. */
static int
await_status(const struct sbx_vm *vm, const char *question, const char *const *wanted, struct sbx_error *e)
{
	do {
		struct sbx_report answer;

		if (query(question, "{}", -1, &answer, e) == -1)
			return -1;
		for (int i = 0; wanted[i] != NULL; i++)
			if (strcmp(answer.word, wanted[i]) == 0)
				return i;
	} while (sbx_vm_linger(vm, e) == 0);
	return -1;
}

/* Bytes that reached the port before the guest runs could raise an interrupt that the load then wipes out. */
static int
load(const struct sbx_vm *vm, struct sbx_error *e)
{
	SBX_AUTOCLOSE int state = openat(vm->snapshot->dir, SBX_SNAPSHOT_DATA "/state", SBX_O_FILE);
	SBX_AUTOCLOSE int stream = state == -1 ? sbx_fail(e, errno, "open the snapshot's state") :
						 migrate("migrate-incoming", e);
	ssize_t n = -1;

	while (stream != -1 && (n = sendfile(stream, state, NULL, SBX_VM_MAX_STATE)) > 0)
		continue;
	if (n == -1)
		return stream == -1 ? -1 : sbx_wire_lost(e, errno);
	sbx_closep(&stream);
	for (struct sbx_report event; await_answer("event", &event, e) == 0;)
		if (strcmp(event.word, "RESUME") == 0)
			return 0;
		else if (sbx_now() >= vm->deadline)
			return sbx_refuse(e, SBX_TIMEOUT, SBX_TOO_SLOW);
	return -1;
}

static int
share_port(struct sbx_error *e)
{
	int copy = fcntl(port, F_DUPFD_CLOEXEC, 0);

	return copy != -1 ? copy : sbx_fail(e, errno, "reach the guest");
}

static int
boot_guest(struct sbx_vm *vm, struct sbx_error *e)
{
	struct sbx_report greeting;

	if (await_answer("QMP", &greeting, e) == -1 ||
	    sbx_vm_check_host(vm, "QEMU", greeting.word, e) == -1 ||
	    command("qmp_capabilities", "{}", -1, e) == -1 || (vm->snapshot != NULL && load(vm, e) == -1))
		return -1;
	return share_port(e);
}

static int
save(struct sbx_vm *vm, int state, struct sbx_blocks *memory, struct sbx_error *e)
{
	static const char *const ends[] = { "completed", "failed", "cancelled", NULL };
	struct sbx_error later;

	stopped = true;
	if (sbx_vm_lend(memory, e) == -1 || command("stop", "{}", -1, e) == -1 ||
	    command("migrate-set-parameters", "{\"max-bandwidth\":1099511627776}", -1, e) == -1)
		return -1;

	SBX_AUTOCLOSE int stream = migrate("migrate", e);
	if (stream == -1)
		return -1;

	struct sbx_work_order order = { .job = SBX_JOB_SPLIT, .fds = { stream, state }, .fd_count = 2 };
	int split = sbx_vm_hear(&order, vm->deadline, &(struct sbx_report){ 0 }, e);
	sbx_closep(&stream);

	int end = await_status(vm, "query-migrate", ends, split == 0 ? e : &later);
	if (split == 0 && end > 0)
		return sbx_refuse(e, SBX_INTERNAL, "QEMU could not save the guest");
	return split == 0 ? end : -1;
}

/* QEMU calls a migration over a moment before it lets the guest be started again. */
static int
carry_on(struct sbx_vm *vm, struct sbx_error *e)
{
	static const char *const still[] = { "paused", "postmigrate", "running", "io-error", NULL };

	patient_until = vm->deadline;
	stopped = stopped &&
	    (await_status(vm, "query-status", still, e) == -1 || command("cont", "{}", -1, e) == -1);
	patient_until = 0;
	return stopped ? -1 : share_port(e);
}

/* Drops the whole lines that wait on the monitor. They are only searched, as to parse them is for a reader.
 */
static bool
has_met_full_disk(void)
{
	static const char mark[] = "\"nospace\": true";
	char text[16384];
	ssize_t n = recv(monitor, text, sizeof(text), MSG_PEEK | MSG_DONTWAIT);
	const char *last = n > 0 ? memrchr(text, '\n', (size_t)n) : NULL;

	if (last == NULL || (n = recv(monitor, text, (size_t)(last + 1 - text), MSG_DONTWAIT)) <= 0)
		return false;
	return memmem(text, (size_t)n, mark, strlen(mark)) != NULL;
}

/* QEMU stops the guest at a write that finds no room, and repeats the write when told to go on. */
static int
check_disk(struct sbx_machine *m, int64_t *again, struct sbx_error *e)
{
	static int64_t since, retry_at;
	static bool waits, given_up;
	bool overdue = false;
	int64_t now = sbx_now();

	sbx_vm_attend();
	if (since != 0 && sbx_free_space(m->dir) >= SBX_MIB)
		since = 0;
	if (has_met_full_disk()) {
		since = since != 0 ? since : now;
		waits = true;
		overdue = now - since >= ROOM_MS;
	}
	/* No answer is read here, so the monitor must not be sent more than it takes. */
	if (waits && now >= retry_at && sbx_wait_fd(monitor, POLLOUT, 0) == 0) {
		send_command("cont", "{}", -1, e);
		retry_at = now + RETRY_MS;
		waits = false;
	}
	*again = now + RETRY_MS;
	if (!overdue || given_up)
		return 0;
	given_up = true;
	sbx_error_set(e, SBX_LIMIT,
	    SBX_HOST_DISK " stayed full for %d seconds while the sandbox waited to write", ROOM_MS / 1000);
	sbx_carrier_abandon(e->msg);
	return -1;
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	static const struct sbx_vmm qemu = { .agent_option = "--serial=1",
		.kernel_args = kernel_args,
		.prepare = prepare,
		.boot = boot_guest,
		.save = save,
		.carry_on = carry_on };

	return sbx_vm_start(&qemu, m, boot, e);
}

const struct sbx_provider sbx_provider_qemu = { .name = "qemu",
	.probe = probe,
	.start = start,
	.dial = sbx_carrier_dial,
	.set_paused = sbx_vm_set_paused,
	.save = sbx_vm_save,
	.check_disk = check_disk,
	.interrupt = sbx_carrier_interrupt,
	.end_guest = sbx_vm_end_guest,
	.halt = sbx_vm_halt,
	.installed = installed,
	.own_kernel = true };
