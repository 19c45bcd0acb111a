/* A command's share of the history. Only a sandbox's owner has one. */
#pragma once

#include "json/json.h"

/* Notes only the program's name, since an argument may be a secret. */
void sbx_events_command(const char *id, const struct sbx_list *argv, int64_t pid);
/* result has the fields of sbx_exec_results, and gets "host_disk_full" here. */
void sbx_events_exit(const char *id, int64_t pid, json_object *result);
