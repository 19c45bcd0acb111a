/* A Docker engine's HTTP API. Each request has a connection of its own. */
#pragma once

#include <sys/types.h>

#include "json/json.h"

#define SBX_ENGINE_ADDRESS_SIZE 1024

/* Stores $DOCKER_HOST, the client's current context as context://NAME, or the usual socket. */
int sbx_engine_address(char address[SBX_ENGINE_ADDRESS_SIZE], struct sbx_error *e);

struct sbx_engine_request {
	const char *address, *method, *path;
	json_object *body; /* or NULL */
	int archive;	   /* a tar file to send in its place, or 0 */
	bool slow;	   /* it takes time by the size of an image */
};

struct sbx_engine_call {
	int fd;	      /* the rest of the answer, up to its end */
	pid_t client; /* the docker program that carries it, or 0 */
	int status;   /* 0 if the engine was not reached */
};

#define SBX_AUTOCALL SBX_AUTO(sbx_engine_close)
#define SBX_NO_CALL \
	{ \
		.fd = -1 \
	}

/* Sends the request and reads the answer's head. A status from 400 up is an error with the engine's message.
 */
int sbx_engine_open(struct sbx_engine_call *c, const struct sbx_engine_request *r, struct sbx_error *e);
void sbx_engine_close(struct sbx_engine_call *c);
/* A whole call. Returns the answer's last JSON value, or an empty object. */
json_object *sbx_engine_ask(const struct sbx_engine_request *r, struct sbx_error *e);
/* The same where only success matters. path is a format. */
int sbx_engine_tell(const char *address, const char *method, struct sbx_error *e, const char *path, ...)
    SBX_PRINTF(4, 5);
