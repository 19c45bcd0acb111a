#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/units.h"
#include "image/builtin.h"
#include "kernel/arch.h"
#include "kernel/kernel.h"
#include "sbx-boot/provider/disk.h"
#include "sbx-boot/vm/disk.h"
#include "sbx-boot/vm/vm.h"

/* A stock kernel needs this much to boot. A smaller --memory is then enforced within the guest. */
enum { MIN_MIB = 160, DEFAULT_MIB = 512 };

#define UNLIMITED_DISK (256 * SBX_GIB)

/* As they were when it booted, whatever a later release's defaults are. */
static struct sbx_limits in_force;
static char kernel_version[128];

struct sbx_limits
sbx_vm_limits(const struct sbx_limits *asked)
{
	struct sbx_limits limits = *asked;

	if (!asked->memory.asked || asked->memory.value == 0)
		limits.memory.value = DEFAULT_MIB * SBX_MIB;
	if (asked->millicpus.value == 0)
		limits.millicpus.value = 1000;
	return limits;
}

static void
size_guest(struct sbx_vm *vm, struct sbx_machine *m)
{
	vm->memory_mib = (in_force.memory.value + SBX_MIB - 1) / SBX_MIB;
	vm->memory_mib = vm->memory_mib < MIN_MIB ? MIN_MIB : vm->memory_mib;
	vm->millicpus = in_force.millicpus.value;
	vm->cpus = (vm->millicpus + 999) / 1000;
	vm->disk_bytes = in_force.disk.value != 0 ? in_force.disk.value / SBX_BLOCK * SBX_BLOCK :
						    UNLIMITED_DISK;
	in_force.millicpus.held_by = vm->millicpus % 1000 != 0 ? "cgroup" : "machine";
	in_force.memory.held_by = in_force.memory.value < MIN_MIB * SBX_MIB ? "guest" : "machine";
	in_force.pids.held_by = "guest";
	in_force.disk.held_by = "machine";
	sbx_limits_record(&in_force, m->record);

	json_object *machine = sbx_json_object();
	sbx_json_set_int(machine, "cpus", vm->cpus);
	sbx_json_set_int(machine, "memory", vm->memory_mib * SBX_MIB);
	sbx_json_set(m->record, "machine", machine);
}

/* The agent takes what follows "--" as its arguments. */
static void
write_kernel_args(struct sbx_vm *vm, const struct sbx_vmm *vmm, const char *image)
{
	sbx_buf_printf(&vm->kernel_args,
	    SBX_VM_KERNEL_ARGS "%s -- %s --memory-mib=%lld --nproc=%lld --millicpus=%lld", vmm->kernel_args(),
	    vmm->agent_option, (long long)(in_force.memory.value / SBX_MIB), (long long)in_force.pids.value,
	    (long long)(vm->millicpus % 1000 != 0 ? vm->millicpus : 0));
	if (sbx_image_is_builtin(image))
		sbx_buf_puts(&vm->kernel_args, " --one-device");
}

static const char *
base_name(const char *inside)
{
	return strrchr(inside, '/') + 1;
}

static void
show(struct sbx_vm *vm, const char *inside, const char *dir, const char *name, bool writable)
{
	struct sbx_vm_file *file = &vm->files[vm->file_count++];

	file->inside = inside;
	file->writable = writable;
	snprintf(file->outside, sizeof(file->outside), "%.1024s/%.1024s", dir,
	    name != NULL ? name : base_name(inside));
}

static int
show_kernel(struct sbx_vm *vm, int *lock, struct sbx_error *e)
{
	struct sbx_kernel kernel = { .lock = -1 };
	char agent[PATH_MAX];
	int opened = sbx_find_sibling("sbx-agent", agent, e) == 0 ? sbx_kernel_open(&kernel, agent, e) : -1;

	*lock = kernel.lock;
	if (opened == -1)
		return -1;
	strlcpy(kernel_version, kernel.version, sizeof(kernel_version));
	show(vm, SBX_VM_KERNEL, SBX_KERNEL_DIR, "vmlinux", false);
	show(vm, SBX_VM_INITRD, ".", kernel.initrd, false);
	return 0;
}

/* The VMM has another uid, hence the modes. The sandbox's directory keeps other users out. */
static int
take_disks(struct sbx_vm *vm, const struct sbx_snapshot *from, struct sbx_error *e)
{
	SBX_AUTOCLOSE int data = openat(from->dir, SBX_SNAPSHOT_DATA, SBX_O_DIR | O_NOFOLLOW);

	if (sbx_share_at(data, "image", vm->dir, "image") == -1 ||
	    sbx_copy_at(data, "disk", vm->dir, "disk", 0666) == -1)
		return sbx_fail(e, errno, "make the sandbox's disk");
	return 0;
}

static int
assemble_new(struct sbx_vm *vm, struct sbx_machine *m, const struct sbx_boot *boot, int *lock,
    struct sbx_error *e)
{
	if (show_kernel(vm, lock, e) == -1)
		return -1;
	if (boot->snapshot.dir != -1)
		return take_disks(vm, &boot->snapshot, e);
	if (sbx_image_disk(boot->image, vm->dir, base_name(SBX_VM_IMAGE), &m->config, e) == -1)
		return -1;

	SBX_AUTOCLOSE int template = sbx_disk_template(vm->disk_bytes, e);
	if (template == -1)
		return -1;

	SBX_AUTOCLOSE int disk = sbx_new_file(vm->dir, base_name(SBX_VM_DISK), 0666);
	return disk != -1 && sbx_copy_sparse(template, disk) == 0 ?
	    0 :
	    sbx_fail(e, errno, "make the sandbox's disk");
}

static int
check_size(int data, const char *name, int64_t least, int64_t most, struct sbx_error *e)
{
	struct stat st;

	if (fstatat(data, name, &st, AT_SYMLINK_NOFOLLOW) == -1 || !S_ISREG(st.st_mode) ||
	    st.st_size < least || st.st_size > most)
		return sbx_refuse(e, SBX_CORRUPT, "the snapshot's %s is missing, or has the wrong size",
		    name);
	return 0;
}

static int
check_sizes(const struct sbx_vm *vm, int data, struct sbx_error *e)
{
	if (check_size(data, "memory", vm->memory_mib * SBX_MIB, vm->memory_mib * SBX_MIB, e) == -1 ||
	    check_size(data, "disk", vm->disk_bytes, vm->disk_bytes, e) == -1 ||
	    check_size(data, "image", SBX_BLOCK, INT64_MAX, e) == -1)
		return -1;
	return check_size(data, "state", 1, SBX_VM_MAX_STATE, e);
}

static int
assemble_saved(struct sbx_vm *vm, struct sbx_error *e)
{
	SBX_AUTOCLOSE int data = openat(vm->snapshot->dir, SBX_SNAPSHOT_DATA, SBX_O_DIR | O_NOFOLLOW);
	const char *kernel = sbx_json_str(vm->snapshot->meta, "kernel");
	char path[PATH_MAX];

	strlcpy(kernel_version, kernel != NULL ? kernel : "", sizeof(kernel_version));
	snprintf(path, sizeof(path), "%s/" SBX_SNAPSHOT_DATA, vm->snapshot->path);
	show(vm, SBX_VM_MEMORY, path, NULL, false);
	show(vm, SBX_VM_STATE, path, NULL, false);
	return check_sizes(vm, data, e) == 0 ? take_disks(vm, vm->snapshot, e) : -1;
}

int
sbx_vm_assemble(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m,
    const struct sbx_boot *boot, int *lock, struct sbx_error *e)
{
	static const char *const outputs[] = { SBX_VM_NEW_MEMORY, SBX_VM_NEW_STATE };
	char own[16 + SBX_NAME_SIZE];

	in_force = sbx_vm_limits(&boot->limits);
	vm->dir = m->dir;
	vm->snapshot = sbx_snapshot_has_memory(boot->snapshot.meta) ? &boot->snapshot : NULL;
	size_guest(vm, m);
	if (vm->snapshot == NULL)
		write_kernel_args(vm, vmm, boot->image);
	if ((vm->snapshot != NULL ? assemble_saved(vm, e) : assemble_new(vm, m, boot, lock, e)) == -1)
		return -1;
	sbx_json_set_str(m->record, "kernel", kernel_version);

	snprintf(own, sizeof(own), "sandboxes/%s", m->id);
	show(vm, SBX_VM_IMAGE, own, NULL, false);
	show(vm, SBX_VM_DISK, own, NULL, true);
	for (size_t i = 0; vmm->saves_to_files && i < SBX_COUNT(outputs); i++) {
		SBX_AUTOCLOSE int fd = sbx_new_file(m->dir, base_name(outputs[i]), 0666);

		if (fd == -1)
			return sbx_fail(e, errno, "write in %s", own);
		show(vm, outputs[i], own, NULL, true);
	}
	return 0;
}

static const char *
processor(const struct sbx_vm *vm)
{
	return vm->kvm ? sbx_processor_model() : SBX_EMULATED_PROCESSOR;
}

int
sbx_vm_check_host(struct sbx_vm *vm, const char *name, const char *version, struct sbx_error *e)
{
	char *rest;
	long major = strtol(version, &rest, 10), minor = strtol(rest + (*rest == '.'), NULL, 10);

	snprintf(vm->vmm, sizeof(vm->vmm), "%s %ld.%ld", name, major, minor);
	if (vm->snapshot != NULL &&
	    (sbx_snapshot_check_need(vm->snapshot->meta, "vmm", vm->vmm, e) == -1 ||
		sbx_snapshot_check_need(vm->snapshot->meta, "processor", processor(vm), e) == -1))
		return -1;
	return 0;
}

static void
describe(const struct sbx_vm *vm, json_object *meta)
{
	json_object *limits = sbx_json_get(sbx_json_get(meta, "settings"), "limits");

	sbx_json_set_int(limits, "millicpus", in_force.millicpus.value);
	sbx_json_set_int(limits, "memory", in_force.memory.value);
	sbx_json_set_int(limits, "pids", in_force.pids.value);
	sbx_json_set_int(limits, "disk", in_force.disk.value);
	sbx_json_set_str(meta, "kernel", kernel_version);
	sbx_snapshot_note_need(meta, "vmm", vm->vmm);
	sbx_snapshot_note_need(meta, "processor", processor(vm));
}

static int
store_memory(struct sbx_vm *vm, const struct sbx_vmm *vmm, int data, struct sbx_error *e)
{
	SBX_AUTOCLOSE int state = sbx_new_file(data, "state", 0644);
	SBX_AUTOCLOSE int memory = state == -1 ? -1 : sbx_new_file(data, "memory", 0644);

	if (memory == -1 || ftruncate(memory, vm->memory_mib * SBX_MIB) == -1)
		return sbx_fail(e, errno, "write the snapshot");
	return vmm->save(vm, state, memory, e);
}

/* The VMM can write none of the files in data, unless it is about to be killed. */
int
sbx_vm_store(struct sbx_vm *vm, const struct sbx_vmm *vmm, int data, json_object *meta, bool last,
    struct sbx_error *e)
{
	bool whole = !sbx_json_is(meta, "kind", SBX_KIND_FILES);

	if (sbx_share_at(vm->dir, "image", data, "image") == -1)
		return sbx_fail(e, errno, "write the snapshot");
	if (whole && store_memory(vm, vmm, data, e) == -1)
		return -1;
	if (last ?
		sbx_share_at(vm->dir, "disk", data, "disk") == -1 || fchmodat(data, "disk", 0644, 0) == -1 :
		sbx_copy_at(vm->dir, "disk", data, "disk", 0644) == -1)
		return sbx_fail(e, errno, "write the snapshot's disk");
	describe(vm, meta);
	sbx_json_set_str(meta, "kind", whole ? SBX_KIND_MEMORY : SBX_KIND_FILES);
	return whole ? check_sizes(vm, data, e) : 0;
}

int
sbx_vm_reclaim_disk(const struct sbx_vm *vm, struct sbx_error *e)
{
	return fchmodat(vm->dir, "disk", 0666, 0) == 0 ? 0 :
							 sbx_fail(e, errno, "take back the sandbox's disk");
}
