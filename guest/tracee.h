/* Stops a thread of the workload, and has it make system calls, with its own rights. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

/* A stopped thread, and what it is to go on with. */
struct tracee {
	pid_t tid;
	struct user_regs_struct registers;
	uint64_t blocked;
	unsigned long instruction; /* the address of one that makes a system call */
};

enum tracee_state { TRACEE_RUNS, TRACEE_STOPPED, TRACEE_GONE };

/*
 * From here on the thread runs none of its own code. It stops only once it leaves the kernel, which can take
 * any time. The other functions are for the same thread of ours.
 */
bool tracee_seize(pid_t tid);
enum tracee_state tracee_state(pid_t tid);
/* Fails if the thread has been killed since it stopped. It then has to be seen to go. */
bool tracee_release(pid_t tid);

/* Calls are made between these two. */
bool tracee_borrow(struct tracee *t, int proc, pid_t tid);
void tracee_give_back(struct tracee *t);
bool tracee_write(const struct tracee *t, long address, const char *text);
/* Returns a negative number if the call fails or cannot be made. */
long tracee_call(struct tracee *t, long number, const long args[6]);
#define TRACEE_CALL(t, name, ...) tracee_call(t, SYS_##name, (const long[6]){ __VA_ARGS__ })
