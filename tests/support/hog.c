/*
 * hog WAY MIB [PROCESSES [together|apart|threads]] takes that much memory inside a sandbox, in each process,
 * and keeps it until it is killed. The ways "forked" and "vforked" only seem to take it several times, and
 * end by themselves.
 *
 * hog inotify|timers|sockets MOST takes up to that many instances, timers or MiB of buffers, and prints how
 * many it got. It then keeps them until its input ends. hog instances never stops taking them.
 */
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static size_t size;

static char *
map(int flags)
{
	char *block = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	if (block == MAP_FAILED)
		err(1, "mmap");
	return block;
}

static void
fill(int fd)
{
	static const char zeros[MIB / 16];

	for (size_t done = 0; done < size; done += sizeof(zeros))
		if (write(fd, zeros, sizeof(zeros)) == -1)
			err(1, "write");
}

static void *
take_private(void *arg)
{
	memset(map(MAP_PRIVATE), 1, size);
	pause();
	return NULL;
}

/* Unlike the others, it goes on wanting a processor. */
static void
take_and_spin(void)
{
	for (volatile char *block = memset(map(MAP_PRIVATE), 1, size);;)
		block[0]++;
}

static void
take_segments(void)
{
	for (size_t done = 0; done < size; done += MIB) {
		int id = shmget(IPC_PRIVATE, MIB, 0600);

		if (id == -1)
			err(1, "shmget");
		shmdt(memset(shmat(id, NULL, 0), 1, MIB));
	}
}

/* Fills pipes or pairs of sockets that nobody reads. With orphans, their writing ends are closed. */
static void
take_buffers(bool sockets, bool orphans)
{
	static const char zeros[MIB / 16];
	struct rlimit files;
	int ends[2];

	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	for (size_t done = 0; done < size;) {
		if ((sockets ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) :
			       pipe2(ends, O_NONBLOCK)) == -1)
			err(1, "make a buffer");
		for (ssize_t n; (n = write(ends[1], zeros, sizeof(zeros))) > 0;)
			done += (size_t)n;
		if (orphans)
			close(ends[1]);
	}
}

static int
nap(void *arg)
{
	return (int)sleep(2);
}

/* The children have their parent's pages, as copies that nobody writes to or in the same address space. */
static int
share(int flags, long processes)
{
	static alignas(16) char stacks[16][1 << 14];
	int status, failed = 0;

	memset(map(MAP_PRIVATE), 1, size / 2);
	memset(map(MAP_SHARED), 1, size / 2);
	for (long i = 0; i < processes && i < 16; i++)
		if (clone(nap, stacks[i] + sizeof(stacks[i]), flags | SIGCHLD, NULL) == -1)
			err(1, "clone");
	while (wait(&status) != -1)
		failed |= status != 0;
	return failed;
}

static void
take(const char *way)
{
	pthread_t thread;

	if (strcmp(way, "private") == 0)
		take_private(NULL);
	else if (strcmp(way, "thread") == 0 && pthread_create(&thread, NULL, take_private, NULL) == 0)
		pthread_exit(NULL);
	else if (strcmp(way, "busy") == 0)
		take_and_spin();
	else if (strcmp(way, "shared") == 0)
		memset(map(MAP_SHARED), 1, size);
	else if (strcmp(way, "memfd") == 0)
		fill(memfd_create("hog", 0));
	else if (strcmp(way, "segments") == 0)
		take_segments();
	else if (strcmp(way, "pipes") == 0)
		take_buffers(false, true);
	else if (strcmp(way, "pairs") == 0 || strcmp(way, "orphans") == 0)
		take_buffers(true, way[0] == 'o');
	else
		errx(2, "no way %s", way);
	pause();
}

/* Those that are "together" wait until all are there, and those "apart" each have a session. */
static void
start_crowd(const char *way, long processes, const char *manner)
{
	int gate[2];
	char byte;

	if (pipe(gate) == -1)
		err(1, "pipe");
	for (long i = 0; i < processes; i++) {
		if (fork() != 0)
			continue;
		close(gate[1]);
		if (strcmp(manner, "apart") == 0)
			setsid();
		if (strcmp(manner, "together") == 0 && read(gate[0], &byte, 1) == -1)
			err(1, "read");
		take(way);
	}
	close(gate[1]);
}

static pthread_barrier_t all_there;

static void *
take_with_others(void *way)
{
	pthread_barrier_wait(&all_there);
	take(way);
	return NULL;
}

static void
start_threads(char *way, long count)
{
	pthread_t thread;

	pthread_barrier_init(&all_there, NULL, (unsigned)count);
	for (long i = 1; i < count; i++)
		if (pthread_create(&thread, NULL, take_with_others, way) != 0)
			errx(1, "cannot start a thread");
	take_with_others(way);
}

/* Returns how many bytes a new connection took that nobody reads. */
static long
fill_connection(void)
{
	static const char zeros[MIB / 16];
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd = socket(AF_INET, SOCK_STREAM, 0);
	long sum = 0;

	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) == -1 || listen(listener, 1) == -1 ||
	    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) == -1 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) == -1 ||
	    accept(listener, NULL, NULL) == -1)
		err(1, "connect");
	for (ssize_t n; (n = send(fd, zeros, sizeof(zeros), MSG_DONTWAIT)) > 0;)
		sum += n;
	return sum;
}

/* Takes every inotify instance of its account, and each that comes free. */
static _Noreturn void
take_instances(void)
{
	for (;;)
		if (inotify_init() == -1)
			usleep(10000);
}

static int
collect(const char *what, long most)
{
	long got = 0, bytes = 0;
	timer_t timer;

	while (what[0] == 'i' && got < most && inotify_init() != -1)
		got++;
	while (what[0] == 't' && got < most && timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0)
		got++;
	for (long i = 0; what[0] == 's' && i < most && got < most; i++)
		got = (bytes += fill_connection()) / MIB;
	printf("%ld\n", got);
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	return 0;
}

int
main(int argc, char *argv[])
{
	long processes = argc > 3 ? strtol(argv[3], NULL, 10) : 1;

	if (argc == 2 && strcmp(argv[1], "instances") == 0)
		take_instances();
	if (argc < 3)
		return 2;
	if (strcmp(argv[1], "inotify") == 0 || strcmp(argv[1], "timers") == 0 ||
	    strcmp(argv[1], "sockets") == 0)
		return collect(argv[1], strtol(argv[2], NULL, 10));
	size = strtoul(argv[2], NULL, 10) * MIB;
	if (strcmp(argv[1], "forked") == 0 || strcmp(argv[1], "vforked") == 0)
		return share(argv[1][0] == 'v' ? CLONE_VM : 0, processes);
	if (processes == 1)
		take(argv[1]);
	if (argc > 4 && strcmp(argv[4], "threads") == 0)
		start_threads(argv[1], processes);
	start_crowd(argv[1], processes, argc > 4 ? argv[4] : "");

	int status;
	return wait(&status) != -1 && WIFSIGNALED(status) ? 128 + WTERMSIG(status) : 1;
}
