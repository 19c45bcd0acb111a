#include "sbx-boot/provider/carrier.h"

#include <sys/socket.h>

#include "base/io.h"

/* What the keeper needs for itself. Each stream takes one more. */
enum { OWN_FILES = 192 };

static void *
carry_connections(void *arg)
{
	struct sbx_mux *mux = arg;
	struct sbx_error e;

	if (sbx_mux_run(mux, &e) != SBX_MUX_PARKED)
		close(mux->channel);
	return NULL;
}

int
sbx_carrier_start(struct sbx_carrier *c, struct sbx_error *e)
{
	int64_t files = sbx_allow_many_files() - OWN_FILES;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");
	c->channel = pair[0];
	c->mux.channel = pair[1];
	c->mux.host = true;
	c->mux.max_streams = SBX_MIN(files > 0 ? (size_t)files : 1, c->mux.max_streams);
	return sbx_carrier_resume(c, e);
}

int
sbx_carrier_resume(struct sbx_carrier *c, struct sbx_error *e)
{
	int why = pthread_create(&c->thread, NULL, carry_connections, &c->mux);

	c->running = why == 0;
	return why == 0 ? 0 : sbx_fail(e, why, "start a thread");
}

void
sbx_carrier_join(struct sbx_carrier *c)
{
	if (c->running)
		pthread_join(c->thread, NULL);
	c->running = false;
}
