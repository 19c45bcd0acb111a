/*
 * rename HOW FROM TO makes one system call, with no copying to fall back on, and prints "ok" or its error.
 * With "signalled", a signal whose handler restarts nothing comes once the call has had an effect on FROM.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_t caller;
static struct stat before;

static void
ignore(int sig)
{
}

static void *
interrupt(void *path)
{
	struct stat st;

	while (stat(path, &st) == 0 && memcmp(&st.st_ctim, &before.st_ctim, sizeof(st.st_ctim)) == 0)
		usleep(100);
	pthread_kill(caller, SIGUSR1);
	return NULL;
}

static int
call(const char *how, char *from, const char *to)
{
	pthread_t thread;

	if (strcmp(how, "at") == 0) {
		int dir = open(".", O_PATH);

		return chdir("/") == 0 ? renameat(dir, from, dir, to) : -1;
	}
	if (strcmp(how, "noreplace") == 0)
		return renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
	if (strcmp(how, "exchange") == 0)
		return renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_EXCHANGE);
	caller = pthread_self();
	if (strcmp(how, "signalled") == 0 &&
	    (sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL) == -1 ||
		stat(from, &before) == -1 || (errno = pthread_create(&thread, NULL, interrupt, from)) != 0))
		return -1;
	return rename(from, to);
}

int
main(int argc, char *argv[])
{
	if (argc != 4)
		return 2;
	return puts(call(argv[1], argv[2], argv[3]) == 0 ? "ok" : strerrorname_np(errno)) == EOF;
}
