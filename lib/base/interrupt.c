#include "base/interrupt.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool interrupted;
static pid_t aimed_child;
static int aimed_socket = -1;

static void
strike_and_unlock(void)
{
	if (interrupted && aimed_child != 0)
		kill(aimed_child, SIGKILL);
	if (interrupted && aimed_socket != -1)
		shutdown(aimed_socket, SHUT_RDWR);
	pthread_mutex_unlock(&lock);
}

void
sbx_interrupt(bool on)
{
	pthread_mutex_lock(&lock);
	interrupted = on;
	strike_and_unlock();
}

int
sbx_interrupt_check(void)
{
	if (!interrupted)
		return 0;
	errno = ECANCELED;
	return -1;
}

void
sbx_interrupt_aim(pid_t child, int socket)
{
	pthread_mutex_lock(&lock);
	aimed_child = child;
	aimed_socket = socket;
	strike_and_unlock();
}
