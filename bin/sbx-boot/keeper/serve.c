/*
 * The keeper's event loop. Operations are performed one at a time, by the main thread, which must be the
 * parent of the sandbox's processes. While one may wait for the guest, a second thread runs the loop in its
 * place: it passes out connections, queues other requests, and kills the guest if the sandbox must end.
 * That thread reads nothing of the keeper that such an operation changes.
 */
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/interrupt.h"
#include "base/io.h"
#include "base/units.h"
#include "sbx-boot/keeper/internal.h"
#include "state/history.h"
#include "wire/message.h"
#include "wire/server.h"

/* The owner's requests can carry labels. */
enum { MAX_LINE = 4096, MAX_OWNERS_LINE = 2 << 20, MAX_READING = 32, MAX_CLIENTS = 1024 };
/* How long a dormant sandbox's keeper waits for whoever woke it. */
enum { UNASKED_MS = 10000 };
/* During an operation, CALLER is the main thread's call to the other, and else the proxy's. */
enum { OWNER, SIGNALS, TIMER, GUEST, DELETIONS, CALLER, WATCHED };

static struct {
	struct sbx_keeper *keeper;
	struct sbx_server server;
	struct pollfd fds[WATCHED];
	enum sbx_keeper_state state; /* as it was before the operation */
	bool ttl_pauses;
	int64_t look_again; /* at the clients that wait */
	int64_t leave_at;   /* for as long as it is dormant */
	int64_t disk_due;
	bool ending;
	struct sbx_stopper stopper;

	const struct sbx_keeper_operation *current;
	pthread_t stand_in;
	int recall; /* an eventfd that ends that thread, or -1 if there is none */
} loop = { .look_again = SBX_NEVER, .stopper.fd = -1, .recall = -1 };

static void turn(void);

static void
end(const char *reason, const char *message)
{
	sbx_events_end(reason, message);
	loop.ending = true;
}

static void
look_at_keeper(void)
{
	const struct sbx_keeper *k = loop.keeper;

	loop.state = k->state;
	loop.ttl_pauses = sbx_json_int(k->machine.record, "auto_pause_ms", 0) > 0;
	loop.server.sockets[0].fd = k->listener;
	loop.server.sockets[1].fd = k->shared_listener;
	loop.fds[OWNER].fd = k->owner;
	loop.fds[SIGNALS].fd = k->signals;
	loop.fds[TIMER].fd = k->timer;
	loop.fds[GUEST].fd = k->state != SBX_KEEPER_DORMANT && !k->lifeless ? k->machine.ended : -1;
	loop.fds[DELETIONS].fd = k->state != SBX_KEEPER_DORMANT ? k->deletions : -1;
	loop.fds[CALLER].fd = k->proxy.dials;
}

static void *
stand_in(void *arg)
{
	do
		turn();
	while (!loop.ending && loop.fds[CALLER].revents == 0);
	if (loop.ending) {
		sbx_interrupt(true);
		loop.keeper->machine.provider->interrupt();
	}
	return NULL;
}

/* Without a thread, the loop only waits until the operation's own deadlines. */
void
sbx_keeper_stand_in(void)
{
	if (loop.current == NULL || loop.recall != -1 || (loop.recall = eventfd(0, EFD_CLOEXEC)) == -1)
		return;
	look_at_keeper();
	loop.fds[GUEST].fd = loop.fds[DELETIONS].fd = -1;
	loop.fds[CALLER].fd = loop.recall;
	if (loop.ttl_pauses)
		loop.fds[TIMER].fd = -1;
	if (pthread_create(&loop.stand_in, NULL, stand_in, NULL) != 0)
		sbx_closep(&loop.recall);
}

void
sbx_keeper_stand_down(void)
{
	if (loop.recall == -1)
		return;
	eventfd_write(loop.recall, 1);
	pthread_join(loop.stand_in, NULL);
	sbx_interrupt(false);
	sbx_closep(&loop.recall);
	loop.look_again = 0;
}

/* While the file is there, clients wait for as long as it takes. */
static void
begin(const struct sbx_keeper_operation *op)
{
	loop.current = op;
	if (!(op->flags & SBX_OP_SLOW))
		return;
	mknodat(loop.keeper->machine.dir, SBX_BUSY_FILE, S_IFREG | 0600, 0);
	if (loop.state != SBX_KEEPER_DORMANT)
		sbx_keeper_stand_in();
}

/* A dormant sandbox's keeper leaves after one operation. */
static void
finish(void)
{
	sbx_keeper_stand_down();
	if (loop.current->flags & SBX_OP_SLOW)
		unlinkat(loop.keeper->machine.dir, SBX_BUSY_FILE, 0);
	loop.current = NULL;
	loop.leave_at = loop.disk_due = 0;
	look_at_keeper();
}

static bool
has_launcher(void)
{
	for (const struct sbx_client *c = loop.server.clients; c != NULL; c = c->next)
		if (c->stays && c->stage != SBX_CLIENT_CLOSED)
			return true;
	return false;
}

static int
check_state(const struct sbx_keeper_operation *op, json_object *request, struct sbx_error *e)
{
	if (loop.state == SBX_KEEPER_POOLED && !(op->flags & SBX_OP_POOLED))
		return sbx_refuse(e, SBX_DENIED, "the sandbox is in a pool: run 'sbx-pool take %s'",
		    sbx_json_str(loop.keeper->machine.record, "pool"));
	if (op->run == sbx_keeper_take && (loop.state != SBX_KEEPER_POOLED || has_launcher()))
		return sbx_refuse(e, SBX_DENIED, "the sandbox is not there to be taken");
	if (op->run == sbx_keeper_connect && loop.state != SBX_KEEPER_RUNNING)
		return sbx_refuse(e, SBX_DENIED, SBX_IS_PAUSED);
	return sbx_keeper_check_damage(loop.keeper, request, e);
}

/* An agent's connections close a moment before its sandbox has ended. */
static bool
is_dying(const struct sbx_error *dial)
{
	return dial->code == SBX_DISCONNECTED && loop.current == NULL &&
	    sbx_keeper_keeps_files(loop.keeper) && !sbx_keeper_is_damaged(loop.keeper);
}

static void
perform(const struct sbx_keeper_operation *op, struct sbx_client *c)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	struct sbx_visit v = {
		.request = c->request, .passed = sbx_take_fd(&c->passed), .reply = reply, .returned = -1
	};
	bool connects = op->run == sbx_keeper_connect;
	struct sbx_error e;

	c->stage = SBX_CLIENT_TAKEN;
	if (!connects)
		begin(op);

	int result = check_state(op, c->request, &e) == 0 ? op->run(loop.keeper, &v, &e) : -1;
	if (!connects)
		finish();
	sbx_closep(&v.passed);
	c->stays = v.holds;
	if (result == 0) {
		sbx_client_reply(c, reply, v.returned);
	} else if ((connects && e.code == SBX_LIMIT) ||
	    ((connects || op->run == sbx_keeper_resume) && is_dying(&e))) {
		c->stage = SBX_CLIENT_WAITING;
		loop.look_again = sbx_now() + SBX_REDIAL_MS;
	} else {
		sbx_client_fail(c, &e);
	}
}

static bool
has_had_its_turn(void)
{
	return loop.state == SBX_KEEPER_DORMANT && loop.leave_at == 0;
}

/* Nobody overtakes a client for whom the agent had no room. */
static bool
must_wait(json_object *request)
{
	if (sbx_json_is(request, "op", "connect"))
		return (loop.look_again != SBX_NEVER && sbx_now() < loop.look_again &&
			   !sbx_json_bool(request, "probe")) ||
		    (loop.current != NULL && (loop.current->flags & SBX_OP_FREEZES));
	return has_had_its_turn() ||
	    (loop.current != NULL &&
		(!sbx_json_is(request, "op", "stop") || sbx_json_bool(request, "if_paused")));
}

/* A client is checked before it may wait, and again at its turn, as the token may have changed. */
static void
attend(struct sbx_client *c)
{
	struct sbx_error e;

	if (c->request != NULL && must_wait(c->request))
		return;
	if (c->request == NULL)
		c->request = sbx_request_parse(c->line.data, c->line.len, &e);

	const struct sbx_keeper_operation *op = c->request != NULL ?
	    sbx_keeper_authorize(loop.keeper, c->fd, c->request, &e) :
	    NULL;
	if (op == NULL) {
		if (loop.current == NULL && !sbx_json_is(c->request, "op", "connect"))
			loop.leave_at = 0;
		sbx_client_fail(c, &e);
	} else if (must_wait(c->request)) {
		sbx_buf_free(&c->line);
	} else if (op->run != NULL) {
		perform(op, c);
	} else if (sbx_json_bool(c->request, "if_paused") && !sbx_keeper_is_paused(loop.keeper)) {
		sbx_error_set(&e, SBX_CONFLICT, "the sandbox is not paused");
		sbx_client_fail(c, &e);
	} else {
		loop.stopper = (struct sbx_stopper){ .fd = sbx_take_fd(&c->fd),
			.early = sbx_json_bool(c->request, "early") };
		end("stop", SBX_WAS_STOPPED);
	}
}

/* A launcher keeps the sandbox by an empty line, or by a request. */
static void
attend_launcher(struct sbx_client *c)
{
	c->stays = c->line.len == 0;
	if (c->line.len == 0)
		end("owner", "the tool that started it has ended");
	else if (c->line.len == 1)
		sbx_client_close(c);
	else
		attend(c);
}

static void
attend_timer(void)
{
	static const struct sbx_keeper_operation pause = { .flags = SBX_OP_SLOW | SBX_OP_FREEZES };
	static const struct sbx_keeper_operation expire = { .flags = SBX_OP_SLOW };
	bool stays = false;

	if (loop.ttl_pauses && !sbx_keeper_is_damaged(loop.keeper)) {
		begin(&pause);
		stays = sbx_keeper_auto_pause(loop.keeper) == 0;
		finish();
	} else if (loop.current == NULL && sbx_keeper_begin_reprieve(loop.keeper)) {
		begin(&expire);
		stays = sbx_keeper_end_workload(loop.keeper) == 0;
		finish();
	}
	if (!stays)
		end("ttl", SBX_TTL_RAN_OUT);
}

/* For an end that nobody has asked for. Nothing is kept of a sandbox that its launcher has yet to keep. */
static void
end_unasked(bool keeper_stays)
{
	static const struct sbx_keeper_operation slow = { .flags = SBX_OP_SLOW | SBX_OP_FREEZES },
						 last = { 0 };
	bool keeps = loop.current == NULL && sbx_keeper_keeps_files(loop.keeper) && !has_launcher();
	struct sbx_error ignored;

	if (keeps) {
		begin(keeper_stays ? &slow : &last);
		sbx_keeper_keep_files(loop.keeper, &ignored);
		finish();
	}
	loop.ending |= !keeps || !keeper_stays;
}

static void
attend_signal(void)
{
	sbx_events_end("stop", "its keeper got a signal to end");
	end_unasked(false);
}

/* An event would be one more file for whoever is deleting. */
static void
attend_deletion(void)
{
	if (!sbx_keeper_lost_directory(loop.keeper))
		return;
	sbx_events_watch(NULL);
	loop.keeper->saved_files[0] = '\0';
	loop.ending = true;
}

static void
check_disk(void)
{
	struct sbx_machine *m = &loop.keeper->machine;
	struct sbx_error e;

	loop.disk_due = SBX_NEVER;
	if (loop.state != SBX_KEEPER_DORMANT && !loop.keeper->lifeless && m->provider->check_disk != NULL &&
	    m->provider->check_disk(m, &loop.disk_due, &e) == -1 && !sbx_keeper_is_damaged(loop.keeper) &&
	    !sbx_keeper_keep_for_salvage(loop.keeper, &e)) {
		sbx_events_end("disk", e.msg);
		end_unasked(true);
	}
}

static void
turn(void)
{
	struct pollfd *fds = loop.fds;
	bool expected = loop.current == NULL && loop.state == SBX_KEEPER_DORMANT && !has_had_its_turn();
	int64_t due = loop.current == NULL ? SBX_MIN(loop.look_again, loop.disk_due) : loop.look_again;

	sbx_server_poll(&loop.server, fds, WATCHED, SBX_MIN(due, expected ? loop.leave_at : SBX_NEVER));
	if (loop.current == NULL)
		check_disk();
	if (sbx_now() >= loop.look_again)
		loop.look_again = SBX_NEVER;
	if (fds[OWNER].revents != 0)
		end("owner", SBX_OWNER_HAS_GONE);
	else if (fds[SIGNALS].revents != 0)
		attend_signal();
	else if (fds[GUEST].revents != 0)
		end_unasked(true);
	else if (fds[DELETIONS].revents != 0)
		attend_deletion();
	else if (fds[TIMER].revents != 0)
		attend_timer();
	else if (fds[CALLER].revents != 0 && loop.current == NULL)
		sbx_keeper_attend_proxy(loop.keeper);
	for (struct sbx_client *c = loop.server.clients; c != NULL && !loop.ending; c = c->next) {
		if (c->stage == SBX_CLIENT_WAITING && c->stays)
			attend_launcher(c);
		else if (c->stage == SBX_CLIENT_WAITING)
			attend(c);
	}
}

static bool
is_done(void)
{
	if (loop.ending || loop.state != SBX_KEEPER_DORMANT)
		return loop.ending;
	for (const struct sbx_client *c = loop.server.clients; c != NULL; c = c->next)
		if (c->stage == SBX_CLIENT_WRITING && loop.leave_at == 0)
			return false;
	return sbx_now() >= loop.leave_at;
}

static void
greet_launcher(struct sbx_keeper *k)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	struct sbx_visit v = { .reply = reply, .returned = -1 };
	struct sbx_client *launcher = sbx_server_add(&loop.server, k->start->launcher);

	launcher->stays = true;
	sbx_keeper_hand_over(k, &v, k->start->connect);
	sbx_client_reply(launcher, reply, v.returned);
}

struct sbx_stopper
sbx_keeper_serve(struct sbx_keeper *k)
{
	/* Most descriptors are left to the provider. Other users have their own share, so the owner has one.
	 */
	size_t clients = (size_t)SBX_MIN(getdtablesize() / 8, MAX_CLIENTS);

	loop.keeper = k;
	loop.leave_at = sbx_now() + UNASKED_MS;
	loop.server.sockets[0] = (struct sbx_server_socket){ .takes_fds = true,
		.max_line = MAX_OWNERS_LINE,
		.max_reading = MAX_READING,
		.max_clients = clients };
	loop.server.sockets[1] = (struct sbx_server_socket){
		.max_line = MAX_LINE, .max_reading = MAX_READING, .max_clients = clients
	};
	for (size_t i = 0; i < WATCHED; i++)
		loop.fds[i].events = POLLIN;
	look_at_keeper();
	check_disk();
	greet_launcher(k);
	if (k->state != SBX_KEEPER_DORMANT)
		sbx_keeper_retitle(k);
	sbx_keeper_watch_directory(k);
	if (k->state != SBX_KEEPER_DORMANT)
		attend_deletion();
	for (look_at_keeper(); !is_done(); look_at_keeper())
		turn();
	/* A launcher waits for the end of its socket, which comes when all is gone. */
	for (struct sbx_client *c = loop.server.clients; c != NULL; c = c->next)
		if (!c->stays)
			sbx_client_close(c);
	return loop.stopper;
}
