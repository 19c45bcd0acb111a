/* A command's share of the history. Only a sandbox's owner has one. */
#pragma once

#include "json/json.h"

/* Notes only the program's name, since an argument may be a secret. */
void sbx_events_command(const char *id, const struct sbx_list *argv, int64_t pid);
/* result has the fields of sbx_exec_results, and gets "host_disk_full" here. */
void sbx_events_exit(const char *id, int64_t pid, json_object *result);
/*
 * For detached commands, whose end any number of clients may learn of: only the first adds an event. results
 * has each one's result by its pid, from sbx_events_collect, and is used up.
 */
void sbx_events_late_exits(const char *id, json_object *results);
/* Adds what the agent has said of a command's end, if that makes sense. */
void sbx_events_collect(json_object *results, int64_t pid, json_object *end);
/* Both, for one command. */
void sbx_events_late_exit(const char *id, int64_t pid, json_object *end);
