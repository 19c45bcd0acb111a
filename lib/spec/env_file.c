/* Files of variables, in the format of Docker's --env-file. They hold secrets, so no error quotes a line. */
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "spec/env.h"

/* execve(2) takes no longer string than MAX_LINE_BYTES. */
enum { MAX_FILE_BYTES = 1 << 20, MAX_LINE_BYTES = (128 << 10) - 1, MAX_VARIABLES = 4096 };

/* A byte order mark starts each of the files that were joined into this one. The last is a no-break space. */
static char *
skip_blanks(char *line)
{
	static const char *const blanks[] = { " ", "\t", "\v", "\f", "\xef\xbb\xbf", "\xc2\xa0" };

	for (size_t i = 0; i < SBX_COUNT(blanks);) {
		bool found = sbx_after(line, blanks[i]) != NULL;

		line += found ? strlen(blanks[i]) : 0;
		i = found ? 0 : i + 1;
	}
	return line;
}

static int
take_line(struct sbx_list *env, const char *line, struct sbx_error *e)
{
	if (line[0] == '\0' || line[0] == '#')
		return 0;
	if (!sbx_utf8_valid(line, strlen(line)))
		return sbx_refuse(e, SBX_INVALID, "it is not UTF-8: save the file in that encoding");
	if (strlen(line) > MAX_LINE_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "it is longer than %d bytes", MAX_LINE_BYTES);
	if (strcspn(line, " \t") < strcspn(line, "="))
		return sbx_refuse(e, SBX_INVALID, "%s",
		    sbx_after(line, "export ") != NULL ?
			"write NAME=VALUE without \"export\"" :
			"the name has white space: write NAME=VALUE, on one line");
	if (sbx_env_option(env, line, e) == -1)
		return -1;
	if (env->len > MAX_VARIABLES)
		return sbx_refuse(e, SBX_LIMIT, "there are more than %d variables", MAX_VARIABLES);
	return 0;
}

int
sbx_env_lines(struct sbx_list *env, struct sbx_buf *text, struct sbx_error *e)
{
	char *next = text->data, *end = next + text->len;

	for (size_t number = 1; next < end; number++) {
		char *line = next, *last = line + strcspn(line, "\r\n");

		if (last < end && *last == '\0')
			return sbx_refuse(e, SBX_INVALID,
			    "line %zu: it has a NUL byte, as UTF-16 does: save the file as UTF-8", number);
		next = last + (sbx_after(last, "\r\n") != NULL ? 2 : 1);
		*last = '\0';
		if (take_line(env, skip_blanks(line), e) == -1)
			return sbx_refuse(e, e->code, "line %zu: %s", number, e->msg);
	}
	return 0;
}

int
sbx_env_file(struct sbx_list *env, const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOCLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	if (fd == -1)
		return sbx_fail(e, errno, "open %s", path);
	sbx_buf_puts(&text, "");
	if (sbx_read_fd(fd, path, MAX_FILE_BYTES, &text, e) == -1)
		return -1;
	return sbx_env_lines(env, &text, e) == 0 ? 0 : sbx_refuse(e, e->code, "%.200s, %s", path, e->msg);
}
