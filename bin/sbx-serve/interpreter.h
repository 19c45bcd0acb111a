/* The port of the code interpreter, which examples/images/interpreter serves inside a sandbox. */
#pragma once

#include "serve.h"

#define INTERPRETER_PORT 49999

/* Whether the request is one of those that the SDKs send without the envd token. None of them runs code. */
bool interpreter_takes_traffic_token(const struct exchange *x);
/*
 * The server there may be older than the sandbox's variables, so they come in a header. This moves the first
 * line of head into the agent's request for the port, for the agent to send along with that header.
 */
void interpreter_add_variables(json_object *request, struct sbx_buf *head);
