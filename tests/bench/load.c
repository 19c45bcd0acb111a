/*
 * Both ends of a load on an HTTP proxy, in the namespace of network.sh.
 *
 *   load serve                     answers GET /BYTES with so many, for ten minutes at most
 *   load get|tunnel PORT N BYTES   fetches that N times through the proxy on PORT, in each of four processes
 *   load hold PORT N               opens N tunnels, says so, and waits for the end of stdin
 */
#include <arpa/inet.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define SITE "10.77.0.1"

static char block[256 << 10];

static int
open_socket(const char *address, long port, int (*attach)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
	struct sockaddr_in sa = { AF_INET, htons((uint16_t)port), { inet_addr(address) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (attach(fd, (struct sockaddr *)&sa, sizeof(sa)) == -1)
		err(1, "%s:%ld", address, port);
	return fd;
}

static int
read_head(int fd)
{
	size_t len = 0;

	for (ssize_t n; (n = read(fd, block + len, 4096)) > 0 && len < 8192;)
		if (memmem(block, len += (size_t)n, "\r\n\r\n", 4) != NULL)
			return 1;
	return 0;
}

static void
send_text(int fd, const char *format, long number)
{
	char text[256];
	int len = snprintf(text, sizeof(text), "%s%ld%s", format, number,
	    format[0] == 'H' ? "\r\nConnection: close\r\n\r\n" :
			       " HTTP/1.1\r\nHost: " SITE "\r\nConnection: close\r\n\r\n");

	send(fd, text, (size_t)len, MSG_NOSIGNAL | (format[0] == 'H' ? MSG_MORE : 0));
}

static _Noreturn void
serve(void)
{
	int listener = open_socket(SITE, 80, bind);

	listen(listener, 4096);
	if (fork() == 0)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (alarm(600);;) {
		int fd = accept(listener, NULL, NULL);
		long left = read_head(fd) ? strtol(block + strlen("GET /"), NULL, 10) : 0;

		send_text(fd, "HTTP/1.1 200 OK\r\nContent-Length: ", left);
		for (ssize_t n = 1; left > 0 && n > 0; left -= n)
			n = send(fd, block, (size_t)left < sizeof(block) ? (size_t)left : sizeof(block),
			    MSG_NOSIGNAL);
		close(fd);
	}
}

static int
open_tunnel(long port)
{
	int fd = open_socket("127.0.0.1", port, connect);

	send_text(fd, "CONNECT " SITE ":", 80);
	if (!read_head(fd) || memcmp(block + strlen("HTTP/1.1"), " 200", 4) != 0)
		errx(1, "the proxy refused");
	return fd;
}

static void
fetch(long port, int tunnel, long bytes)
{
	int fd = tunnel ? open_tunnel(port) : open_socket("127.0.0.1", port, connect);

	send_text(fd, tunnel ? "GET /" : "GET http://" SITE "/", bytes);

	ssize_t n = read(fd, block, sizeof(block));
	if (n < 12 || memcmp(block + strlen("HTTP/1.1"), " 200", 4) != 0)
		errx(1, "the proxy refused");
	for (; n > 0; n = read(fd, block, sizeof(block)))
		bytes -= n;
	if (bytes > 0)
		errx(1, "the answer is cut short");
	close(fd);
}

int
main(int argc, char *argv[])
{
	long port = argc > 2 ? strtol(argv[2], NULL, 10) : 0,
	     count = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
	int status, failed = 0;

	if (argc == 2)
		serve();
	if (argc == 4) {
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 4096, 4096 });
		for (long i = 0; i < count; i++)
			open_tunnel(port);
		dprintf(STDOUT_FILENO, "%ld\n", count);
		return getchar() != EOF;
	}
	if (argc != 5)
		return 2;
	for (int worker = 0; worker < 4; worker++) {
		if (fork() != 0)
			continue;
		while (count-- > 0)
			fetch(port, strcmp(argv[1], "tunnel") == 0, strtol(argv[4], NULL, 10));
		return 0;
	}
	while (wait(&status) != -1)
		failed |= status != 0;
	return failed;
}
