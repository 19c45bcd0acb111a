/*
 * rename HOW FROM TO makes one system call, with no copying to fall back on, and prints "ok" or its error.
 * With "signalled", a signal whose handler restarts nothing comes once the call has had an effect on FROM.
 * With "storm", it renames FROM to TO and back under such signals, and prints how many calls failed.
 * With "held", it has FROM/sub open in several ways meanwhile, and prints what it finds there afterwards.
 * With "foreign", it sits in FROM with other code in the place of its vDSO, which exits with 9 if it is run.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

enum { STORM_CALLS = 20000, HELD_NAMES = 2000 };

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

static int
storm(const char *from, const char *to)
{
	struct timeval millisecond = { .tv_usec = 1000 };
	int failed = 0;

	if (sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL) == -1 ||
	    setitimer(ITIMER_REAL, &(struct itimerval){ millisecond, millisecond }, NULL) == -1)
		return 1;
	for (int i = 0; i < STORM_CALLS; i++)
		while (rename(i % 2 ? to : from, i % 2 ? from : to) == -1)
			if (errno != EINTR || ++failed > STORM_CALLS)
				return 1;
	return printf("%d\n", failed) < 0;
}

static volatile bool renamed;

static void *
spin(void *unused)
{
	while (!renamed)
		continue;
	return access("1", F_OK) == 0 ? "found" : "missed";
}

static void *
await_byte(void *fd)
{
	char byte;

	return read(*(int *)fd, &byte, 1) == 1 ? "read" : "interrupted";
}

static void
mark_names(DIR *d, int count, int seen[HELD_NAMES + 1])
{
	for (struct dirent *entry; count-- > 0 && (entry = readdir(d)) != NULL;)
		seen[strtoul(entry->d_name, NULL, 10) % (HELD_NAMES + 1)]++;
}

/* FROM/sub has the files 1 to HELD_NAMES, which are more than one getdents(2) gives. */
static int
held(const char *from, const char *to)
{
	int base = open(".", O_PATH), pipe_ends[2], half_seen[HELD_NAMES + 1] = { 0 },
	    again[HELD_NAMES + 1] = { 0 };
	pthread_t spinner, reader;
	void *spun, *got;
	sigset_t blocked;

	if (chdir(from) == -1 || chdir("sub") == -1 || pipe(pipe_ends) == -1)
		return 1;

	int path = open(".", O_PATH | O_CLOEXEC), plain = open("..", O_RDONLY), missed = 0;
	DIR *half = opendir("."), *whole = opendir(".");
	if (half == NULL || whole == NULL || pthread_create(&spinner, NULL, spin, NULL) != 0 ||
	    pthread_create(&reader, NULL, await_byte, pipe_ends) != 0)
		return 1;
	mark_names(half, 10, half_seen);
	mark_names(whole, 2 * HELD_NAMES, again);

	int spare = dup(plain);
	if (close(spare) == -1 || renameat(base, from, base, to) == -1)
		return 1;
	renamed = true;
	if (write(pipe_ends[1], "", 1) != 1 || pthread_join(spinner, &spun) != 0 ||
	    pthread_join(reader, &got) != 0)
		return 1;
	mark_names(half, 2 * HELD_NAMES, half_seen);
	for (int i = 1; i <= HELD_NAMES; i++)
		missed += half_seen[i] == 0;
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	printf("%s %s missed=%d ended=%d blocked=%d", (char *)spun, (char *)got, missed,
	    readdir(whole) == NULL, sigismember(&blocked, SIGTERM));
	printf(" path=%d,%d,%d", mkdirat(path, "made", 0700), fcntl(path, F_GETFD),
	    !!(fcntl(path, F_GETFL) & O_PATH));
	printf(" plain=%d,%d", faccessat(plain, "sub/made", F_OK, 0), fcntl(plain, F_GETFD));
	return printf(" leaked=%d\n", dup(plain) != spare) < 0;
}

/* The code is x86-64's: a run of no-ops, and then exit_group(9). */
static int
foreign(const char *from, const char *to)
{
	static const unsigned char leave[] = { 0xb8, 0xe7, 0, 0, 0, 0xbf, 9, 0, 0, 0, 0x0f, 0x05 };
	const size_t size = 8192;
	int base = open(".", O_PATH);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel tells it */
	void *vdso = (void *)getauxval(AT_SYSINFO_EHDR);

	if (mmap(vdso, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		0) == MAP_FAILED)
		return puts("sealed") == EOF;
	memset(vdso, 0x90, size);
	memcpy((char *)vdso + size - sizeof(leave), leave, sizeof(leave));
	return chdir(from) == -1 || renameat(base, from, base, to) == -1 || puts("ok") == EOF;
}

int
main(int argc, char *argv[])
{
	if (argc != 4)
		return 2;
	if (strcmp(argv[1], "storm") == 0)
		return storm(argv[2], argv[3]);
	if (strcmp(argv[1], "foreign") == 0)
		return foreign(argv[2], argv[3]);
	if (strcmp(argv[1], "held") == 0)
		return held(argv[2], argv[3]);
	return puts(call(argv[1], argv[2], argv[3]) == 0 ? "ok" : strerrorname_np(errno)) == EOF;
}
