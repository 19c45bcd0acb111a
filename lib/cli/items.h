/* Series of objects from the guest: directory entries, file events and commands. */
#pragma once

#include "cli/table.h"

/* Returns 0 for more, 1 to stop, or -1. */
typedef int sbx_item_handler(json_object *item, void *arg, struct sbx_error *e);

/*
 * Calls handler with each item until the END frame. Only the named fields are let through, and only
 * flat ones, so that a guest cannot forge an "id" or an "error" in what a tool prints.
 */
int sbx_items_read(int conn, const char *const *fields, int64_t deadline, sbx_item_handler *handler,
    void *arg, struct sbx_error *e);

/* The same for a list, which the record's sandbox has at hand and must send at the pace of a transfer. */
int sbx_items_list(int conn, json_object *record, const char *const *fields, sbx_item_handler *handler,
    void *arg, struct sbx_error *e);

/* A handler that takes an sbx_table. */
sbx_item_handler sbx_item_print;
/* A handler that takes an sbx_collection. */
sbx_item_handler sbx_item_collect;

struct sbx_collection {
	json_object *array;
	size_t bytes;
};
