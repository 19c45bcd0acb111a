#include "sbx-image/builder/lines.h"

#include <string.h>

#include "base/text.h"

int
sbx_lines_open(struct sbx_lines *l, const char *text, size_t len, struct sbx_error *e)
{
	sbx_buf_add(&l->text, len > 0 ? text : "", len);
	if (strlen(l->text.data) != len)
		return sbx_refuse(e, SBX_INVALID,
		    "it has a NUL byte, as UTF-16 does: save the file as UTF-8");
	if (strchr(l->text.data, '\n') == NULL)
		for (char *end = l->text.data; (end = strchr(end, '\r')) != NULL;)
			*end = '\n';
	l->next = l->text.data;
	while (sbx_after(l->next, "\xef\xbb\xbf") != NULL)
		l->next += 3;
	return 0;
}

void
sbx_lines_free(struct sbx_lines *l)
{
	sbx_buf_free(&l->text);
}

char *
sbx_lines_next(struct sbx_lines *l)
{
	if (l->next == NULL || l->next[0] == '\0')
		return NULL;

	char *line = strsep(&l->next, "\n");
	for (size_t len = strlen(line); len > 0 && line[len - 1] == '\r';)
		line[--len] = '\0';
	l->number++;
	return line;
}

char *
sbx_trim(char *s)
{
	s += strspn(s, SBX_BLANKS);
	for (size_t len = strlen(s); len > 0 && strchr(SBX_BLANKS, s[len - 1]) != NULL;)
		s[--len] = '\0';
	return s;
}
