#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#include "fs.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static sigset_t fatal;
static int *guarded;
static size_t count;
static bool dying;

static void *
await_signal(void *arg)
{
	int sig;

	if (sigwait(&fatal, &sig) != 0)
		return NULL;
	pthread_mutex_lock(&lock);
	dying = true;
	for (size_t i = 0; i < count; i++)
		shutdown(guarded[i], SHUT_RDWR);
	while (count > 0)
		pthread_cond_wait(&released, &lock);
	pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
	raise(sig);
	return NULL;
}

void
guard_signals(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	struct sigaction now;
	pthread_t thread;

	sigemptyset(&fatal);
	for (size_t i = 0; i < SBX_COUNT(signals); i++)
		if (sigaction(signals[i], NULL, &now) == 0 && now.sa_handler != SIG_IGN)
			sigaddset(&fatal, signals[i]);
	pthread_sigmask(SIG_BLOCK, &fatal, NULL);
	if (pthread_create(&thread, NULL, await_signal, NULL) == 0)
		pthread_detach(thread);
	else
		pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
}

static void
unlock_unless_dying(void)
{
	bool stay = dying;

	pthread_mutex_unlock(&lock);
	if (stay)
		for (;;)
			pause();
}

void
guard(int conn)
{
	pthread_mutex_lock(&lock);
	if (!dying) {
		guarded = sbx_must(reallocarray(guarded, count + 1, sizeof(*guarded)));
		guarded[count++] = conn;
	}
	unlock_unless_dying();
}

void
release(int conn)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < count; i++)
		if (guarded[i] == conn)
			guarded[i] = guarded[--count];
	pthread_cond_signal(&released);
	unlock_unless_dying();
}
