/* A policy as people write it: options, and files of them. */
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "policy/policy.h"
#include "record/reader.h"

#define BLANKS " \t"

enum { MAX_LINES = 1000000 };

/* A comment starts a word, so that a password can have the sign. */
static void
cut_comment(char *line)
{
	for (char *sign = line; (sign = strchr(sign, '#')) != NULL; sign++) {
		if (sign == line || strchr(BLANKS, sign[-1]) != NULL) {
			*sign = '\0';
			return;
		}
	}
}

/* A verb that has lost its rule must not pass for a host of that name. */
static int
take_line(struct sbx_policy *p, char *line, struct sbx_error *e)
{
	char *rest;

	cut_comment(line);

	const char *first = strtok_r(line, BLANKS, &rest),
		   *second = first != NULL ? strtok_r(NULL, BLANKS, &rest) : NULL;
	if (first == NULL)
		return 0;
	if (second == NULL && (first[0] == '-' || sbx_policy_has_setting(first)))
		return sbx_refuse(e, SBX_INVALID, "\"%.40s\" needs a space and a value", first);
	if (second == NULL)
		return sbx_policy_set(p, "allow", first, e);
	if (strtok_r(NULL, BLANKS, &rest) != NULL)
		return sbx_refuse(e, SBX_INVALID, "a line has one setting and one value");
	return sbx_policy_set(p, sbx_after(first, "--") != NULL ? first + 2 : first, second, e);
}

int
sbx_policy_read(struct sbx_policy *p, int fd, struct sbx_error *e)
{
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	size_t number;
	int got;

	sbx_reader_init(&reader, fd, NULL);
	while ((got = sbx_reader_line(&reader, &line, &number, e)) == 1) {
		if (number > MAX_LINES)
			return sbx_refuse(e, SBX_LIMIT, "it has more than %d lines", MAX_LINES);
		/* After a lone CR, a comment would otherwise take the rest of the file with it. */
		for (char *rest = line.data; rest != NULL;)
			if (take_line(p, strsep(&rest, "\r"), e) == -1)
				return sbx_refuse(e, e->code, "line %zu: %s", number, e->msg);
	}
	return got;
}

static int
read_file(struct sbx_policy *p, const char *path, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	if (fd == -1)
		return sbx_fail(e, errno, "open %s", path);

	size_t before = p->entries;
	if (sbx_policy_read(p, fd, e) == -1)
		return sbx_refuse(e, e->code, "%s: %s", path, e->msg);
	if (p->entries == before)
		sbx_warn("note: %s has no rules", path);
	return 0;
}

int
sbx_policy_option(struct sbx_policy *p, const char *option, const char *value, struct sbx_error *e)
{
	const char *name = option + strlen("--");

	return strcmp(name, "policy") == 0 ? read_file(p, value, e) : sbx_policy_set(p, name, value, e);
}
