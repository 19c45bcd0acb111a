/* Connections to a port of the sandbox that a record names. */
#pragma once

#include "net/address.h"
#include "json/json.h"

/* Unless closed is NULL, stores whether a failure means only that nothing listens there. */
int sbx_port_dial(json_object *record, int port, bool *closed, struct sbx_error *e);

/* Takes [ADDRESS:]PORT, where the address is 127.0.0.1 unless given. */
int sbx_listen_parse(const char *text, struct sbx_address *address, int *port, struct sbx_error *e);
/*
 * Listens on the host for a sandbox that must exist, and stores the port. A name in the record becomes its
 * id, so that connections never go to a later sandbox of that name.
 */
int sbx_forward_open(json_object *record, const struct sbx_address *address, int *port, struct sbx_error *e);

/* Returns the connection to join client to, or -1. It runs in a thread, with a copy of the record. */
typedef int sbx_forward_dialer(json_object *record, int client, const void *arg, struct sbx_error *e);
/* Carries connections until the sandbox ends. */
int sbx_forward_run(json_object *record, int listener, sbx_forward_dialer *dial, const void *arg,
    struct sbx_error *e);
