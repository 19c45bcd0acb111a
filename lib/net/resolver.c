/* Later releases would have their newer calls used. */
#define CARES_NO_DEPRECATED

#include "net/resolver.h"

#include <ares.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#include "base/io.h"
#include "base/units.h"

enum { TRY_MS = 1500, TRIES = 2, LOOK_MS = 100, MAX_HOSTS = 16 << 20, MAX_EVENTS = 16 };

struct sbx_resolver {
	ares_channel channel;
	struct ares_addr_port_node *usual;
	struct sbx_buf chosen; /* servers, between commas */
	int events, hosts;
	size_t waiting;
	bool dropping;
};

struct question {
	struct sbx_resolver *r;
	sbx_answer *fn;
	void *arg;
};

static void
watch_socket(void *resolver, ares_socket_t fd, int readable, int writable)
{
	const struct sbx_resolver *r = resolver;
	struct epoll_event event = { .events = (readable ? EPOLLIN : 0U) | (writable ? EPOLLOUT : 0U),
		.data = { .fd = fd } };

	if (epoll_ctl(r->events, event.events != 0 ? EPOLL_CTL_MOD : EPOLL_CTL_DEL, fd, &event) == -1 &&
	    event.events != 0)
		epoll_ctl(r->events, EPOLL_CTL_ADD, fd, &event);
}

struct sbx_resolver *
sbx_resolver_new(struct sbx_error *e)
{
	struct sbx_resolver *r = sbx_must(calloc(1, sizeof(*r)));
	struct ares_options options = { .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
		.timeout = TRY_MS,
		.tries = TRIES,
		.lookups = "b",
		.sock_state_cb = watch_socket,
		.sock_state_cb_data = r };
	int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
	    ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB;

#ifdef ARES_OPT_QUERY_CACHE
	given |= ARES_OPT_QUERY_CACHE;
#endif
	sbx_buf_puts(&r->chosen, "");
	r->hosts = open("/etc/hosts", O_RDONLY | O_CLOEXEC);
	r->events = epoll_create1(EPOLL_CLOEXEC);

	int status = r->events != -1 ? ares_init_options(&r->channel, &options, given) : ARES_ENOMEM;
	if (status != ARES_SUCCESS ||
	    (status = ares_get_servers_ports(r->channel, &r->usual)) != ARES_SUCCESS) {
		sbx_error_set(e, SBX_INTERNAL, "start the resolver: %s", ares_strerror(status));
		sbx_resolver_free(&r);
	}
	return r;
}

void
sbx_resolver_free(struct sbx_resolver **resolver)
{
	struct sbx_resolver *r = *resolver;

	if (r == NULL)
		return;
	r->dropping = true;
	if (r->channel != NULL)
		ares_destroy(r->channel);
	ares_free_data(r->usual);
	sbx_buf_free(&r->chosen);
	sbx_closep(&r->events);
	sbx_closep(&r->hosts);
	free(r);
	*resolver = NULL;
}

int
sbx_resolver_use(struct sbx_resolver *r, const struct sbx_list *servers, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf list = { 0 };

	sbx_buf_puts(&list, "");
	for (size_t i = 0; i < servers->len; i++)
		sbx_buf_printf(&list, "%s%s", i > 0 ? "," : "", servers->items[i]);
	r->dropping = true;
	ares_cancel(r->channel);
	r->dropping = false;
	if (strcmp(list.data, r->chosen.data) == 0)
		return 0;

	int status = list.len > 0 ? ares_set_servers_ports_csv(r->channel, list.data) :
				    ares_set_servers_ports(r->channel, r->usual);
	if (status != ARES_SUCCESS)
		return sbx_refuse(e, SBX_INTERNAL, "set the DNS servers: %s", ares_strerror(status));
	sbx_buf_resize(&r->chosen, 0);
	sbx_buf_puts(&r->chosen, list.data);
	return 0;
}

static int
by_family(const void *a, const void *b)
{
	return (int)sbx_address_is_v4(b) - (int)sbx_address_is_v4(a);
}

static void
deliver(struct sbx_buf *found, sbx_answer *fn, void *arg)
{
	size_t count = found->len / sizeof(struct sbx_address);

	if (count > 1)
		qsort(found->data, count, sizeof(struct sbx_address), by_family);
	fn(arg, (const struct sbx_address *)found->data, count);
}

static void
on_answer(void *question, int status, int timeouts, struct ares_addrinfo *result)
{
	SBX_AUTOFREE struct question *q = question;
	SBX_AUTOBUF struct sbx_buf found = { 0 };
	struct sbx_address address;

	for (struct ares_addrinfo_node *node = result != NULL ? result->nodes : NULL; node != NULL;
	     node = node->ai_next) {
		sbx_sockaddr_read(node->ai_addr, &address);
		sbx_buf_add(&found, &address, sizeof(address));
	}
	if (result != NULL)
		ares_freeaddrinfo(result);
	q->r->waiting--;
	if (!q->r->dropping)
		deliver(&found, q->fn, q->arg);
}

/* c-ares would open the file each time, which a confined process cannot. */
static void
search_hosts(int fd, const char *name, struct sbx_buf *found)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_address address;
	struct sbx_error ignored;

	if (lseek(fd, 0, SEEK_SET) == -1 || sbx_read_fd(fd, "/etc/hosts", MAX_HOSTS, &text, &ignored) == -1)
		return;
	for (char *rest = text.data, *line, *words; (line = strsep(&rest, "\n")) != NULL;) {
		const char *first = strtok_r(strsep(&line, "#"), " \t\r", &words);

		for (const char *word; first != NULL && (word = strtok_r(NULL, " \t\r", &words)) != NULL;)
			if (strcasecmp(word, name) == 0 && sbx_address_parse(first, strlen(first), &address))
				sbx_buf_add(found, &address, sizeof(address));
	}
}

void
sbx_resolver_ask(struct sbx_resolver *r, const struct sbx_host *host, sbx_answer *fn, void *arg)
{
	static const struct ares_addrinfo_hints hints = {
		.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM
	};
	SBX_AUTOBUF struct sbx_buf name = { 0 }, found = { 0 };

	sbx_buf_add(&name, host->text, sbx_host_length(host));
	if (r->chosen.len == 0)
		search_hosts(r->hosts, name.data, &found);
	if (found.len > 0 || name.len == 0) {
		deliver(&found, fn, arg);
		return;
	}

	struct question *q = sbx_must(malloc(sizeof(*q)));
	*q = (struct question){ .r = r, .fn = fn, .arg = arg };
	r->waiting++;
	sbx_buf_puts(&name, ".");
	ares_getaddrinfo(r->channel, name.data, NULL, &hints, on_answer, q);
}

int
sbx_resolver_fd(const struct sbx_resolver *r)
{
	return r->events;
}

void
sbx_resolver_run(struct sbx_resolver *r)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(r->events, events, MAX_EVENTS, 0);

	for (int i = 0; i < count; i++)
		ares_process_fd(r->channel,
		    events[i].events != EPOLLOUT ? events[i].data.fd : ARES_SOCKET_BAD,
		    events[i].events & EPOLLOUT ? events[i].data.fd : ARES_SOCKET_BAD);
	if (count <= 0)
		ares_process_fd(r->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

void
sbx_resolver_wait(struct sbx_resolver *r)
{
	while (r->waiting > 0) {
		sbx_wait_fd(r->events, POLLIN, sbx_now() + LOOK_MS);
		sbx_resolver_run(r);
	}
}
