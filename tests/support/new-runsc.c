/*
 * Stands in for a runsc that has --allow-suid and keeps its parts in gvisor-bin, as Debian has none such.
 * Such a release also fails if it seems able to have a seccomp listener and then gets none.
 * All else is left to a real one in that directory.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long
listen_by(struct sock_fprog *program)
{
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, program);
}

int
main(int argc, char *argv[])
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	int kept = 0;

	if (argc == 2 && strcmp(argv[1], "flags") == 0)
		return puts("  -allow-suid") == EOF;
	if (listen_by(NULL) == -1 && errno == EFAULT && listen_by(&(struct sock_fprog){ 1, &allow }) == -1)
		return 1;
	for (int i = 0; i < argc; i++)
		if (strcmp(argv[i], "--allow-suid") != 0)
			argv[kept++] = argv[i];
	argv[kept] = NULL;
	execv("/gvisor-bin/runsc", argv);
	perror("gvisor-bin/runsc");
	return 1;
}
