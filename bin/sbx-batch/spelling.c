/* Unknown fields pass through, so without this a job with "memroy" would run with no such limit. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "sbx-batch/job.h"

enum { LONGEST = 32, LONGEST_SHORT = 4 };

/* A spelling, as squash leaves it, and the field that it is taken for. */
static const char *const spellings[][2] = { { "memory", "memory" }, { "mem", "memory" }, { "ram", "memory" },
	{ "timeout", "timeout" }, { "timelimit", "timeout" }, { "maxtime", "timeout" }, { "cpus", "cpus" },
	{ "cpu", "cpus" }, { "pids", "pids" }, { "pid", "pids" }, { "disk", "disk" }, { "ttl", "ttl" },
	{ "limits", "limits" }, { "deny", "deny" }, { "minisolation", "min_isolation" },
	{ "isolation", "min_isolation" }, { "provider", "provider" } };

static const char *const endings[] = { "", "s", "limit", "max", "size", "ms", "sec", "secs", "seconds",
	"bytes", "kb", "mb", "gb", "mib", "gib" };

static void
squash(const char *field, char word[LONGEST])
{
	size_t len = 0;

	for (; *field != '\0' && len < LONGEST - 1; field++)
		if (strchr("-_. ", *field) == NULL)
			word[len++] = (char)tolower((unsigned char)*field);
	word[len] = '\0';
}

/* Short words have too many honest neighbours, as "disk" has "risk", so there only a swap counts. */
static bool
is_slip(const char *word, const char *right)
{
	bool is_short = strlen(right) <= LONGEST_SHORT;

	for (; *word != '\0' && *word == *right; word++)
		right++;
	if (word[0] != '\0' && right[0] != '\0' && word[0] == right[1] && word[1] == right[0] &&
	    strcmp(word + 2, right + 2) == 0)
		return true;
	return !is_short &&
	    ((*word != '\0' && strcmp(word + 1, right) == 0) ||
		(*right != '\0' && strcmp(word, right + 1) == 0) ||
		(*word != '\0' && *right != '\0' && strcmp(word + 1, right + 1) == 0));
}

static bool
is_dressed(const char *word, const char *right)
{
	const char *rest = sbx_after(word, right);

	for (size_t i = 0; rest != NULL && i < SBX_COUNT(endings); i++)
		if (strcmp(rest, endings[i]) == 0)
			return true;
	return false;
}

int
sbx_job_check_spelling(const char *field, struct sbx_error *e)
{
	char word[LONGEST] = "";

	squash(field, word);

	const char *plain = sbx_after(word, "max") != NULL ? word + strlen("max") : word;
	for (size_t i = 0; i < SBX_COUNT(spellings); i++)
		if (is_slip(word, spellings[i][0]) || is_dressed(word, spellings[i][0]) ||
		    is_dressed(plain, spellings[i][0]))
			return sbx_refuse(e, SBX_INVALID,
			    "\"%.64s\" would have no effect: write \"%s\", or another name for data of your own",
			    field, spellings[i][1]);
	return 0;
}
