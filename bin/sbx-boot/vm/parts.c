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
#include "snapshot/machine.h"

/* A stock kernel needs this much to boot. A smaller --memory is then enforced within the guest. */
enum { MIN_MIB = 160 };

#define UNLIMITED_DISK (256 * SBX_GIB)

/* As they were when it booted, whatever a later release's defaults are. */
static struct sbx_limits in_force;
static char kernel_version[128];

struct sbx_limits
sbx_vm_limits(const struct sbx_limits *asked)
{
	struct sbx_limits limits = *asked;

	if (!asked->memory.asked || asked->memory.value == 0)
		limits.memory.value = SBX_USUAL_VM_MEMORY;
	if (!asked->millicpus.asked)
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
	if (vm->disk_rate != 0)
		sbx_json_set_int(machine, "disk_rate", vm->disk_rate);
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
	if (vm->volumes > 0)
		sbx_buf_printf(&vm->kernel_args, " --volumes=%zu", vm->volumes);
}

/* The VMM has another uid, hence the modes. The sandbox's directory keeps other users out. */
int
sbx_vm_make_files(struct sbx_vm *vm, const struct sbx_vmm *vmm, const struct sbx_machine *m,
    struct sbx_error *e)
{
	const char *const names[] = { "disk", sbx_vm_relative(SBX_VM_NEW_MEMORY),
		sbx_vm_relative(SBX_VM_NEW_STATE) };

	vm->dir = m->dir;
	if (sbx_make_dirs(vm->dir, sbx_vm_relative(SBX_VM_FILES), 0755, e) == -1)
		return -1;
	for (size_t i = 0; i < (vmm->saves_to_files ? SBX_COUNT(names) : 1); i++) {
		SBX_AUTOCLOSE int fd = sbx_new_file(vm->dir, names[i], 0666);

		if (fd == -1)
			return sbx_fail(e, errno, "write in sandboxes/%s", m->id);
	}
	return linkat(vm->dir, "disk", vm->dir, sbx_vm_relative(SBX_VM_DISK), 0) == 0 ?
	    0 :
	    sbx_fail(e, errno, "write in sandboxes/%s", m->id);
}

static int
show(const struct sbx_vm *vm, int dir, const char *path, const char *inside, struct sbx_error *e)
{
	return sbx_share_at(dir, path, vm->dir, sbx_vm_relative(inside)) == 0 ?
	    0 :
	    sbx_fail(e, errno, "give the VMM %s", path);
}

void
sbx_vm_hide_sources(const struct sbx_vm *vm)
{
	static const char *const sources[] = { SBX_VM_KERNEL, SBX_VM_INITRD, SBX_VM_MEMORY, SBX_VM_STATE };

	for (size_t i = 0; i < SBX_COUNT(sources); i++)
		unlinkat(vm->dir, sbx_vm_relative(sources[i]), 0);
}

static int
show_kernel(const struct sbx_vm *vm, struct sbx_error *e)
{
	struct sbx_kernel kernel = { .lock = -1 };
	char agent[PATH_MAX];
	int opened = sbx_find_sibling("sbx-agent", agent, e) == 0 ? sbx_kernel_open(&kernel, agent, e) : -1;
	SBX_AUTOCLOSE int lock = kernel.lock;

	if (opened == -1 || show(vm, AT_FDCWD, SBX_KERNEL_DIR "/vmlinux", SBX_VM_KERNEL, e) == -1)
		return -1;
	strlcpy(kernel_version, kernel.version, sizeof(kernel_version));
	return show(vm, AT_FDCWD, kernel.initrd, SBX_VM_INITRD, e);
}

static int
assemble_new(struct sbx_vm *vm, struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	if (show_kernel(vm, e) == -1)
		return -1;
	if (boot->snapshot.dir != -1)
		return sbx_vm_take_disks(vm, &boot->snapshot, e);
	if (sbx_image_disk(boot->image, vm->dir, "image", &m->config, e) == -1)
		return -1;

	SBX_AUTOCLOSE int template = sbx_disk_template(vm->disk_bytes, e);
	return template != -1 ? sbx_vm_new_disk(vm, template, e) : -1;
}

static int
show_saved(const struct sbx_vm *vm, const char *path, const char *inside, int64_t least, int64_t most,
    struct sbx_error *e)
{
	struct stat st;

	if (lstat(path, &st) == -1 || !S_ISREG(st.st_mode) || st.st_size < least || st.st_size > most)
		return sbx_refuse(e, SBX_CORRUPT, SBX_BAD_PART, strrchr(inside, '/') + 1);
	return show(vm, AT_FDCWD, path, inside, e);
}

static int
assemble_saved(struct sbx_vm *vm, struct sbx_error *e)
{
	const char *kernel = sbx_json_str(vm->snapshot->meta, "kernel");
	int64_t bytes = vm->memory_mib * SBX_MIB;
	char path[PATH_MAX];

	strlcpy(kernel_version, kernel != NULL ? kernel : "", sizeof(kernel_version));
	if (sbx_machine_memory(vm->snapshot, path, e) == -1 ||
	    show_saved(vm, path, SBX_VM_MEMORY, bytes, bytes, e) == -1)
		return -1;
	snprintf(path, sizeof(path), "%s/" SBX_SNAPSHOT_DATA "/state", vm->snapshot->path);
	if (show_saved(vm, path, SBX_VM_STATE, 1, SBX_VM_MAX_STATE, e) == -1)
		return -1;
	return sbx_vm_take_disks(vm, vm->snapshot, e);
}

int
sbx_vm_assemble(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m,
    const struct sbx_boot *boot, struct sbx_error *e)
{
	in_force = sbx_vm_limits(&boot->limits);
	vm->snapshot = sbx_snapshot_has_memory(boot->snapshot.meta) ? &boot->snapshot : NULL;
	vm->disk_rate = sbx_spec_int(boot->spec, "limits.disk_rate");
	vm->balloon = vm->snapshot == NULL ||
	    sbx_json_get(sbx_json_get(vm->snapshot->meta, "needs"), "device") != NULL;
	size_guest(vm, m);
	if (sbx_vm_add_volumes(vm, e) == -1)
		return -1;
	if (vm->snapshot == NULL)
		write_kernel_args(vm, vmm, boot->image);
	if ((vm->snapshot != NULL ? assemble_saved(vm, e) : assemble_new(vm, m, boot, e)) == -1)
		return -1;
	sbx_json_set_str(m->record, "kernel", kernel_version);
	return show(vm, vm->dir, "image", SBX_VM_IMAGE, e);
}

void
sbx_vm_describe(const struct sbx_vm *vm, json_object *meta)
{
	json_object *limits = sbx_json_get(sbx_json_get(meta, "settings"), "limits");

	sbx_json_set_int(limits, "millicpus", in_force.millicpus.value);
	sbx_json_set_int(limits, "memory", in_force.memory.value);
	sbx_json_set_int(limits, "pids", in_force.pids.value);
	sbx_json_set_int(limits, "disk", in_force.disk.value);
	sbx_json_set_int(limits, "disk_rate", vm->disk_rate);
	sbx_json_set_str(meta, "kernel", kernel_version);
	sbx_vm_note_needs(vm, meta);
}
