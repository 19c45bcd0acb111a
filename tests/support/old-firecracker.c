/* Stands in for a Firecracker that is too old: it answers one request, with its version. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int
main(int argc, char *argv[])
{
	static const char body[] = "{\"firecracker_version\":\"1.9.0\"}";
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", argc > 2 ? argv[2] : "");
	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) == -1 || listen(listener, 1) == -1)
		return 1;
	dprintf(accept(listener, NULL, NULL), "HTTP/1.1 200 \r\nContent-Length: %zu\r\n\r\n%s", strlen(body),
	    body);
	return pause();
}
