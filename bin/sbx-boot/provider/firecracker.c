/* The firecracker provider: Firecracker, spoken to over its HTTP API. */
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/program.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/units.h"
#include "kernel/arch.h"
#include "sbx-boot/provider/carrier.h"
#include "sbx-boot/provider/memo.h"
#include "sbx-boot/provider/provider.h"
#include "sbx-boot/vm/vm.h"
#include "wire/message.h"

#define OLDEST "1.16.1"
#define VERSION_MEMO "firecracker-version"
#define PORT "1024"

static int api = -1;
static bool unanswered; /* the latest request has timed out, and its answer is still to come */
static enum { RUNNING, PAUSED, SAVED } guest;

static int
find(char path[PATH_MAX], struct sbx_error *e)
{
	const char *named = sbx_setting("SBX_FIRECRACKER");

	if (named == NULL)
		return sbx_find_program("firecracker", path) ?
		    0 :
		    sbx_refuse(e, SBX_UNSUPPORTED,
			"firecracker is not on PATH: install release " OLDEST
			" or later, or name it in SBX_FIRECRACKER");
	if (realpath(named, path) == NULL || access(path, X_OK) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "SBX_FIRECRACKER (%s): %s", named, strerror(errno));
	return 0;
}

/* Found by the probe, in the caller's working directory. */
static char program[PATH_MAX];

static char version[SBX_MEMO_SIZE];

static int
learn_version(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf said = { 0 };
	char text[SBX_MEMO_SIZE];
	const char *known = sbx_memo_recall(program, VERSION_MEMO, text), *found = known;

	if (known == NULL &&
	    sbx_program_run("firecracker", (char *[]){ program, "--version", NULL }, &said, e) == 0 &&
	    said.len > 0)
		found = sbx_after(said.data, "Firecracker v");
	if (found == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s does not name its version, and " OLDEST " or later is needed", program);
	snprintf(version, sizeof(version), "%.*s", (int)SBX_MIN(strcspn(found, " \n"), 32), found);
	if (strverscmp(version, OLDEST) < 0)
		return sbx_refuse(e, SBX_UNSUPPORTED, "%s is version %s, and " OLDEST " or later is needed",
		    program, version);
	if (known == NULL)
		sbx_memo_keep(program, VERSION_MEMO, version);
	return 0;
}

static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	struct sbx_error missing;
	bool kvm = sbx_kvm_usable(e) == 0;

	*isolation = SBX_VM;
	if (!kvm && !named)
		return -1;
	if (find(program, &missing) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "%s%s%s", kvm ? "" : e->msg, kvm ? "" : "; and ",
		    missing.msg);
	return kvm && sbx_vm_probe(boot, e) == 0 ? learn_version(e) : -1;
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
	return "";
}

static int
prepare(struct sbx_vm *vm, struct sbx_error *e)
{
	static const char *const words[] = { "firecracker", "--api-sock", "/run/api", "--level", "Error" };

	memcpy(vm->program, program, sizeof(program));
	vm->kvm = true;
	for (size_t i = 0; i < SBX_COUNT(words); i++)
		sbx_list_add(&vm->argv, words[i]);
	return 0;
}

static int
hear(const char *target, int64_t deadline, struct sbx_error *e)
{
	struct sbx_work_order order = { .job = SBX_JOB_API, .fds = { api }, .fd_count = 1 };

	snprintf(order.word, sizeof(order.word), "%s", target);

	int result = sbx_vm_hear(&order, deadline, &(struct sbx_report){ 0 }, e);
	unanswered = result == -1 && e->code == SBX_TIMEOUT;
	return result;
}

/* target is a method and a path. */
static int
query(const char *target, const char *body, int64_t ms, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf request = { 0 };

	sbx_buf_printf(&request,
	    "%s HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s", target,
	    strlen(body), body);
	if (sbx_write_all(api, request.data, request.len) == -1)
		return sbx_wire_lost(e, errno);
	return hear(target, sbx_now() + ms, e);
}

static int
call(const char *target, const char *body, struct sbx_error *e)
{
	return query(target, body, SBX_REPLY_MS, e);
}

/* Only with the last does a guest's sync reach the host's disk. */
#define READ_ONLY "\"is_read_only\":true"
#define WRITABLE "\"is_read_only\":false"
#define LASTING WRITABLE ",\"cache_type\":\"Writeback\""

/* With path it adds the disk, and without it changes only the rate. A bucket of size 0 is no limit. */
static int
set_disk(const struct sbx_vm *vm, const char *id, const char *path, const char *use, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf target = { 0 }, body = { 0 };

	sbx_buf_printf(&target, "%s /drives/%s", path != NULL ? "PUT" : "PATCH", id);
	sbx_buf_printf(&body, "{\"drive_id\":\"%s\",", id);
	if (path != NULL)
		sbx_buf_printf(&body, "\"path_on_host\":\"%s\",\"is_root_device\":false,%s,", path, use);
	sbx_buf_printf(&body, "\"rate_limiter\":{\"bandwidth\":{\"size\":%lld,\"refill_time\":1000}}}",
	    (long long)vm->disk_rate);
	return call(target.data, body.data, e);
}

static int
add_disks(const struct sbx_vm *vm, struct sbx_error *e)
{
	if (set_disk(vm, "image", SBX_VM_IMAGE, READ_ONLY, e) == -1)
		return -1;
	for (size_t i = 0; i < vm->volumes; i++) {
		struct sbx_vm_volume volume = sbx_vm_volume(i);

		if (set_disk(vm, volume.id, volume.path, volume.read_only ? READ_ONLY : LASTING, e) == -1)
			return -1;
	}
	return set_disk(vm, "disk", SBX_VM_DISK, WRITABLE, e);
}

static int
configure(const struct sbx_vm *vm, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *machine = sbx_json_object(), *source = sbx_json_object();

	sbx_json_set_int(machine, "vcpu_count", vm->cpus);
	sbx_json_set_int(machine, "mem_size_mib", vm->memory_mib);
	sbx_json_set_str(source, "kernel_image_path", SBX_VM_KERNEL);
	sbx_json_set_str(source, "initrd_path", SBX_VM_INITRD);
	sbx_json_set_str(source, "boot_args", vm->kernel_args.data);

	const char *steps[][2] = {
		{ "PUT /machine-config", sbx_json_text(machine, NULL) },
		{ "PUT /cpu-config", SBX_FIRECRACKER_CPU },
		{ "PUT /boot-source", sbx_json_text(source, NULL) },
		{ "PUT /vsock", "{\"guest_cid\":3,\"uds_path\":\"/run/vsock\"}" },
		{ "PUT /entropy", "{}" },
		{ "PUT /balloon", "{\"amount_mib\":0,\"deflate_on_oom\":true,\"free_page_reporting\":true}" },
		{ "PUT /actions", "{\"action_type\":\"InstanceStart\"}" },
	};
	if (add_disks(vm, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(steps); i++)
		if (call(steps[i][0], steps[i][1], e) == -1)
			return -1;
	return 0;
}

static int
reach_guest(const struct sbx_vm *vm, struct sbx_error *e)
{
	static const char hello[] = "CONNECT " PORT "\n";

	do {
		SBX_AUTOCLOSE int socket = sbx_vm_connect(vm, "vsock");
		struct sbx_work_order order = { .job = SBX_JOB_VSOCK, .fds = { socket }, .fd_count = 1 };

		if (socket == -1 || sbx_write_all(socket, hello, strlen(hello)) == -1)
			continue;
		if (sbx_vm_hear(&order, vm->deadline, &(struct sbx_report){ 0 }, e) == 0)
			return sbx_take_fd(&socket);
		if (e->code != SBX_DISCONNECTED && e->code != SBX_TIMEOUT)
			return -1;
	} while (sbx_vm_linger(vm, e) == 0);
	return -1;
}

/* The rate is part of the saved state, if the machine had one. */
static int
load(const struct sbx_vm *vm, struct sbx_error *e)
{
	static const char body[] =
	    "{\"snapshot_path\":\"" SBX_VM_STATE
	    "\",\"resume_vm\":true,"
	    "\"mem_backend\":{\"backend_type\":\"File\",\"backend_path\":\"" SBX_VM_MEMORY "\"}}";

	if (call("PUT /snapshot/load", body, e) == -1)
		return -1;
	if (sbx_spec_has(sbx_json_get(vm->snapshot->meta, "settings"), "limits.disk_rate"))
		return 0;
	return set_disk(vm, "image", NULL, NULL, e) == 0 ? set_disk(vm, "disk", NULL, NULL, e) : -1;
}

static int
boot_guest(struct sbx_vm *vm, struct sbx_error *e)
{
	if (sbx_vm_check_host(vm, "Firecracker", version, e) == -1 ||
	    (api = sbx_vm_await_socket(vm, "api", e)) == -1 ||
	    (vm->snapshot != NULL ? load(vm, e) : configure(vm, e)) == -1)
		return -1;
	return reach_guest(vm, e);
}

/*
 * A snapshot must follow every pause: 1.16.1 delivers nothing over vsock after a resume until the guest has
 * answered the reset that only a snapshot sends, even one that then fails.
 */
static int
create_snapshot(struct sbx_error *e)
{
	static const char create[] = "{\"snapshot_path\":\"" SBX_VM_NEW_STATE
				     "\",\"mem_file_path\":\"" SBX_VM_NEW_MEMORY "\"}";

	guest = SAVED;
	return query("PUT /snapshot/create", create, SBX_VM_SAVE_MS, e);
}

/* One of the plain files that Firecracker saves to. */
static int
open_output(const struct sbx_vm *vm, const char *inside)
{
	return openat(vm->dir, sbx_vm_relative(inside), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
}

static int
take_output(const struct sbx_vm *vm, int state, struct sbx_blocks *memory, struct sbx_error *e)
{
	SBX_AUTOCLOSE int new_state = open_output(vm, SBX_VM_NEW_STATE);
	SBX_AUTOBLOCKS struct sbx_blocks new_memory = { 0 };

	if (sbx_copy_squeezed(new_state, state) == -1 ||
	    (vm->memory_device == -1 &&
		(sbx_blocks_push(&new_memory, open_output(vm, SBX_VM_NEW_MEMORY), -1) == -1 ||
		    sbx_blocks_copy(&new_memory, memory) == -1)))
		return sbx_fail(e, errno, "write the snapshot");
	return 0;
}

/* While Firecracker may still be writing, the server must stay. */
static void
discard_output(struct sbx_vm *vm)
{
	SBX_AUTOCLOSE int state = open_output(vm, SBX_VM_NEW_STATE);
	SBX_AUTOCLOSE int memory = open_output(vm, SBX_VM_NEW_MEMORY);

	(void)!ftruncate(state, 0);
	(void)!ftruncate(memory, 0);
	if (!unanswered)
		sbx_parser_stop(&vm->memory_server);
}

/* Firecracker writes out all of memory, of which the server stores what has changed. */
static int
save(struct sbx_vm *vm, int state, struct sbx_blocks *memory, struct sbx_error *e)
{
	int result = vm->memory_device != -1 ?
	    sbx_served_start(&vm->memory_server, vm->memory_device, memory, true, e) :
	    0;

	if (result == 0) {
		guest = PAUSED;
		result = call("PATCH /vm", "{\"state\":\"Paused\"}", e) == 0 && create_snapshot(e) == 0 ?
		    take_output(vm, state, memory, e) :
		    -1;
	}
	discard_output(vm);
	return result;
}

/* Sees a save that has timed out to its end, whether or not Firecracker then refuses it. */
static int
finish_late_save(struct sbx_vm *vm, struct sbx_error *e)
{
	hear("a save", vm->deadline, e);
	if (!unanswered && guest == PAUSED)
		create_snapshot(e);
	discard_output(vm);
	return unanswered ? -1 : 0;
}

static int
carry_on(struct sbx_vm *vm, struct sbx_error *e)
{
	if ((unanswered && finish_late_save(vm, e) == -1) ||
	    (guest != RUNNING && call("PATCH /vm", "{\"state\":\"Resumed\"}", e) == -1))
		return -1;
	guest = RUNNING;
	return reach_guest(vm, e);
}

static int
check_disk(struct sbx_machine *m, int64_t *again, struct sbx_error *e)
{
	sbx_vm_attend();
	return sbx_carrier_check_disk(m, again, e);
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	static const struct sbx_vmm firecracker = { .agent_option = "--vsock=" PORT,
		.kernel_args = kernel_args,
		.prepare = prepare,
		.boot = boot_guest,
		.save = save,
		.carry_on = carry_on,
		.disk_failure = "block request: FileEngine(",
		.saves_to_files = true };

	return sbx_vm_start(&firecracker, m, boot, e);
}

const struct sbx_provider sbx_provider_firecracker = { .name = "firecracker",
	.probe = probe,
	.start = start,
	.restore = sbx_vm_restore,
	.dial = sbx_carrier_dial,
	.set_paused = sbx_vm_set_paused,
	.save = sbx_vm_save,
	.check_disk = check_disk,
	.interrupt = sbx_carrier_interrupt,
	.end_guest = sbx_vm_end_guest,
	.halt = sbx_vm_halt,
	.installed = installed,
	.own_kernel = true };
