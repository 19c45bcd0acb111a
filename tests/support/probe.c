/* Runs inside a sandbox and does what a shell cannot. Static, so that it needs nothing of the image. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

static void
say(const char *what, long result)
{
	printf("%s %s\n", what, result == -1 ? strerrorname_np(errno) : "allowed");
	fflush(stdout);
}

static long
clone_with(unsigned long flags)
{
	long pid = syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);

	if (pid == 0)
		_exit(0);
	return pid;
}

static int
try_calls(void)
{
	char zeros[256] = { 0 };

	say("unshare-user", unshare(CLONE_NEWUSER));
	say("unshare-cgroup", unshare(CLONE_NEWCGROUP));
	say("clone-user", clone_with(CLONE_NEWUSER));
	say("clone3", syscall(SYS_clone3, zeros, 0));
	say("setns", setns(open("/proc/self/ns/net", O_RDONLY), 0));
	say("mount", mount("x", "/tmp", "tmpfs", 0, NULL));
	say("fsopen", fsopen("tmpfs", 0));
	say("open_tree", open_tree(AT_FDCWD, "/", 0));
	say("umount", umount2("/proc", MNT_DETACH));
	say("bpf", syscall(SYS_bpf, 0, zeros, 0));
	say("io_uring", syscall(SYS_io_uring_setup, 1, zeros));
	say("keyctl", syscall(SYS_keyctl, 0, -3, 0));
	say("perf", syscall(SYS_perf_event_open, zeros, 0, -1, -1, 0));
	say("userfaultfd", syscall(SYS_userfaultfd, 1));
	say("tiocsti", syscall(SYS_ioctl, 0, TIOCSTI | 1UL << 32, "x"));
	say("socket-alg", socket(AF_ALG, SOCK_SEQPACKET, 0));
	say("socket-packet", socket(AF_PACKET, SOCK_RAW, 0));
	say("socket-old-packet", socket(AF_INET, SOCK_PACKET, 0));
	say("socket-raw-tcp", socket(AF_INET, SOCK_RAW, IPPROTO_TCP));
	say("socket-raw-ip", socket(AF_INET, SOCK_RAW, IPPROTO_RAW));
	say("socket-raw-udp6", socket(AF_INET6, SOCK_RAW, IPPROTO_UDP));
	say("socket-netfilter", socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER));
	say("socket-sctp", socket(AF_INET, SOCK_SEQPACKET, 0));
	say("socket-tcp", socket(AF_INET, SOCK_STREAM, 0));
	return 0;
}

/* Says whether a socket for pings may write its own IP header, and then whether it does. Nothing is sent. */
static int
try_headers(void)
{
	static const int cases[][4] = { { AF_INET, IPPROTO_ICMP, SOL_IP, IP_HDRINCL },
		{ AF_INET6, IPPROTO_ICMPV6, SOL_IPV6, IPV6_HDRINCL },
		{ AF_INET6, IPPROTO_ICMPV6, SOL_RAW, IPV6_HDRINCL } };

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		int fd = socket(cases[i][0], SOCK_RAW, cases[i][1]), on = 0;

		if (fd == -1 && errno != EAFNOSUPPORT)
			return 1;
		say("header", setsockopt(fd, cases[i][2], cases[i][3], &(int){ 1 }, sizeof(int)));
		getsockopt(fd, cases[i][2], cases[i][3], &on, &(socklen_t){ sizeof(on) });
		printf("on %d\n", on);
	}
	return 0;
}

static int
try_init(void)
{
	struct rlimit none = { 0, 0 };

	say("ptrace", ptrace(PTRACE_SEIZE, 1, 0, 0));
	say("prlimit", syscall(SYS_prlimit64, 1 | 1UL << 32, RLIMIT_CPU, &none, NULL));
	say("mem", open("/proc/1/mem", O_RDWR));
	say("exe", open("/proc/1/exe", O_RDONLY));

	/* Its first three are /dev/null. */
	int opened = -1;
	for (int fd = 3; fd < 32 && opened == -1; fd++) {
		char path[32];

		snprintf(path, sizeof(path), "/proc/1/fd/%d", fd);
		opened = open(path, O_WRONLY | O_NONBLOCK);
	}
	say("fd", opened);
	return 0;
}

/* Only for guests: dials the agent's port at each address that could lead to it, or to the host. */
static int
try_vsock(void)
{
	static const unsigned cids[] = { VMADDR_CID_LOCAL, VMADDR_CID_HOST, 3 };

	for (size_t i = 0; i < sizeof(cids) / sizeof(cids[0]); i++) {
		struct sockaddr_vm to = { .svm_family = AF_VSOCK, .svm_port = 1024, .svm_cid = cids[i] };
		int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

		say("vsock", fd == -1 ? -1 : connect(fd, (struct sockaddr *)&to, sizeof(to)));
	}
	return 0;
}

/* A watcher takes a moment to find it. */
static int
allocate(long mib, int linger)
{
	for (long i = 0; i < mib; i++) {
		volatile char *block = malloc(1 << 20);

		for (size_t at = 0; block != NULL && at < 1 << 20; at += 4096)
			block[at] = 1;
	}
	if (linger)
		sleep(60);
	puts("allocated");
	return 0;
}

/* Forks up to count sleepers, each under its own uid if asked, and prints how many started. */
static int
fork_many(long count, int change_uid)
{
	long started = 0;
	int ready[2];
	char byte;

	if (pipe(ready) == -1)
		return 1;
	for (pid_t pid; started < count && (pid = fork()) != -1; started++) {
		if (pid == 0) {
			if ((change_uid && setuid((uid_t)(2000 + started)) == -1) ||
			    write(ready[1], "", 1) != 1)
				_exit(1);
			_exit((int)sleep(300));
		}
		if (read(ready[0], &byte, 1) != 1)
			return 1;
	}
	printf("%ld\n", started);
	return 0;
}

static void *
beat(void *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);

	while (write(fd, ".", 1) == 1)
		usleep(5000);
	return NULL;
}

/* Two ways to hide from a search by pid, each leaving a pulse in path. */
static int
hide(const char *how, char *path)
{
	pthread_t thread;

	if (fork() != 0)
		return 0;
	setsid();
	if (strcmp(how, "thread") == 0 && pthread_create(&thread, NULL, beat, path) == 0)
		pthread_exit(NULL);

	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
	for (int hops = 0; hops < 200000 && write(fd, ".", 1) == 1; hops++)
		if (fork() != 0 || setsid() == -1)
			break;
	return 0;
}

/* Swaps two names for a while, as fast as it can. */
static int
swap(const char *a, const char *b)
{
	char spare[256];

	snprintf(spare, sizeof(spare), "%s.spare", b);
	alarm(120);
	/* gVisor cannot exchange them in one step. */
	while (renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE) == 0 ||
	    (rename(a, spare) == 0 && rename(b, a) == 0 && rename(spare, b) == 0))
		continue;
	return 1;
}

/* Runs on the host: becomes a program that can make no user namespace, as under a container's filter. */
static int
without_userns(char *argv[])
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone3, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unshare, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_NEWUSER, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
		&(struct sock_fprog){ sizeof(rules) / sizeof(rules[0]), rules }) == 0)
		execvp(argv[0], argv);
	return 1;
}

int
main(int argc, char *argv[])
{
	const char *verb = argc > 1 ? argv[1] : "";
	long n = argc > 2 ? strtol(argv[2], NULL, 10) : 0;

	if (strcmp(verb, "calls") == 0)
		return try_calls();
	if (strcmp(verb, "headers") == 0)
		return try_headers();
	if (strcmp(verb, "init") == 0)
		return try_init();
	if (strcmp(verb, "without-userns") == 0 && argc > 2)
		return without_userns(argv + 2);
	if (strcmp(verb, "euid") == 0)
		return printf("%u\n", geteuid()) < 0;
	if (strcmp(verb, "vsock") == 0)
		return try_vsock();
	if (strcmp(verb, "allocate") == 0)
		return allocate(n, argc > 3);
	if (strcmp(verb, "fork") == 0)
		return fork_many(n, argc > 3);
	if (strcmp(verb, "hide") == 0 && argc == 4)
		return hide(argv[2], argv[3]);
	if (strcmp(verb, "swap") == 0 && argc == 4)
		return swap(argv[2], argv[3]);
	return 2;
}
