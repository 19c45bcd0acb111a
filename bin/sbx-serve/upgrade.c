/* A connection that has become a WebSocket. It gets a new thread, since with TLS its own is busy decrypting.
 */
#include <pthread.h>

#include "base/io.h"
#include "serve.h"

enum { STACK_BYTES = 256 << 10 };

static void
end(struct upgrade *u)
{
	sbx_closep(&u->client);
	sbx_closep(&u->agent);
	sbx_buf_free(&u->heard);
	u->release(u->state);
	MHD_upgrade_action(u->handle, MHD_UPGRADE_ACTION_CLOSE);
	free(u);
}

static void *
run(void *upgrade)
{
	struct upgrade *u = upgrade;

	u->carry(u);
	end(u);
	return NULL;
}

static void
on_upgrade(void *arg, struct MHD_Connection *http, void *context, const char *extra, size_t len,
    MHD_socket client, struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *x = context;
	struct upgrade *u = sbx_must(malloc(sizeof(*u)));
	pthread_attr_t attributes;
	pthread_t thread;

	*u = (struct upgrade){ .client = fcntl(client, F_DUPFD_CLOEXEC, 0),
		.agent = sbx_take_fd(&x->agent),
		.state = x->state,
		.release = x->release,
		.carry = x->carry,
		.handle = handle };
	x->release = NULL;
	sbx_buf_add(&u->heard, extra, len);
	sbx_set_nonblocking(u->client);
	sbx_set_nonblocking(u->agent);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (u->client == -1 || pthread_create(&thread, &attributes, run, u) != 0)
		end(u);
	pthread_attr_destroy(&attributes);
}

void
reply_upgrade(struct exchange *x, carrier *carry)
{
	x->carry = carry;
	x->status = MHD_HTTP_SWITCHING_PROTOCOLS;
	x->response = sbx_must(MHD_create_response_for_upgrade(on_upgrade, NULL));
	MHD_add_response_header(x->response, "Upgrade", "websocket");
}
