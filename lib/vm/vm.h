/* What every virtual machine provider shares: all but how its VMM is spoken to. */
#pragma once

#include "jail/cgroup.h"
#include "jail/jail.h"
#include "keeper/keeper.h"

/* The files that a VMM sees. Only the disk and /run can be written. */
#define SBX_VM_KERNEL "/vm/kernel"
#define SBX_VM_INITRD "/vm/initrd"
#define SBX_VM_IMAGE "/vm/image"
#define SBX_VM_DISK "/vm/disk"

struct sbx_vm {
	char program[PATH_MAX];
	bool kvm;
	int64_t cpus, millicpus, memory_mib;
	struct sbx_buf kernel_args;
	struct sbx_list argv;
	int inherited[2]; /* descriptors that argv names, or -1 */

	struct sbx_jail jail;
	struct sbx_cgroup cgroup;
	int run;	  /* the VMM's /run */
	int64_t deadline; /* for the guest's first word */
};

struct sbx_vmm {
	/* What tells the agent which transport to use. */
	const char *agent_option;
	const char *(*kernel_args)(void); /* its own, each after a space */
	/* Fills program, kvm, argv and inherited. */
	int (*prepare)(struct sbx_vm *vm, struct sbx_error *e);
	/* With the VMM started: boots the guest, and returns the byte stream that leads to it. */
	int (*boot)(struct sbx_vm *vm, struct sbx_error *e);
	int (*set_paused)(struct sbx_vm *vm, bool paused, struct sbx_error *e);
};

/* What a VMM's own probe need not check: the processor, the image, the limits and the kernel. */
int sbx_vm_probe(const struct sbx_boot *boot, struct sbx_error *e);

/* A provider's functions. */
int sbx_vm_start(const struct sbx_vmm *vmm, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e);
int sbx_vm_dial(struct sbx_machine *m, struct sbx_error *e);
int sbx_vm_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e);
void sbx_vm_halt(struct sbx_machine *m);

/* Waits a moment before another try. Fails if the VMM has exited or the deadline has passed. */
int sbx_vm_linger(const struct sbx_vm *vm, struct sbx_error *e);
/* Connects to a socket that the VMM has made in /run. Returns -1 with errno set. */
int sbx_vm_connect(const struct sbx_vm *vm, const char *name);

/* Starts vm->program with vm->argv in a jail, with its output on the console descriptor. */
struct sbx_vm_files {
	const char *initrd, *image, *disk; /* relative to $SBX_HOME */
	int64_t disk_bytes;
};
int sbx_vm_confine(struct sbx_vm *vm, struct sbx_machine *m, const struct sbx_vm_files *files, int console,
    struct sbx_error *e);
/* Holds the VMM to a fraction of a processor, if that was asked for. A boot would crawl under it. */
int sbx_vm_throttle(const struct sbx_vm *vm, struct sbx_error *e);
