/* Linked into the programs that run under ThreadSanitizer. */
#include <pthread.h>
#include <unistd.h>

const char *__tsan_default_options(void);
void __sanitizer_sandbox_on_notify(void *arguments);
pid_t __wrap_fork(void), __real_fork(void);

/* The agent gets no environment and writes to no file of the host, so its report must end its sandbox. */
const char *
__tsan_default_options(void)
{
	return "halt_on_error=1 atexit_sleep_ms=0";
}

static void *
do_nothing(void *arg)
{
	return arg;
}

/* The sanitizer's own thread can be stopped only once the program has had a thread. */
__attribute__((constructor)) static void
stop_own_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, do_nothing, NULL) == 0)
		pthread_join(thread, NULL);
	__sanitizer_sandbox_on_notify(NULL);
}

/* Each fork starts that thread anew, and a process with two threads cannot enter a user namespace. */
pid_t
__wrap_fork(void)
{
	pid_t pid = __real_fork();

	if (pid == 0)
		__sanitizer_sandbox_on_notify(NULL);
	return pid;
}
