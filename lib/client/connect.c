#include "client/connect.h"

#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "state/ended.h"
#include "state/leftovers.h"
#include "state/sandbox.h"
#include "token/seed.h"
#include "wire/message.h"
#include "wire/unix.h"

int
sbx_user_check(const char *user, struct sbx_error *e)
{
	if (user[0] == '\0' || !sbx_utf8_valid(user, strlen(user)))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not a user's name or uid", user);
	return 0;
}

static int
dial_error(const char *id, int errnum, struct sbx_error *e)
{
	if (errnum == ENOENT)
		return sbx_refuse(e, SBX_NOT_FOUND, "no such sandbox: %s", id);
	if (errnum == ECONNREFUSED)
		return sbx_refuse(e, SBX_DISCONNECTED,
		    "sandbox %s is dead; 'sbx-ctl gc' removes what it left", id);
	return sbx_fail(e, errnum, "connect to sandbox %s", id);
}

static int
dial_local(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, e);

	if (dir == -1)
		return -1;

	int fd = sbx_unix_connect(dir, SBX_SOCKET_FILE);
	return fd != -1 ? fd : dial_error(id, errno, e);
}

/*
 * An endpoint's name ends in its owner's uid. Anyone can bind that name once the sandbox is gone,
 * but not under that uid.
 */
static int
dial_endpoint(const char *id, const char *endpoint, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = sbx_unix_connect(AT_FDCWD, endpoint);
	const char *owner = strrchr(endpoint, '.');

	if (fd == -1)
		return dial_error(id, errno, e);
	if (owner == NULL || strtoul(owner + 1, NULL, 10) != sbx_unix_peer(fd))
		return sbx_refuse(e, SBX_DENIED, "%s is not served by the sandbox's owner", endpoint);
	return sbx_take_fd(&fd);
}

/* A token derived from the seed never goes to an address that a record names. */
static const char *
endpoint_of(json_object *record)
{
	const char *endpoint = sbx_json_str(record, "endpoint");

	if (endpoint == NULL)
		endpoint = getenv("SBX_ENDPOINT");
	return endpoint != NULL && endpoint[0] != '\0' && sbx_given_token(record) != NULL ? endpoint : NULL;
}

static json_object *
call_keeper(int keeper, json_object *record, const char *id, json_object *request, bool with_token,
    int *passed, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf token = { 0 };

	if (with_token && sbx_record_token(record, id, &token, e) == -1)
		return NULL;
	sbx_json_set_str(request, "id", id);
	sbx_json_set_str(request, "token", token.data);
	return sbx_call(keeper, request, passed, e);
}

int
sbx_connect(json_object *record, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("connect");
	SBX_AUTOPUT json_object *reply = NULL;
	SBX_AUTOCLOSE int keeper = -1;
	SBX_AUTOCLOSE int agent = -1;
	const char *endpoint = endpoint_of(record);
	char id[SBX_NAME_SIZE];

	if (sbx_sandbox_identify(record, id, e) == -1)
		return -1;
	keeper = endpoint != NULL ? dial_endpoint(id, endpoint, e) : dial_local(id, e);
	if (keeper == -1 || (reply = call_keeper(keeper, record, id, request, true, &agent, e)) == NULL)
		return -1;
	if (agent == -1)
		return sbx_refuse(e, SBX_LIMIT, "no descriptor is free for the connection");
	return sbx_take_fd(&agent);
}

int
sbx_ask_agent(json_object *record, json_object *request, json_object **reply, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = sbx_connect(record, e);
	SBX_AUTOPUT json_object *answer = fd == -1 ? NULL : sbx_call(fd, request, NULL, e);

	if (answer == NULL) {
		sbx_ended_explain(sbx_json_str(record, "id"), e);
		return -1;
	}
	if (reply != NULL)
		*reply = json_object_get(answer);
	return sbx_take_fd(&fd);
}

json_object *
sbx_ask_keeper(json_object *record, json_object *request, bool with_token, struct sbx_error *e)
{
	SBX_AUTOCLOSE int keeper = -1;
	const char *endpoint = endpoint_of(record);
	char id[SBX_NAME_SIZE];

	if (sbx_sandbox_identify(record, id, e) == -1)
		return NULL;
	/* Another user's keeper refuses, which is a truer answer than "no such sandbox". */
	if ((keeper = dial_local(id, e)) == -1 && endpoint != NULL)
		keeper = dial_endpoint(id, endpoint, e);
	if (keeper == -1)
		return NULL;
	return call_keeper(keeper, record, id, request, with_token && sbx_given_token(record) != NULL, NULL,
	    e);
}

int
sbx_stop(json_object *record, bool with_token, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("stop");
	char id[SBX_NAME_SIZE];

	/* A keeper that does not answer is dead, or is busy starting or ending. */
	for (int tries = 0; tries < SBX_REPLY_MS / 10; tries++) {
		SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, with_token, e);

		if (reply != NULL)
			return 0;
		if ((e->code != SBX_NOT_FOUND && e->code != SBX_DISCONNECTED) ||
		    sbx_sandbox_identify(record, id, e) == -1)
			return -1;

		int collected = sbx_sandbox_collect(id, e);
		if (collected != 0)
			return collected == 1 || e->code == SBX_NOT_FOUND ? 0 : -1;
		usleep(10000);
	}
	return sbx_refuse(e, SBX_TIMEOUT, "the sandbox's keeper neither answers nor ends");
}
