#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *
sbx_buf_room(struct sbx_buf *b, size_t n)
{
	if (b->data == NULL || b->cap - b->len <= n) {
		b->cap = b->len + b->len / 2 + n + 64;
		b->data = sbx_must(realloc(b->data, b->cap));
		b->data[b->len] = '\0';
	}
	return b->data + b->len;
}

void
sbx_buf_resize(struct sbx_buf *b, size_t len)
{
	if (b->data == NULL)
		sbx_buf_room(b, len);
	b->len = len;
	b->data[len] = '\0';
}

void
sbx_buf_add(struct sbx_buf *b, const void *data, size_t n)
{
	char *end = sbx_buf_room(b, n);

	if (n > 0)
		memcpy(end, data, n);
	sbx_buf_resize(b, b->len + n);
}

void
sbx_buf_puts(struct sbx_buf *b, const char *s)
{
	sbx_buf_add(b, s, strlen(s));
}

void
sbx_buf_printf(struct sbx_buf *b, const char *fmt, ...)
{
	SBX_AUTOFREE char *text = NULL;
	va_list ap;

	va_start(ap, fmt);
	if (vasprintf(&text, fmt, ap) == -1)
		text = NULL;
	va_end(ap);
	sbx_buf_puts(b, sbx_must(text));
}

void
sbx_buf_drop(struct sbx_buf *b, size_t n)
{
	if (n == 0)
		return;
	memmove(b->data, b->data + n, b->len - n);
	sbx_buf_resize(b, b->len - n);
}

bool
sbx_buf_is_same(const struct sbx_buf *one, const struct sbx_buf *other)
{
	return one->len == other->len && (one->len == 0 || memcmp(one->data, other->data, one->len) == 0);
}

void
sbx_buf_free(struct sbx_buf *b)
{
	free(b->data);
	*b = (struct sbx_buf){ 0 };
}

void
sbx_list_add(struct sbx_list *l, const char *s)
{
	/* The array doubles whenever its length reaches a power of two. */
	if ((l->len & (l->len - 1)) == 0)
		l->items = sbx_must(reallocarray(l->items, 2 * l->len + 2, sizeof(char *)));
	l->items[l->len++] = sbx_must(strdup(s));
	l->items[l->len] = NULL;
}

void
sbx_list_printf(struct sbx_list *l, const char *fmt, ...)
{
	SBX_AUTOFREE char *word = NULL;
	va_list ap;

	va_start(ap, fmt);
	int len = vasprintf(&word, fmt, ap);
	va_end(ap);
	sbx_list_add(l, sbx_must(len != -1 ? word : NULL));
}

static int
compare(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void
sbx_list_sort(struct sbx_list *l)
{
	if (l->len > 1)
		qsort(l->items, l->len, sizeof(char *), compare);
}

void
sbx_list_free(struct sbx_list *l)
{
	for (size_t i = 0; i < l->len; i++)
		free(l->items[i]);
	free(l->items);
	*l = (struct sbx_list){ 0 };
}

bool
sbx_list_has(const struct sbx_list *l, const char *s)
{
	for (size_t i = 0; i < l->len; i++)
		if (strcmp(l->items[i], s) == 0)
			return true;
	return false;
}
