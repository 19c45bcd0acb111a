/* Listings: a table if stdout is a terminal and there is no -o, and otherwise each record as it comes. */
#pragma once

#include "json/json.h"

struct sbx_column {
	const char *heading; /* NULL ends the list */
	const char *field;   /* as -o takes it */
	bool size;	     /* bytes, to be shown with a unit */
};

struct sbx_table {
	const struct sbx_column *columns; /* or NULL for records in any case */
	const char *fields;		  /* of -o, or NULL */
	struct sbx_list cells;		  /* not printed yet, row by row */
};

int sbx_table_add(struct sbx_table *t, json_object *record, struct sbx_error *e);
/* Prints what is left and frees it. With a result of -1 from the caller, that and e stay as they are. */
int sbx_table_end(struct sbx_table *t, int result, struct sbx_error *e);
