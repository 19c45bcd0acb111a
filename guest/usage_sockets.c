/* The data that waits in TCP and UDP sockets, which is memory that no process shows. */
#include <string.h>

#include "base/io.h"
#include "net_table.h"
#include "usage.h"

/* Its pid. It may have made another network namespace since the watcher started. */
enum { AGENT = 1 };

int64_t
sockets_on_host(void)
{
	static struct sbx_buf text;
	int64_t pages = 0;

	proc_read(0, "net/sockstat", &text);
	for (const char *at = text.data; (at = strstr(at, " mem ")) != NULL; at++)
		pages += strtoll(at + strlen(" mem "), NULL, 10);
	return pages * sysconf(_SC_PAGESIZE);
}

/* To list a table, the kernel goes through all sockets of the host. That is done only if they hold much. */
int64_t
sockets_in_sandbox(void)
{
	static const char *const tables[] = { "net/tcp", "net/tcp6", "net/udp", "net/udp6" };
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *columns[NET_COLUMNS];
	int64_t sum = 0;

	if (sockets_on_host() < watcher.memory / 16)
		return 0;
	for (size_t i = 0; i < SBX_COUNT(tables); i++) {
		proc_read(AGENT, tables[i], &text);
		for (char *rest = text.data; net_table_next(&rest, columns);) {
			const char *received = strchr(columns[NET_QUEUES], ':');

			if (received != NULL)
				sum += strtoll(columns[NET_QUEUES], NULL, 16) +
				    strtoll(received + 1, NULL, 16);
		}
	}
	return sum;
}
