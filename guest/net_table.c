#include "net_table.h"

#include <string.h>

bool
net_table_next(char **rest, const char *columns[NET_COLUMNS])
{
	char *line = strsep(rest, "\n"), *at;

	for (int i = 0; line != NULL && i < NET_COLUMNS; i++) {
		const char *word = strtok_r(i == 0 ? line : NULL, " ", &at);

		columns[i] = word != NULL ? word : "";
	}
	return line != NULL;
}
