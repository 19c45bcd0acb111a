/* A growing run of bytes. Once anything was added, a NUL follows the last byte. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "base/scope.h"

struct sbx_buf {
	char *data;
	size_t len, cap;
};

#define SBX_AUTOBUF SBX_AUTO(sbx_buf_free)

/* Makes room for n more bytes and returns where they go; sbx_buf_resize then counts them. */
char *sbx_buf_room(struct sbx_buf *b, size_t n);
void sbx_buf_resize(struct sbx_buf *b, size_t len);
void sbx_buf_add(struct sbx_buf *b, const void *data, size_t n);
void sbx_buf_puts(struct sbx_buf *b, const char *s);
void sbx_buf_printf(struct sbx_buf *b, const char *fmt, ...) SBX_PRINTF(2, 3);
/* Removes the first n bytes. */
void sbx_buf_drop(struct sbx_buf *b, size_t n);
bool sbx_buf_is_same(const struct sbx_buf *one, const struct sbx_buf *other);
void sbx_buf_free(struct sbx_buf *b);

/* A growing array of owned strings. Once anything was added, a NULL follows the last. */
struct sbx_list {
	char **items;
	size_t len;
};

#define SBX_AUTOLIST SBX_AUTO(sbx_list_free)

void sbx_list_add(struct sbx_list *l, const char *s);
void sbx_list_printf(struct sbx_list *l, const char *fmt, ...) SBX_PRINTF(2, 3);
bool sbx_list_has(const struct sbx_list *l, const char *s);
void sbx_list_sort(struct sbx_list *l);
void sbx_list_free(struct sbx_list *l);
