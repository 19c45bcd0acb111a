/* Under Docker another thread waits for any child, and may take a stop's report. So stops are polled for. */
#include "tracee.h"

#include <elf.h>
#include <linux/audit.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/units.h"

enum { PATIENCE_MS = 1000, LOOK_US = 20, MAX_VECTOR = 4096 };
/* Beside the signals that a thread can stop for. */
enum { RUNS = -1, GONE = -2, AT_CALL = -3, INTERRUPTED = -4 };

#if defined(__x86_64__)
static const unsigned char call_instruction[] = { 0x0f, 0x05 };
#define RESULT(r) ((r).rax)

static void
load_call(struct user_regs_struct *r, unsigned long instruction, long number, const long args[6])
{
	unsigned long long *const places[] = { &r->rdi, &r->rsi, &r->rdx, &r->r10, &r->r8, &r->r9 };

	for (size_t i = 0; i < SBX_COUNT(places); i++)
		*places[i] = (unsigned long)args[i];
	r->rip = instruction;
	r->rax = (unsigned long)number;
	r->orig_rax = -1ULL; /* so that no call is restarted in its place */
}
#elif defined(__aarch64__)
static const unsigned char call_instruction[] = { 0x01, 0x00, 0x00, 0xd4 };
#define RESULT(r) ((r).regs[0])

static void
load_call(struct user_regs_struct *r, unsigned long instruction, long number, const long args[6])
{
	memcpy(r->regs, args, 6 * sizeof(*args));
	r->pc = instruction;
	r->regs[8] = (unsigned long)number;
}
#endif

static bool
trace(int request, pid_t tid, uintptr_t address, uintptr_t data)
{
	return syscall(SYS_ptrace, request, tid, address, data) == 0;
}

static bool
pass_registers(int request, pid_t tid, struct user_regs_struct *r)
{
	struct iovec all = { r, sizeof(*r) };

	return trace(request, tid, NT_PRSTATUS, (uintptr_t)&all) && all.iov_len == sizeof(*r);
}

static int
look(pid_t tid)
{
	siginfo_t info;
	int status;

	if (trace(PTRACE_GETSIGINFO, tid, 0, (uintptr_t)&info)) {
		if (info.si_code >> 8 == PTRACE_EVENT_STOP)
			return INTERRUPTED;
		return info.si_code == (SIGTRAP | 0x80) ? AT_CALL : info.si_signo;
	}

	pid_t found = waitpid(tid, &status, WNOHANG | __WALL);
	return found == 0 || (found == tid && WIFSTOPPED(status)) ? RUNS : GONE;
}

/* A signal that the thread was about to take is handed on. */
static void
interrupt(pid_t tid, int sig)
{
	trace(PTRACE_INTERRUPT, tid, 0, 0);
	trace(PTRACE_CONT, tid, 0, (uintptr_t)sig);
}

bool
tracee_seize(pid_t tid)
{
	return trace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD) && trace(PTRACE_INTERRUPT, tid, 0, 0);
}

enum tracee_state
tracee_state(pid_t tid)
{
	int stop = look(tid);

	if (stop > 0 || stop == AT_CALL)
		interrupt(tid, stop > 0 ? stop : 0);
	return stop == GONE ? TRACEE_GONE : stop == INTERRUPTED ? TRACEE_STOPPED : TRACEE_RUNS;
}

bool
tracee_release(pid_t tid)
{
	return trace(PTRACE_DETACH, tid, 0, 0);
}

/* Every process has the same vDSO, each at an address of its own. Returns 0 if there is none. */
static unsigned long
find_instruction(int proc, pid_t tid)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel tells it */
	const Elf64_Ehdr *ours = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
	SBX_AUTOBUF struct sbx_buf vector = { 0 };
	struct sbx_error e;
	char path[32];

	snprintf(path, sizeof(path), "%d/auxv", tid);
	if (ours == NULL || sbx_read_file(proc, path, MAX_VECTOR, &vector, &e) == -1)
		return 0;

	const char *found = memmem(ours, ours->e_shoff, call_instruction, sizeof(call_instruction));
	const Elf64_auxv_t *entries = (const Elf64_auxv_t *)(void *)vector.data;
	for (size_t i = 0; found != NULL && i < vector.len / sizeof(*entries); i++)
		if (entries[i].a_type == AT_SYSINFO_EHDR)
			return entries[i].a_un.a_val + (unsigned long)(found - (const char *)ours);
	return 0;
}

static bool
has_instruction(const struct tracee *t)
{
	long word;

	return trace(PTRACE_PEEKTEXT, t->tid, t->instruction, (uintptr_t)&word) &&
	    memcmp(&word, call_instruction, sizeof(call_instruction)) == 0;
}

bool
tracee_borrow(struct tracee *t, int proc, pid_t tid)
{
	uint64_t all = UINT64_MAX;

	*t = (struct tracee){ .tid = tid, .instruction = find_instruction(proc, tid) };
	return has_instruction(t) && pass_registers(PTRACE_GETREGSET, tid, &t->registers) &&
	    trace(PTRACE_GETSIGMASK, tid, sizeof(t->blocked), (uintptr_t)&t->blocked) &&
	    trace(PTRACE_SETSIGMASK, tid, sizeof(all), (uintptr_t)&all);
}

/* The thread may have put other code in the place of its vDSO, which never makes the call. */
static bool
run_to_call(pid_t tid)
{
	int64_t deadline = sbx_now() + PATIENCE_MS;
	int stop = 0;

	/* SIGSTOP cannot be blocked. It takes effect when the thread is released. */
	do {
		trace(PTRACE_SYSCALL, tid, 0, stop == SIGSTOP ? SIGSTOP : 0);
		while ((stop = look(tid)) == RUNS) {
			if (sbx_now() > deadline)
				trace(PTRACE_INTERRUPT, tid, 0, 0);
			usleep(LOOK_US);
		}
	} while ((stop == SIGSTOP || stop == INTERRUPTED) && sbx_now() <= deadline);
	return stop == AT_CALL;
}

/*
 * Code that has taken the instruction's place since could execute a set-uid program, which would then be
 * given the thread's registers. Only a kill stops a call that has been entered, on every processor.
 */
static bool
check_call(pid_t tid, long number)
{
	struct __ptrace_syscall_info call = { 0 };

	if (syscall(SYS_ptrace, PTRACE_GET_SYSCALL_INFO, tid, sizeof(call), &call) > 0 &&
	    call.op == PTRACE_SYSCALL_INFO_ENTRY && (call.arch & __AUDIT_ARCH_64BIT) &&
	    call.entry.nr == (uint64_t)number)
		return true;
	trace(PTRACE_KILL, tid, 0, 0);
	return false;
}

long
tracee_call(struct tracee *t, long number, const long args[6])
{
	struct user_regs_struct r = t->registers;

	load_call(&r, t->instruction, number, args);
	if (t->instruction != 0 && pass_registers(PTRACE_SETREGSET, t->tid, &r)) {
		bool entered = run_to_call(t->tid) && check_call(t->tid, number);

		if (entered && run_to_call(t->tid) && pass_registers(PTRACE_GETREGSET, t->tid, &r))
			return (long)RESULT(r);
	}
	t->instruction = 0;
	return -1;
}

/* Unlike process_vm_writev, this cannot reach a program that another thread has executed meanwhile. */
bool
tracee_write(const struct tracee *t, long address, const char *text)
{
	for (size_t at = 0, size = strlen(text) + 1; at < size; at += sizeof(uintptr_t)) {
		uintptr_t word = 0;

		memcpy(&word, text + at, SBX_MIN(sizeof(word), size - at));
		if (!trace(PTRACE_POKEDATA, t->tid, (uintptr_t)address + at, word))
			return false;
	}
	return true;
}

/* Only from a stop like the first does the kernel restart the call that the thread was in. */
void
tracee_give_back(struct tracee *t)
{
	interrupt(t->tid, 0);
	while (tracee_state(t->tid) == TRACEE_RUNS)
		usleep(LOOK_US);
	pass_registers(PTRACE_SETREGSET, t->tid, &t->registers);
	trace(PTRACE_SETSIGMASK, t->tid, sizeof(t->blocked), (uintptr_t)&t->blocked);
}
