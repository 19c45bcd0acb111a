/* The seccomp filters, run by a small interpreter on calls that must never be made for real here. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "filters.h"
#include "tap.h"

#ifdef __x86_64__
#define NATIVE AUDIT_ARCH_X86_64
#else
#define NATIVE AUDIT_ARCH_AARCH64
#endif

static uint32_t
run(const struct sock_filter *filter, size_t count, uint32_t arch, int call, uint64_t first)
{
	struct seccomp_data data = { .nr = call, .arch = arch, .args = { first } };
	uint32_t a = 0;

	for (const struct sock_filter *op = filter; op < filter + count; op++) {
		if (op->code == (BPF_RET | BPF_K))
			return op->k;
		if (op->code == (BPF_LD | BPF_W | BPF_ABS))
			memcpy(&a, (char *)&data + op->k, sizeof(a));
		else if (op->code == (BPF_JMP | BPF_JA))
			op += op->k;
		else if (op->code == (BPF_JMP | BPF_JEQ | BPF_K))
			op += a == op->k ? op->jt : op->jf;
		else if (CHECK(op->code == (BPF_JMP | BPF_JGE | BPF_K), "an unknown instruction"))
			op += a >= op->k ? op->jt : op->jf;
	}
	return SECCOMP_RET_ALLOW;
}

static uint32_t
verdict(uint32_t arch, int call, uint64_t first)
{
	return run(jail_filter, SBX_COUNT(jail_filter), arch, call, first);
}

static bool
proxy_may(int call, uint64_t first)
{
	return run(proxy_filter, SBX_COUNT(proxy_filter), NATIVE, call, first) == SECCOMP_RET_ALLOW;
}

static void
the_proxy_has_only_sockets(void)
{
	static const int refused[] = { SYS_openat, SYS_openat2, SYS_execve, SYS_clone, SYS_kill, SYS_ptrace,
		SYS_unlinkat, SYS_mprotect, SYS_bind, SYS_ioctl, SYS_socketpair };

	for (size_t i = 0; i < SBX_COUNT(refused); i++)
		CHECK(!proxy_may(refused[i], 0), NULL);
	for (uint64_t family = 0; family < 64; family++)
		CHECK(proxy_may(SYS_socket, family) == (family == AF_INET || family == AF_INET6), NULL);
}

static void
only_listed_calls_pass(void)
{
	static const int passing[] = { SYS_read, SYS_openat, SYS_execve, SYS_futex, SYS_faccessat2,
		SYS_shutdown };
	static const int refused[] = { -1, SYS_bpf, SYS_io_uring_enter, SYS_keyctl, SYS_kexec_load,
		SYS_fspick, SYS_pidfd_getfd, SYS_name_to_handle_at, SYS_quotactl, SYS_fanotify_init, 1000,
		0x40000000 | SYS_read };

	for (size_t i = 0; i < SBX_COUNT(passing); i++) {
		CHECK(verdict(NATIVE, passing[i], 0) == SECCOMP_RET_ALLOW, NULL);
		CHECK(verdict(AUDIT_ARCH_I386, passing[i], 0) == SECCOMP_RET_KILL_PROCESS, NULL);
	}
	for (size_t i = 0; i < SBX_COUNT(refused); i++)
		CHECK(verdict(NATIVE, refused[i], 0) != SECCOMP_RET_ALLOW, NULL);
}

static void
only_four_socket_families_pass(void)
{
	for (uint64_t family = 0; family < 64; family++) {
		bool usual = family == AF_UNIX || family == AF_INET || family == AF_INET6 ||
		    family == AF_NETLINK;

		CHECK((verdict(NATIVE, SYS_socket, family) == SECCOMP_RET_ALLOW) == usual, NULL);
		CHECK(verdict(NATIVE, SYS_socket, family | 1ULL << 32) != SECCOMP_RET_ALLOW, NULL);
	}
}

TESTS({ "only listed calls pass, and only on the native ABI", only_listed_calls_pass },
    { "only four socket families pass, so not vsock", only_four_socket_families_pass },
    { "the proxy can make Internet sockets, and open or run nothing", the_proxy_has_only_sockets })
