/* What every virtual machine provider shares: all but how its VMM is spoken to. */
#pragma once

#include "jail/cgroup.h"
#include "jail/jail.h"
#include "layer/blocks.h"
#include "sbx-boot/confined/process.h"
#include "sbx-boot/keeper/keeper.h"

/* What a VMM sees. This directory is in the sandbox's too, and has links to the files. */
#define SBX_VM_FILES "/vm"
/* The first two for a boot, or the next two for a restore. */
#define SBX_VM_KERNEL "/vm/kernel"
#define SBX_VM_INITRD "/vm/initrd"
#define SBX_VM_MEMORY "/vm/memory"
#define SBX_VM_STATE "/vm/state"
#define SBX_VM_IMAGE "/vm/image"
/* Only these and /run can be written. The last two are empty except during a save. */
#define SBX_VM_DISK "/vm/disk"
#define SBX_VM_NEW_MEMORY "/vm/new-memory"
#define SBX_VM_NEW_STATE "/vm/new-state"

/* One of those, from the sandbox's directory or the jail's root. */
static inline const char *
sbx_vm_relative(const char *inside)
{
	return inside + 1;
}

#define SBX_VM_MAX_STATE (64 << 20)
/* How long a VMM may take to write out a guest's memory. */
#define SBX_VM_SAVE_MS 1800000

struct sbx_vm {
	char program[PATH_MAX];
	bool kvm;
	int64_t cpus, millicpus, memory_mib, disk_bytes;
	int64_t disk_rate; /* in bytes a second, or 0 */
	bool balloon;	   /* a snapshot has the devices that it was saved with */
	size_t volumes;
	int64_t largest_volume;
	struct sbx_buf kernel_args;
	struct sbx_list argv;
	int inherited[2];      /* descriptors that argv names, or -1 */
	int console;	       /* the same, and its stdout and stderr too */
	bool maps_memory_only; /* it asks to write SBX_VM_MEMORY, but never does; see jail.c */

	struct sbx_blocks disk;		/* the top layer is the sandbox's own file */
	int disk_device, memory_device; /* for SBX_VM_DISK and SBX_VM_NEW_MEMORY */
	struct sbx_parser disk_server, memory_server;

	const struct sbx_snapshot *snapshot; /* to restore, or NULL */
	char vmm[64];			     /* the VMM's name and release series */

	struct sbx_jail jail;
	struct sbx_cgroup cgroup;
	int dir;	  /* the sandbox's */
	int run;	  /* the VMM's /run */
	int64_t deadline; /* for the guest's first word */
};

struct sbx_vmm {
	/* What tells the agent which transport to use. */
	const char *agent_option;
	const char *(*kernel_args)(void); /* its own, each after a space */
	/* Fills program, kvm, argv and inherited. */
	int (*prepare)(struct sbx_vm *vm, struct sbx_error *e);
	/* With the VMM started: boots or restores the guest, and returns a new socket that leads to it. */
	int (*boot)(struct sbx_vm *vm, struct sbx_error *e);
	/* Stops the guest, fills an empty file, and updates memory. */
	int (*save)(struct sbx_vm *vm, int state, struct sbx_blocks *memory, struct sbx_error *e);
	/* Lets it run if it was stopped, and returns a new socket again. */
	int (*carry_on)(struct sbx_vm *vm, struct sbx_error *e);
	/* What it prints when it fails a guest's use of a disk for the host's fault, or NULL if it waits. */
	const char *disk_failure;
	bool saves_to_files;
};

/* vm.c: a machine's life. */

/* What a VMM's own probe need not check: the processor, the image, the limits and the kernel. */
int sbx_vm_probe(const struct sbx_boot *boot, struct sbx_error *e);

/* A provider's functions. */
int sbx_vm_start(const struct sbx_vmm *vmm, struct sbx_machine *m, const struct sbx_boot *boot,
    struct sbx_error *e);
int sbx_vm_restore(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e);
int sbx_vm_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e);
int sbx_vm_save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e);
int sbx_vm_end_guest(struct sbx_machine *m, struct sbx_error *e);
void sbx_vm_halt(struct sbx_machine *m);
/* For check_disk: does what is due, and ends a machine whose disk is no longer served. */
void sbx_vm_attend(void);

/* Waits a moment before another try. Fails if the VMM has exited or the deadline has passed. */
int sbx_vm_linger(const struct sbx_vm *vm, struct sbx_error *e);
/* Has a confined process read from the VMM, and waits for its report. */
int sbx_vm_hear(const struct sbx_work_order *order, int64_t deadline, struct sbx_report *report,
    struct sbx_error *e);
/* Gives that process the layers which the next order is to write to. */
int sbx_vm_lend(const struct sbx_blocks *file, struct sbx_error *e);
/* Connects to a socket that the VMM has made in /run. Returns -1 with errno set. */
int sbx_vm_connect(const struct sbx_vm *vm, const char *name);
/* The same for one that it is about to make. */
int sbx_vm_await_socket(const struct sbx_vm *vm, const char *name, struct sbx_error *e);

/* parts.c: what a machine is made of. */

/* The limits with a machine's defaults filled in. */
struct sbx_limits sbx_vm_limits(const struct sbx_limits *asked);
/* Makes the files that the VMM can write, empty. */
int sbx_vm_make_files(struct sbx_vm *vm, const struct sbx_vmm *vmm, const struct sbx_machine *m,
    struct sbx_error *e);
/* Sizes the machine, and gives it the rest. */
int sbx_vm_assemble(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m,
    const struct sbx_boot *boot, struct sbx_error *e);
/* Once the guest runs: removes the links to what it started from. */
void sbx_vm_hide_sources(const struct sbx_vm *vm);
/* Adds to a snapshot's metadata the machine's size, and what it needs of a host. */
void sbx_vm_describe(const struct sbx_vm *vm, json_object *meta);

/* needs.c: what a snapshot needs of a host. */

void sbx_vm_note_needs(const struct sbx_vm *vm, json_object *meta);
/* Notes the VMM's release, and refuses a snapshot that is for another, or for another processor. */
int sbx_vm_check_host(struct sbx_vm *vm, const char *name, const char *version, struct sbx_error *e);

/* store.c: its disk and memory as layers. */

/* Fills the sandbox's own file, which is then all of the disk. */
int sbx_vm_new_disk(struct sbx_vm *vm, int template, struct sbx_error *e);
/* Links to a snapshot's image, and puts the sandbox's own file on top of its disk. */
int sbx_vm_take_disks(struct sbx_vm *vm, const struct sbx_snapshot *from, struct sbx_error *e);
/* Once the jail has been built: serves the layers, or without FUSE copies them into that file. */
int sbx_vm_supply_disk(struct sbx_vm *vm, struct sbx_error *e);
int sbx_vm_store(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m, int data,
    json_object *meta, bool last, struct sbx_error *e);
/* Makes the disk writable again, in case a last save was given up. QEMU opens it anew to carry on. */
int sbx_vm_reclaim_disk(const struct sbx_vm *vm, struct sbx_error *e);

/* volumes.c: its volumes, in the order of these functions' use. */

int sbx_vm_add_volumes(struct sbx_vm *vm, struct sbx_error *e);
struct sbx_vm_volume {
	char id[24], path[32]; /* as the VMM sees it */
	bool read_only;
};
struct sbx_vm_volume sbx_vm_volume(size_t i);
/* The two stages in the jail. */
int sbx_vm_gather_volumes(const struct sbx_vm *vm, struct sbx_error *e);
int sbx_vm_attach_volumes(const struct sbx_vm *vm, int root, struct sbx_error *e);
/* With the guest stopped for a pause. */
void sbx_vm_note_volumes(json_object *meta);

/* prefetch.c: a clone's memory. */

void sbx_vm_prefetch(const struct sbx_vm *vm);
/* Does nothing until it is time, or the machine is ending. */
void sbx_vm_note_touched(const struct sbx_vm *vm, bool ending);

/* served.c: layers as one file. */

/* With compares, a write that changes nothing is not stored. */
int sbx_served_start(struct sbx_parser *server, int device, const struct sbx_blocks *file, bool compares,
    struct sbx_error *e);

/* jail.c: the jail. */

/* The first has a jail built that starts vm->program with vm->argv, and the second waits for that. */
int sbx_vm_jail(struct sbx_vm *vm, const struct sbx_vmm *vmm, struct sbx_machine *m, struct sbx_error *e);
int sbx_vm_await_jail(struct sbx_vm *vm, struct sbx_machine *m, struct sbx_error *e);
/* For a VMM that was started empty: sets its limits by the machine that it has now got. */
int sbx_vm_fit_jail(const struct sbx_vm *vm, struct sbx_error *e);
/* Holds the VMM to a fraction of a processor, if that was asked for. A boot would crawl under it. */
int sbx_vm_throttle(const struct sbx_vm *vm, struct sbx_error *e);
