/*
 * What a mount shows of a host directory. A name gets here only from a listing of the host's, and through the
 * filter. So no name from a sandbox reaches the host's file system, where another spelling might find a
 * hidden file. The host image's directories hide nothing by name, and are the one exception.
 */
#pragma once

#include <limits.h>

#include "base/map.h"
#include "change/baseline.h"
#include "filter/filter.h"

/* A node's number is never 0, and never comes to mean another path. */
enum { SBX_TOP_NODE = 1 };

struct sbx_node {
	struct sbx_base_entry entry;
	char *name;
	uint32_t parent, next, first, last; /* the last two are of a directory's children */
	uint32_t opens;
	int fd; /* while that is above 0, unless its bytes are kept */
	bool listed, gone;
	bool stale, retried; /* it has changed on the host; and the kernel has been told to look again */
};

struct sbx_tree {
	int top;
	struct sbx_filter *filter;
	struct sbx_list
	    system;	  /* or in its place the directories to show, each as "usr/", as to a stranger */
	struct stat home; /* SBX_HOME, which never shows */
	struct sbx_baseline
	    *baseline; /* with this a directory is listed once, and without it whenever it has changed */
	struct timespec mounted; /* what has changed since then is late, unless this is 0 */
	struct sbx_node *nodes;
	size_t count, cap;
	struct sbx_map by_name;
};

/* Runs in $SBX_HOME. The caller then sets the filter, which the tree takes over. */
int sbx_tree_open(struct sbx_tree *t, const char *source, struct sbx_error *e);
int sbx_tree_open_system(struct sbx_tree *t, struct sbx_error *e);
void sbx_tree_close(struct sbx_tree *t);

/* These set e->errnum when they fail. The first may move t->nodes. */
int sbx_tree_list(struct sbx_tree *t, uint32_t dir, struct sbx_error *e);
/* Opens a node of the same type as it had, through no link, and fills st. */
int sbx_tree_open_node(const struct sbx_tree *t, uint32_t node, int flags, struct stat *st,
    struct sbx_error *e);
/* Adds a link's target to out. */
int sbx_tree_read_link(const struct sbx_tree *t, uint32_t node, struct sbx_buf *out, struct sbx_error *e);
/* Gives a node these attributes, which the baseline, if any, gets at its next flush. */
void sbx_tree_update(struct sbx_tree *t, uint32_t node, const struct stat *st);
/* If st is another file than the one that the node has open, gives its name to a new node. May move t->nodes.
 */
bool sbx_tree_replace(struct sbx_tree *t, uint32_t node, const struct stat *st);
/* Whether a node failed to open because the host has removed it, replaced it, or made it unreadable. */
bool sbx_tree_has_lost(const struct sbx_error *e);
/* Tells the baseline of such a file, until its next update. */
void sbx_tree_note_loss(struct sbx_tree *t, uint32_t node);
/* Keeps the bytes of an open file in the baseline, if there is one and it has room. */
void sbx_tree_keep(struct sbx_tree *t, uint32_t node, int fd);

/* A child of a listed directory, or 0. */
uint32_t sbx_tree_find(struct sbx_tree *t, uint32_t dir, const char *name);
/* The same in a directory of the system that others may enter and not list, as with mode 711. May move
 * t->nodes. */
uint32_t sbx_tree_find_unlisted(struct sbx_tree *t, uint32_t dir, const char *name);
/* When it was last modified. */
struct timespec sbx_node_time(const struct sbx_base_entry *entry);
