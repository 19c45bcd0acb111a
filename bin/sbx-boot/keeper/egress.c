/* The sandbox's proxy. To the keeper a policy is only something to store and hand on. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/room.h"
#include "base/text.h"
#include "base/units.h"
#include "egress/proxy.h"
#include "sbx-boot/keeper/internal.h"
#include "spec/values.h"
#include "state/history.h"
#include "state/home.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { FAREWELL_MS = 1000 };

static void
note_state(struct sbx_keeper *k, const char *state)
{
	json_object *egress = sbx_json_object();

	sbx_json_set_str(egress, "state", state);
	sbx_json_set(k->machine.record, "egress", egress);
}

static void
note_denial(const struct sbx_keeper *k, const char *message, size_t len)
{
	static int noted;
	char text[SBX_DENIAL_SIZE];

	sbx_escape(text, sizeof(text), message, len);

	char *reason = text;
	const char *destination = strsep(&reason, " ");
	if (len > 1 && noted++ < SBX_MAX_DENIALS)
		sbx_history_add(k->machine.id, "denied",
		    SBX_OBJECT(SBX_STR("destination", destination), SBX_STR("reason", reason)));
}

/* It gets a moment to complete its log. */
void
sbx_keeper_stop_proxy(struct sbx_keeper *k)
{
	struct sbx_keeper_proxy *p = &k->proxy;
	char message[SBX_DENIAL_SIZE];

	if (p->pid != 0) {
		shutdown(p->orders, SHUT_WR);
		sbx_wait_fd(p->orders, POLLRDHUP, sbx_now() + FAREWELL_MS);
		kill(p->pid, SIGKILL);
		sbx_wait(p->pid);
		for (ssize_t n; (n = recv(p->dials, message, sizeof(message), 0)) > 0;)
			note_denial(k, message, (size_t)n);
		note_state(k, "on");
	}
	p->pid = 0;
	p->ahead = false;
	sbx_closep(&p->orders);
	sbx_closep(&p->dials);
}

static int
spawn_proxy(struct sbx_keeper *k, bool with_ca, struct sbx_error *e)
{
	int orders[2] = { -1, -1 }, dials[2] = { -1, -1 };
	bool paired = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, orders) == 0 &&
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, dials) == 0;
	SBX_AUTOCLOSE int its_orders = orders[1];
	SBX_AUTOCLOSE int its_dials = dials[1];

	k->proxy.orders = orders[0];
	k->proxy.dials = dials[0];
	if (!paired)
		return sbx_fail(e, errno, "socketpair");

	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .tool = "sbx-egress",
				  .argv = (char *[]){ "sbx-egress", "--proxy-of", k->machine.id,
				      with_ca ? "--with-ca" : NULL, NULL },
				  .env = (char *[]){ NULL },
				  .stdio = { its_orders, its_dials, STDERR_FILENO },
				  .close_others = true },
	    e);
	k->proxy.pid = pid != -1 ? pid : 0;
	return pid != -1 ? 0 : -1;
}

/* If this fails, it is tried again with the policy. */
void
sbx_keeper_start_proxy_ahead(struct sbx_keeper *k, json_object *policy)
{
	struct sbx_error ignored;

	if (!(k->proxy.ahead = spawn_proxy(k, sbx_json_get(policy, "secret") != NULL, &ignored) == 0))
		sbx_keeper_stop_proxy(k);
}

/* Returns the agent's connection, and notes whether programs that ignore proxies get out too. */
static int
open_entrance(struct sbx_machine *m, json_object *state, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("listen");
	SBX_AUTOCLOSE int agent = -1;
	SBX_AUTOPUT json_object *reply = sbx_machine_ask(m, request, &agent, e);
	struct sbx_error obstacle;

	if (reply == NULL)
		return -1;

	bool blocked = m->provider->redirect != NULL && m->provider->redirect(m, &obstacle) == -1;
	if (m->provider->redirect == NULL && (blocked = sbx_json_str(reply, "obstacle") != NULL))
		sbx_error_set(&obstacle, SBX_UNSUPPORTED, "%s", sbx_json_str(reply, "obstacle"));
	sbx_json_set_bool(state, "transparent",
	    !blocked &&
		(m->provider->redirect != NULL || m->provider->own_kernel ||
		    sbx_json_bool(reply, "redirected")));
	sbx_json_set_str(state, "obstacle", blocked ? obstacle.msg : NULL);
	return sbx_take_fd(&agent);
}

int
sbx_keeper_open_log(const struct sbx_keeper *k, int *files, struct sbx_error *e)
{
	sbx_log_open(k->machine.dir, O_RDWR | O_CREAT, files);
	if (files[0] != -1 && files[1] != -1)
		return 0;
	sbx_error_sys(e, errno, "make the log");
	sbx_closep(&files[0]);
	sbx_closep(&files[1]);
	return -1;
}

static int
start_proxy(struct sbx_keeper *k, json_object *order, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	int fds[SBX_PROXY_FDS];

	note_state(k, "on");

	json_object *state = sbx_json_get(m->record, "egress");
	sbx_json_set_str(order, "id", m->id);
	sbx_json_copy(order, sbx_json_get(m->record, "limits"), "memory");
	sbx_json_copy(order, sbx_json_get(m->record, "limits"), "cpus");
	sbx_json_set_bool(order, "doors", m->provider->redirect != NULL);
	if (sbx_keeper_open_log(k, fds + SBX_PROXY_LOG, e) == -1)
		return -1;

	SBX_AUTOCLOSE int one = fds[SBX_PROXY_LOG];
	SBX_AUTOCLOSE int other = fds[SBX_PROXY_LOG + 1];
	if (!k->proxy.ahead && spawn_proxy(k, false, e) == -1)
		return -1;
	k->proxy.ahead = false;

	SBX_AUTOCLOSE int agent = fds[SBX_PROXY_AGENT] = open_entrance(m, state, e);
	if (agent == -1 || sbx_message_send(k->proxy.orders, order, -1, e) == -1)
		return -1;
	sbx_json_set_int(state, "pid", k->proxy.pid);
	return sbx_send_fds(k->proxy.orders, "", 1, fds, SBX_PROXY_FDS) == 1 ? 0 : sbx_wire_lost(e, errno);
}

static void
note_failure(struct sbx_keeper *k)
{
	sbx_keeper_stop_proxy(k);
	note_state(k, "failed");
}

/* A paused sandbox's agent cannot listen, so its proxy waits for the resume. A failure leaves no proxy. */
static int
enforce(struct sbx_keeper *k, json_object *policy, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *order = sbx_json_object();

	if (sbx_keeper_is_paused(k) && k->proxy.pid == 0) {
		note_state(k, "on");
		return 0;
	}
	sbx_json_set(order, "policy", json_object_get(policy));
	sbx_keeper_add_secrets(k, order);

	int sent = k->proxy.pid == 0 || k->proxy.ahead ? start_proxy(k, order, e) :
							 sbx_message_send(k->proxy.orders, order, -1, e);
	SBX_AUTOPUT json_object *reply = sent == 0 ?
	    sbx_reply_read(k->proxy.orders, sbx_now() + SBX_REPLY_MS, NULL, e) :
	    NULL;
	if (reply == NULL) {
		note_failure(k);
		return sbx_refuse(e, e->code, "the proxy did not start, so the sandbox has no network: %s",
		    e->msg);
	}
	sbx_json_copy(sbx_json_get(k->machine.record, "egress"), reply, "connections");
	if (sbx_json_get(reply, "authority") != NULL) {
		json_object_put(k->authority);
		k->authority = json_object_get(sbx_json_get(reply, "authority"));
	}
	if (sbx_keeper_give_trust(k, e) == -1) {
		note_failure(k);
		return sbx_refuse(e, e->code, "the sandbox did not take its CA, so it has no network: %s",
		    e->msg);
	}
	return 0;
}

json_object *
sbx_keeper_policy(const struct sbx_keeper *k, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_stored_load(k->machine.dir, SBX_POLICY_FILE,
	    "the sandbox's policy", e);

	return json_object_get(sbx_json_get(stored, "policy"));
}

/* A sandbox with a kernel can outlast the host's. */
int
sbx_keeper_set_policy(struct sbx_keeper *k, json_object *given, json_object *request, int room,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_json_object(), *former = sbx_json_object(),
				*former_policy = NULL;
	SBX_AUTOPUT json_object *policy = sbx_policy_without_sources(given);
	struct sbx_error later;

	if (k->secrets != NULL) {
		sbx_keeper_add_secrets(k, former);
		former_policy = sbx_keeper_policy(k, &later);
	}
	if (sbx_keeper_hold_secrets(k, policy, request, e) == -1)
		return -1;
	sbx_json_set_int(stored, "format", SBX_FORMAT);
	sbx_json_set(stored, "policy", json_object_get(policy));
	if (sbx_room_publish(room, k->machine.dir, SBX_POLICY_FILE, sbx_json_text(stored, NULL),
		sbx_json_get(k->machine.record, "kernel") != NULL ? SBX_PUBLISH_SYNC : 0, e) == -1) {
		sbx_keeper_hold_secrets(k, former_policy, former, &later);
		return -1;
	}
	return enforce(k, policy, e);
}

void
sbx_keeper_resume_proxy(struct sbx_keeper *k)
{
	struct sbx_error e;

	if (k->proxy.pid != 0 || !sbx_json_is(sbx_json_get(k->machine.record, "egress"), "state", "on")) {
		sbx_keeper_give_trust(k, &e);
		return;
	}

	SBX_AUTOPUT json_object *policy = sbx_keeper_policy(k, &e);
	if (policy == NULL && e.errnum == ENOENT)
		sbx_json_unset(k->machine.record, "egress");
	else if (sbx_keeper_hold_secrets(k, policy, NULL, &e) == -1)
		note_state(k, "failed");
	else
		enforce(k, policy, &e);
}

void
sbx_keeper_attend_proxy(struct sbx_keeper *k)
{
	struct sbx_error e;
	char message[SBX_DENIAL_SIZE];
	ssize_t n = k->proxy.dials != -1 ? recv(k->proxy.dials, message, sizeof(message) - 1, 0) : -1;

	if (n > 1) {
		note_denial(k, message, (size_t)n);
	} else if (n == 1) {
		SBX_AUTOCLOSE int agent = sbx_machine_dial(&k->machine, SBX_ROLE_PROXY, &e);

		sbx_send_fds(k->proxy.dials, "", 1, &agent, agent != -1);
	} else if (k->proxy.dials != -1 && (n == 0 || errno != EAGAIN)) {
		note_failure(k);
		sbx_keeper_store(k, &e);
	}
}

void
sbx_keeper_cut_off(struct sbx_keeper *k)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("unlisten");
	bool was_on = k->proxy.pid != 0;
	struct sbx_error ignored;

	sbx_keeper_stop_proxy(k);
	unlinkat(k->machine.dir, SBX_POLICY_FILE, 0);
	sbx_json_unset(k->machine.record, "egress");
	/* The agent would notice by itself, but perhaps after the next command has got the proxy's variables.
	 */
	if (was_on && !sbx_keeper_is_paused(k))
		sbx_machine_call(&k->machine, request, &ignored);
	sbx_keeper_drop_secrets(k);
	sbx_keeper_give_trust(k, &ignored);
}

static int
replace_policy(struct sbx_keeper *k, json_object *request, struct sbx_error *e)
{
	SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;
	struct sbx_error later;

	if (sbx_keeper_take_room(k, request, &room, e) == -1)
		return -1;

	int result = sbx_keeper_set_policy(k, sbx_json_get(request, "policy"), request, room.policy, e);
	return sbx_keeper_store_in(k, room.record, result == 0 ? e : &later) == 0 ? result : -1;
}

int
sbx_keeper_egress(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	struct sbx_error later;

	/* A workload must not keep its network by filling the disk. With no policy, an old record brings none
	 * back. */
	if (sbx_json_bool(v->request, "off")) {
		sbx_keeper_cut_off(k);
		sbx_keeper_store(k, &later);
	} else if (sbx_json_get(v->request, "policy") != NULL && replace_policy(k, v->request, e) == -1) {
		return -1;
	}
	sbx_json_copy(v->reply, k->machine.record, "egress");
	sbx_json_set(v->reply, "policy", sbx_keeper_policy(k, &later));
	return 0;
}

/* The policy stays, so a proxy that has died stays dead. */
int
sbx_keeper_replace_secrets(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	struct sbx_error later;
	SBX_AUTOPUT json_object *policy = sbx_keeper_policy(k, &later);

	SBX_JSON_EACH(sbx_json_get(v->request, "secrets"), it)
		if (!sbx_is_injected_name(it.key) &&
		    (sbx_json_get(sbx_json_get(k->secrets, it.key), "value") == NULL || policy == NULL))
			return sbx_refuse(e, SBX_NOT_FOUND,
			    "the sandbox has no secret of that name: 'sbx-egress on --secret NAME@HOST' gives it one");
	if (policy != NULL && sbx_keeper_hold_secrets(k, policy, v->request, e) == -1)
		return -1;
	if (k->proxy.pid != 0 && enforce(k, policy, e) == -1) {
		sbx_keeper_store(k, &later);
		return -1;
	}
	sbx_json_copy(v->reply, k->machine.record, "egress");
	sbx_json_set(v->reply, "policy", json_object_get(policy));
	return 0;
}
