/* A WebSocket, whose bytes are passed on unread. With TLS the connection's own thread is busy decrypting. */
#include <pthread.h>

#include "base/io.h"
#include "net/flow.h"
#include "serve.h"

enum { STACK_BYTES = 256 << 10 };

struct tunnel {
	struct sbx_pair pair;
	struct MHD_UpgradeResponseHandle *handle;
};

static void
end_tunnel(struct tunnel *t)
{
	for (size_t i = 0; i < 2; i++) {
		sbx_closep(&t->pair.fds[i]);
		sbx_buf_free(&t->pair.flows[i].pending);
	}
	MHD_upgrade_action(t->handle, MHD_UPGRADE_ACTION_CLOSE);
	free(t);
}

/* A WebSocket has no half-close, so the end of either side is the end of both. */
static void *
run(void *arg)
{
	struct tunnel *t = arg;
	struct pollfd fds[2];

	do {
		sbx_pair_watch(&t->pair, fds);
		poll(fds, 2, -1);
	} while (sbx_pair_step(&t->pair, fds) && !t->pair.flows[0].shut && !t->pair.flows[1].shut);
	end_tunnel(t);
	return NULL;
}

static void
on_upgrade(void *early, struct MHD_Connection *http, void *context, const char *extra, size_t len,
    MHD_socket client, struct MHD_UpgradeResponseHandle *handle)
{
	struct exchange *x = context;
	const struct sbx_buf *answer = early;
	struct tunnel *t = sbx_must(calloc(1, sizeof(*t)));
	pthread_attr_t attributes;
	pthread_t thread;

	*t = (struct tunnel){ { .fds = { fcntl(client, F_DUPFD_CLOEXEC, 0), sbx_take_fd(&x->agent) } },
		handle };
	sbx_buf_add(&t->pair.flows[0].pending, extra, len);
	sbx_buf_add(&t->pair.flows[1].pending, answer->data, answer->len);
	sbx_set_nonblocking(t->pair.fds[0]);
	sbx_set_nonblocking(t->pair.fds[1]);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (t->pair.fds[0] == -1 || pthread_create(&thread, &attributes, run, t) != 0)
		end_tunnel(t);
	pthread_attr_destroy(&attributes);
}

void
reply_tunnel(struct exchange *x, struct sbx_buf *early)
{
	x->status = MHD_HTTP_SWITCHING_PROTOCOLS;
	x->response = sbx_must(MHD_create_response_for_upgrade(on_upgrade, early));
	MHD_add_response_header(x->response, "Upgrade", "websocket");
}
