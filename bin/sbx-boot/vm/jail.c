/* The jail of a VMM: no capabilities, no network, and a root that holds only what the guest is made of. */
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "jail/cgroup.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/fuse.h"
#include "sbx-boot/vm/vm.h"
#include "wire/unix.h"

/* Beyond the guest's memory and processors: the VMM's own, and an emulator's translated code. */
enum { OVERHEAD_MIB = 384, OVERHEAD_THREADS = 128, OVERHEAD_MILLICPUS = 100 };

/* What Firecracker's jailer allows. A guest can make its VMM open a socket for each vsock connection. */
enum { MAX_FILES = 2048 };

/* For a VMM that is not static. */
static const char *const libraries[] = { "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib",
	"/usr/share/qemu", "/usr/share/seabios", "/usr/local/share/qemu" };

/* Whatever else is in SBX_VM_FILES can only be read. */
enum { DISK, NEW_MEMORY, NEW_STATE, OUTPUTS };
static const char *const outputs[] = { SBX_VM_DISK, SBX_VM_NEW_MEMORY, SBX_VM_NEW_STATE };

static struct cell {
	struct sbx_vm *vm;
	const char *id;
	struct sbx_idmap ids;
	int program, files;
	size_t outputs;
	int mounts[OUTPUTS], devices[OUTPUTS]; /* the second are for FUSE, or -1 */
	int handover[2];
	int dev; /* a /dev with a node for KVM, or -1 */
	int mount_point;
	bool is_static;
} cell;

static int
gather(void *arg, struct sbx_error *e)
{
	struct cell *c = arg;
	char files[PATH_MAX], path[PATH_MAX];

	snprintf(files, sizeof(files), "sandboxes/%s" SBX_VM_FILES, c->id);
	if (sbx_cgroup_join(&c->vm->cgroup, e) == -1 || (c->files = sbx_mount_view(files, e)) == -1)
		return -1;
	for (size_t i = 0; i < SBX_MIN(c->outputs, OUTPUTS); i++) {
		bool served = i == NEW_MEMORY || (i == DISK && c->vm->disk.count != 1);

		snprintf(path, sizeof(path), "sandboxes/%s%s", c->id, outputs[i]);
		if ((c->mounts[i] = sbx_mount_clone(path, e)) == -1)
			return -1;
		c->devices[i] = served ? sbx_fuse_open() : -1;
	}
	if (sbx_vm_gather_volumes(c->vm, e) == -1 ||
	    (c->program == -1 && (c->program = sbx_mount_view(c->vm->program, e)) == -1))
		return -1;
	return (c->mount_point = open(".", SBX_O_PATH)) != -1 ? 0 : sbx_fail(e, errno, "open SBX_HOME");
}

/* The keeper gets each device, or hears that there is none. It may then have the plain disk to fill. */
static int
mount_served(struct cell *c, int keeper, struct sbx_error *e)
{
	for (size_t i = 0; i < c->outputs; i++) {
		int mount = c->devices[i] != -1 ? sbx_fuse_mount_file(c->devices[i], e) : -1;

		if (sbx_send_fds(c->handover[1], "", 1, &c->devices[i], mount != -1) == -1)
			return sbx_fail(e, errno, "hand over the machine's files");
		if (mount != -1)
			c->mounts[i] = mount;
		else
			sbx_closep(&c->devices[i]);
	}
	return c->devices[DISK] == -1 && c->vm->disk.count > 1 ? sbx_jail_receive(keeper, NULL, 0, e) : 0;
}

static int
fill_root(const struct cell *c, int root, struct sbx_error *e)
{
	if (sbx_make_dirs(root, "vm", 0755, e) == -1 || sbx_make_dirs(root, "dev", 0755, e) == -1 ||
	    sbx_make_dirs(root, "run", 0755, e) == -1 ||
	    (c->dev != -1 && sbx_mount_attach(c->dev, root, "dev", e) == -1) ||
	    sbx_mount_file(sbx_mount_clone("/dev/null", e), root, "/dev/null", e) == -1 ||
	    sbx_mount_file(sbx_mount_clone("/dev/urandom", e), root, "/dev/urandom", e) == -1 ||
	    (c->vm->kvm && c->dev == -1 &&
		sbx_mount_file(sbx_mount_clone("/dev/kvm", e), root, "/dev/kvm", e) == -1))
		return -1;
	/* QEMU finds its modules and firmware by paths through its own directory. */
	if (sbx_make_dirs(root, "usr/bin", 0755, e) == -1 ||
	    sbx_make_dirs(root, "usr/local/bin", 0755, e) == -1)
		return -1;
	if (sbx_mount_attach(c->files, root, "vm", e) == -1 || sbx_vm_attach_volumes(c->vm, root, e) == -1)
		return -1;
	for (size_t i = 0; i < c->outputs; i++)
		if (sbx_mount_attach(c->mounts[i], root, sbx_vm_relative(outputs[i]), e) == -1)
			return -1;
	for (size_t i = 0; !c->is_static && i < SBX_COUNT(libraries); i++)
		if (sbx_make_dirs(root, libraries[i] + 1, 0755, e) == -1 ||
		    sbx_mount_expose(libraries[i], root, libraries[i] + 1, e) == -1)
			return -1;
	return 0;
}

/*
 * QEMU opens a memory file for writing even to map it privately, but no clone's VMM may write what all of
 * them share. So it gets the file read-only as its stdin, and a filter makes that one open(2) return 0. It
 * also answers the fallocate(2) with which QEMU would punch a hole there before it frees a page.
 */
static int
lend_memory(struct sbx_error *e)
{
	SBX_AUTOCLOSE int memory = open(SBX_VM_MEMORY, O_RDONLY | O_CLOEXEC);

	if (memory == -1)
		return sbx_fail(e, errno, "open the snapshot's memory");
	return sbx_filter_install(SBX_FILTER_LEND_STDIN, e) == 0 ? sbx_take_fd(&memory) : -1;
}

/* Nothing in the jail can raise the hard limit, so a caller's lower one stays. */
static int
limit_files(void)
{
	rlim_t most = (rlim_t)sbx_allow_many_files();

	most = SBX_MIN(most, MAX_FILES);
	return setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most });
}

/* An empty VMM gets this limit along with its machine. */
static int
limit_file_size(const struct sbx_vm *vm, pid_t pid)
{
	int64_t memory = vm->memory_mib * SBX_MIB;
	int64_t disk = vm->disk_bytes > vm->largest_volume ? vm->disk_bytes : vm->largest_volume;
	rlim_t largest = (rlim_t)(memory > disk ? memory : disk);

	return largest > 0 ? prlimit(pid, RLIMIT_FSIZE, &(struct rlimit){ largest, largest }, NULL) : 0;
}

static int
enter(void *arg, int keeper, struct sbx_error *e)
{
	static const char *const options[] = { "mode", "755", "size", "1m", "nr_inodes", "128", NULL };
	struct cell *c = arg;
	struct rlimit none = { 0, 0 };
	int stdio[] = { -1, c->vm->console, c->vm->console };
	int root = sbx_mount_new("tmpfs", options, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC,
	    e);

	if (root == -1 || sbx_mount_attach(root, c->mount_point, "", e) == -1 ||
	    mount_served(c, keeper, e) == -1 || fill_root(c, root, e) == -1 || sbx_mount_pivot(root, e) == -1)
		return -1;
	/* The keeper, under another uid, connects to the VMM's sockets. Nobody else can see them. */
	umask(0);
	for (size_t i = 0; i < SBX_COUNT(c->vm->inherited); i++)
		fcntl(c->vm->inherited[i], F_SETFD, 0);
	fcntl(c->vm->console, F_SETFD, 0);
	if (limit_file_size(c->vm, 0) == -1 || setrlimit(RLIMIT_CORE, &none) == -1 || limit_files() == -1 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == -1)
		return sbx_fail(e, errno, "confine the VMM");
	if (sbx_filter_install(SBX_FILTER_WORKLOAD, e) == -1 ||
	    (c->vm->maps_memory_only && (stdio[0] = lend_memory(e)) == -1))
		return -1;
	return sbx_jail_exec(&c->ids, stdio, c->program, c->vm->argv.items, 0, e);
}

/* The host's /dev/kvm is closed to the jail's uid, so root makes it a node of its own. */
static int
own_kvm_node(const struct sbx_idmap *ids, struct sbx_error *e)
{
	static const char *const options[] = { "size", "4k", "nr_inodes", "16", NULL };
	SBX_AUTOCLOSE int fs = sbx_mount_new("tmpfs", options, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, e);
	struct stat st;

	if (fs == -1)
		return -1;
	if (stat("/dev/kvm", &st) == -1 || mknodat(fs, "kvm", S_IFCHR | 0600, st.st_rdev) == -1 ||
	    fchownat(fs, "kvm", ids->uid, ids->gid, 0) == -1 ||
	    fchownat(fs, "", ids->uid, ids->gid, AT_EMPTY_PATH) == -1)
		return sbx_fail(e, errno, "make a node for KVM");
	return sbx_take_fd(&fs);
}

static struct sbx_limits
vmm_limits(const struct sbx_vm *vm)
{
	return (struct sbx_limits){ .millicpus.value = (vm->cpus + 1) * 1000,
		.memory.value = (vm->memory_mib + OVERHEAD_MIB) * SBX_MIB,
		.pids.value = vm->cpus + OVERHEAD_THREADS };
}

static int
check_fraction(const struct sbx_vm *vm, struct sbx_error *e)
{
	return vm->millicpus % 1000 == 0 || vm->cgroup.cpu ?
	    0 :
	    sbx_refuse(e, SBX_UNSUPPORTED, "--cpus with a fraction " SBX_NEEDS_CGROUP, "cpu");
}

int
sbx_vm_jail(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m, struct sbx_error *e)
{
	struct cell *c = &cell;
	struct sbx_limits limits = vmm_limits(vm);
	bool root = geteuid() == 0;

	/* An ordinary user's VMM keeps that user's ids, since they are what opens /dev/kvm. */
	*c = (struct cell){ .vm = vm,
		.id = m->id,
		.ids = { .uid = geteuid(), .gid = getegid() },
		.outputs = vmm->saves_to_files ? OUTPUTS : 1,
		.dev = -1 };
	if (root)
		sbx_idmap_find(&c->ids);
	c->program = root ? sbx_mount_view(vm->program, e) : -1;
	c->is_static = sbx_is_static(vm->program);
	if ((root && vm->kvm && (c->dev = own_kvm_node(&c->ids, e)) == -1) ||
	    sbx_cgroup_create(&vm->cgroup,
		&(struct sbx_cgroup_plan){
		    .id = m->id, .limits = &limits, .note = sbx_leftover_cgroup, .arg = &m->dir },
		e) == -1 ||
	    check_fraction(vm, e) == -1)
		return -1;

	SBX_AUTOCLOSE int work = vm->cgroup.work[0] != '\0' ? open(vm->cgroup.work, SBX_O_DIR) : -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, c->handover) == -1)
		return sbx_fail(e, errno, "socketpair");

	SBX_AUTOCLOSE int theirs = c->handover[1];
	struct sbx_jail_plan plan = {
		.ids = &c->ids, .cgroup = work, .offline = true, .gather = gather, .enter = enter, .arg = c
	};
	return sbx_keeper_start_jail(&vm->jail, &plan, e) == 0 ?
	    sbx_leftover_process(m->dir, vm->jail.pid, e) :
	    -1;
}

/* A jail that has failed sends nothing, and says why later. */
static int
take_devices(struct sbx_vm *vm, struct sbx_error *e)
{
	SBX_AUTOCLOSE int handover = cell.handover[0];
	int *devices[] = {
		[DISK] = &vm->disk_device, [NEW_MEMORY] = &vm->memory_device, [NEW_STATE] = &(int){ -1 }
	};

	for (size_t i = 0; i < SBX_MIN(cell.outputs, OUTPUTS); i++)
		if (sbx_recv_fds(handover, (char[1]){ 0 }, 1, devices[i], 1) != 1)
			return 0;
	if (vm->disk.count < 2)
		return 0;

	bool awaited = vm->disk_device == -1;
	if (sbx_vm_supply_disk(vm, e) == -1)
		return -1;
	if (awaited)
		sbx_jail_send(&vm->jail, NULL, 0);
	return 0;
}

int
sbx_vm_await_jail(struct sbx_vm *vm, struct sbx_machine *m, struct sbx_error *e)
{
	char path[48];

	if (take_devices(vm, e) == -1 || sbx_jail_ready(&vm->jail, e) == -1)
		return -1;
	m->ended = vm->jail.pidfd;
	snprintf(path, sizeof(path), "/proc/%d/root/run", vm->jail.pid);
	vm->run = open(path, SBX_O_DIR | O_NOFOLLOW);
	/* One that has exited already is explained by its console. */
	if (vm->run == -1 && errno == EACCES && access(vm->program, R_OK) == -1)
		return sbx_fail(e, errno, "%s must be readable", vm->program);
	return 0;
}

int
sbx_vm_fit_jail(const struct sbx_vm *vm, struct sbx_error *e)
{
	struct sbx_limits limits = vmm_limits(vm);

	if (limit_file_size(vm, vm->jail.pid) == -1)
		return sbx_fail(e, errno, "confine the VMM");
	return check_fraction(vm, e) == 0 ? sbx_cgroup_raise(&vm->cgroup, &limits, e) : -1;
}

int
sbx_vm_throttle(const struct sbx_vm *vm, struct sbx_error *e)
{
	return vm->millicpus % 1000 != 0 ?
	    sbx_cgroup_set_cpu(&vm->cgroup, vm->millicpus + OVERHEAD_MILLICPUS, e) :
	    0;
}
