/* The tables of sockets in /proc/net. */
#pragma once

#include <stdbool.h>

/* Columns of those for TCP and UDP. The queues are SENDING:RECEIVED, in hexadecimal. */
enum { NET_STATE = 3, NET_QUEUES = 4, NET_INODE = 9, NET_COLUMNS };
enum { NET_UNIX_FLAGS = 3, NET_UNIX_INODE = 6 };

/* Cuts the next line off *rest, and returns whether there was one. The columns that it lacks are "". */
bool net_table_next(char **rest, const char *columns[NET_COLUMNS]);
