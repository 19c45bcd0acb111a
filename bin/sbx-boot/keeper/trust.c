/* What the agent gets of the secrets: their placeholders, and the CA's certificate. */
#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "egress/roots.h"
#include "sbx-boot/keeper/internal.h"
#include "spec/values.h"
#include "wire/message.h"

/* A guest may never read them. */
static int
send_bytes(int agent, const struct sbx_buf *text, struct sbx_error *e)
{
	int64_t deadline = sbx_now() + SBX_REPLY_MS;

	for (size_t sent = 0; sent < text->len;) {
		ssize_t n = send(agent, text->data + sent, text->len - sent, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n > 0)
			sent += (size_t)n;
		else if (errno != EAGAIN || sbx_wait_fd(agent, POLLOUT, deadline) == -1)
			return sbx_wire_lost(e, errno);
	}
	return 0;
}

/* The variables that name the CA replace a program's roots, so an image that has none gets the host's. */
static int
send_roots(struct sbx_machine *m, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("roots");
	SBX_AUTOBUF struct sbx_buf roots = { 0 };
	SBX_AUTOCLOSE int agent = -1;

	if (sbx_roots_find() == NULL || !sbx_roots_read(sbx_roots_find(), &roots))
		return 0;
	sbx_json_set_int(request, "bytes", (int64_t)roots.len);
	if (sbx_machine_send(m, request, &agent, e) == -1 || send_bytes(agent, &roots, e) == -1)
		return -1;

	SBX_AUTOPUT json_object *reply = sbx_machine_reply(m, agent, e);
	return reply != NULL ? 0 : -1;
}

int
sbx_keeper_give_trust(struct sbx_keeper *k, struct sbx_error *e)
{
	if (!sbx_keeper_has_had_secrets(k) || sbx_keeper_is_paused(k))
		return 0;

	SBX_AUTOPUT json_object *request = sbx_request_new("trust");
	SBX_AUTOLIST struct sbx_list variables = { 0 };
	SBX_AUTOCLOSE int agent = -1;

	SBX_JSON_EACH(k->secrets, it)
		if (sbx_json_get(it.val, "value") != NULL && !sbx_is_injected_name(it.key))
			sbx_list_printf(&variables, "%s=%s", it.key, sbx_json_str(it.val, "placeholder"));
	sbx_json_set(request, "placeholders", sbx_json_words_of(&variables));
	if (sbx_json_get(k->machine.record, "egress") != NULL)
		sbx_json_copy(request, k->authority, "certificate");

	SBX_AUTOPUT json_object *reply = sbx_machine_ask(&k->machine, request, &agent, e);
	if (reply == NULL && e->code == SBX_UNSUPPORTED)
		return sbx_refuse(e, SBX_INVALID,
		    "the sandbox's agent is too old for secrets and rules on requests");
	if (reply == NULL)
		return -1;
	return sbx_json_bool(reply, "lacks_roots") ? send_roots(&k->machine, e) : 0;
}
