/* The qemu provider: QEMU's microvm machine, spoken to over QMP. */
#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "provider/provider.h"
#include "vm/arch.h"
#include "vm/vm.h"
#include "wire/message.h"

static int monitor = -1, port = -1;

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

static const char *
kernel_args(void)
{
	return has_kvm() ? SBX_QEMU_KERNEL_ARGS : SBX_QEMU_KERNEL_ARGS SBX_QEMU_EMULATED_KERNEL_ARGS;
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

static int
prepare(struct sbx_vm *vm, struct sbx_error *e)
{
	static const char *const fixed[][2] = {
		{ "-nodefaults", NULL },
		{ "-no-user-config", NULL },
		{ "-no-reboot", NULL },
		{ "-S", NULL },
		{ "-display", "none" },
		{ "-serial", "stdio" },
		{ "-machine", SBX_QEMU_MACHINE },
		{ "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny" },
		{ "-kernel", SBX_VM_KERNEL },
		{ "-initrd", SBX_VM_INITRD },
		{ "-drive",
		    "id=image,file=" SBX_VM_IMAGE ",format=raw,if=none,readonly=on,file.locking=off" },
		{ "-drive", "id=disk,file=" SBX_VM_DISK ",format=raw,if=none,cache=unsafe,file.locking=off" },
		{ "-device", "virtio-blk-device,drive=image" },
		{ "-device", "virtio-blk-device,drive=disk" },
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
	add(vm, "-cpu", vm->kvm ? "host" : SBX_QEMU_EMULATED_CPU);
	add(vm, "-append", vm->kernel_args.data);
	add_number(vm, "-smp", "", vm->cpus);
	add_number(vm, "-m", "", vm->memory_mib);
	add_number(vm, "-chardev", "socket,id=monitor,fd=", vm->inherited[0] = monitors[1]);
	add_number(vm, "-chardev", "socket,id=port,fd=", vm->inherited[1] = ports[1]);
	for (size_t i = 0; i < SBX_COUNT(fixed); i++)
		add(vm, fixed[i][0], fixed[i][1]);
	return 0;
}

/* The greeting and any events come in between, and are passed over. */
static int
command(const char *name, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_json_object();
	int64_t deadline = sbx_now() + SBX_REPLY_MS;

	sbx_json_set_str(request, "execute", name);
	if (sbx_message_send(monitor, request, -1, e) == -1)
		return -1;
	while (sbx_now() < deadline) {
		SBX_AUTOPUT json_object *line = sbx_message_read(monitor, deadline, NULL, e);
		const char *problem = sbx_json_str(sbx_json_get(line, "error"), "desc");

		if (line == NULL)
			return -1;
		if (problem != NULL)
			return sbx_refuse(e, SBX_INTERNAL, "QEMU refused \"%s\": %s", name, problem);
		if (sbx_json_get(line, "return") != NULL)
			return 0;
	}
	return sbx_wire_lost(e, ETIMEDOUT);
}

static int
boot_guest(struct sbx_vm *vm, struct sbx_error *e)
{
	return command("qmp_capabilities", e) == 0 && command("cont", e) == 0 ? port : -1;
}

static int
set_paused(struct sbx_vm *vm, bool paused, struct sbx_error *e)
{
	return command(paused ? "stop" : "cont", e);
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	static const struct sbx_vmm qemu = { "--serial=1", kernel_args, prepare, boot_guest, set_paused };

	return sbx_vm_start(&qemu, m, boot, e);
}

const struct sbx_provider sbx_provider_qemu = { "qemu", probe, start, sbx_vm_dial, sbx_vm_set_paused,
	sbx_vm_halt, true };
