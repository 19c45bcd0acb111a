/*
 * Reads what a client sends, and holds back each TLS hello and HTTP request until the caller has seen the
 * sites that it names. Bytes of other protocols pass without delay.
 */
#pragma once

#include "net/http.h"
#include "net/url.h"

enum sbx_finding {
	SBX_FOUND_NOTHING, /* until more arrives */
	SBX_FOUND_NAMES,
	SBX_FOUND_REQUEST, /* for a proxy to pass on to target; it has names too */
	SBX_FOUND_TUNNEL,  /* a proxy is asked to connect to target */
	SBX_FOUND_INVALID,
	SBX_FOUND_TOO_LARGE,
};

/* The most of the server's answer that sbx_inspect_answer needs. */
#define SBX_ANSWER_BYTES 43

/* What has been seen of a first line, which can have any length. */
struct sbx_first_line {
	size_t words, word_length, method_length;
	uint64_t window;		       /* the word's latest bytes, in lower case */
	bool no_token, not_capitals, is_get;   /* of the first word */
	bool has_target, has_url, has_version; /* of the second word, and of any later one */
	bool is_request, overlong;
};

/* Where the bytes of a protocol that resembles HTTP have got to: see inspect_lines.c. */
struct sbx_lines {
	enum sbx_mark { SBX_MARK_NONE, SBX_MARK_HOST, SBX_MARK_URL, SBX_MARK_FOLD, SBX_MARK_UPGRADE } mark;
	enum { SBX_URL_NONE, SBX_URL_IN_SCHEME, SBX_URL_AT_COLON, SBX_URL_AT_SLASH } url;
	char field[20]; /* the start of the line, in lower case */
	size_t field_length, words, word_length;
	size_t letters; /* at the end of the word */
	unsigned char last;
	bool after_method, in_host;
	bool web;      /* the word may be a URL of HTTP or WebSocket */
	bool unframed; /* a request could start in the middle of a line */
};

/* They are apart, since they would be more than half of a connection that is no longer inspected. */
struct sbx_found_sites {
	struct sbx_url target;
	struct sbx_host names[2];
};

struct sbx_inspector {
	struct sbx_buf in; /* the caller adds to it */
	bool ended;	   /* and will add no more */
	bool proxying;	   /* requests are for a proxy */
	bool lenient;	   /* what cannot be followed passes, and is no finding */

	/* With a finding. What is held passes at the next call. */
	struct sbx_found_sites *found; /* from the first call until sbx_inspect_close */
	size_t name_count;
	const char *fault;

	enum { SBX_SPEAKS_OTHER, SBX_SPEAKS_HTTP, SBX_SPEAKS_TLS, SBX_SPEAKS_LINES } speaks;
	bool blind;	 /* it has let something pass that may have named a site */
	size_t requests; /* to this server */

	enum {
		SBX_IN_START,
		SBX_IN_FIRST_LINE,
		SBX_IN_HEAD,
		SBX_IN_HELD_HEAD,
		SBX_IN_CHUNK_SIZE,
		SBX_IN_CHUNK_END,
		SBX_IN_TRAILER,
		SBX_IN_UPGRADE, /* nothing passes until sbx_inspect_answer */
		SBX_IN_RECORD,
		SBX_IN_HELLO,
		SBX_IN_LINES,
		SBX_IN_OPAQUE,
	} state;
	size_t at;	 /* in "in": what lies before it is done with */
	size_t searched; /* from there */
	size_t passed;	 /* from there too: the part of a first line that is out already */
	int64_t free;	 /* bytes that pass unread */
	struct sbx_first_line line;
	struct sbx_lines lines;
	struct sbx_buf hello;
	int hellos;
	bool answered; /* the server has, to the first */
};

/* Adds what may pass to out, up to the next finding. */
enum sbx_finding sbx_inspect(struct sbx_inspector *i, struct sbx_buf *out);
/* Whether what may pass depends on the server's next bytes. */
bool sbx_inspect_listens(const struct sbx_inspector *i);
/* Takes a look at those. Returns false if more must come. */
bool sbx_inspect_answer(struct sbx_inspector *i, const char *data, size_t len);
/* Frees what it holds. It can be used again. */
void sbx_inspect_close(struct sbx_inspector *i);

/* For the parts of the inspector. A step returns a finding, or SBX_GO_ON. */
enum { SBX_GO_ON = -1 };
int sbx_inspect_http(struct sbx_inspector *i, struct sbx_buf *out);
int sbx_inspect_tls(struct sbx_inspector *i, struct sbx_buf *out);
int sbx_inspect_lines(struct sbx_inspector *i, struct sbx_buf *out);
/* Whether some server takes it for a space. */
bool sbx_inspect_parts_words(unsigned char c);
void sbx_inspect_pass(struct sbx_inspector *i, size_t len, struct sbx_buf *out);
/* Whether a host with an optional port is spelled so plainly that any server reads the same. */
bool sbx_inspect_is_plain(struct sbx_span text);
/* Adds such a host to the names. */
bool sbx_inspect_name(struct sbx_inspector *i, struct sbx_span text);
int sbx_inspect_give_up(struct sbx_inspector *i, enum sbx_finding finding, const char *fault);
