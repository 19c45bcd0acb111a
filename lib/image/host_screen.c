/* What is kept back of the host's /etc, though every account there may read it. */
#include <ctype.h>
#include <fnmatch.h>
#include <regex.h>
#include <string.h>

#include "image/host.h"

/* In /etc itself: the host's identity, accounts, network, services and package sources. */
static const char *const barred_at_top[] = { "NetworkManager", "apt", "containers", "cron*", "crypttab",
	"default", "dhcp", "dnf", "docker", "environment*", "fstab", "group*", "gshadow*", "host*", "init.d",
	"krb5*", "ldap", "machine-*", "mailname", "netplan", "network*", "openldap", "pam.*", "passwd*",
	"profile*", "resolv*", "security", "shadow*", "ssh", "sub[ug]id*", "sudo*", "sysconfig", "systemd",
	"yum*", NULL };

/* At any depth: where credentials are kept by custom. */
static const char *const barred_anywhere[] = { "*.env", "*.key", "*condarc*", "*credential*", "*curlrc*",
	"*gemrc*", "*gitconfig*", "*netrc*", "*npmrc*", "*passw*", "*secret*", "*token*", "*wgetrc*",
	"*yarnrc*", "pip.conf*", "private", "settings*.xml*", NULL };

static const char *const telling[] = { "apikey", "authoriz", "bearer", "credential", "pass", "private key",
	"proxy", "pwd", "secret", "token" };

/* In a comment, these may say what the value before it is. */
static const char *const labels[] = { "api key", "apikey", "credential", "passphrase", "passw", "secret",
	"token" };

/*
 * A password may start with a slash or a dollar too. So a path starts in a well-known directory or a
 * variable, and a variable that stands alone has braces or only capitals. One of another section, as in
 * OpenSSL's $section::name, does not count: its own line may have been left out, and OpenSSL then fails.
 */
#define NAME "^[ \t]*(export )?[[:alnum:]_.-]+[ \t]*[=: \t][ \t]*"
#define END "[ \t\r\n]*$"
#define WORD "[A-Za-z_][A-Za-z0-9_]*"
#define VARIABLE "\\$([{]" WORD "[}]|[(]" WORD "[)]|ENV::" WORD "|[A-Z_]+)"
#define TOP \
	"(/(bin|dev|etc|home|lib|opt|proc|root|run|sbin|srv|tmp|usr|var)|~|[.][.]?|[$][a-z_]+|" VARIABLE ")"
#define PLACE "(" VARIABLE "|" TOP "/[A-Za-z0-9_./-]*)"
static const char reference[] = NAME "(" PLACE "|\"" PLACE "\")" END;
static const char small_choice[] = NAME "([0-9]{1,3}|yes|no|true|false|on|off)" END;

/* So many letters and digits in a row, with some of each, are taken for a key. */
enum { KEY_LENGTH = 20, KEY_DIGITS = 2 };

static bool
matches(const char *const *patterns, const char *name)
{
	for (; *patterns != NULL; patterns++)
		if (fnmatch(*patterns, name, FNM_CASEFOLD | FNM_LEADING_DIR | FNM_PATHNAME) == 0)
			return true;
	return false;
}

bool
sbx_host_is_barred(const char *path)
{
	for (const char *at = path; *at != '\0'; at++)
		if ((at == path || at[-1] == '/') && matches(barred_anywhere, at))
			return true;
	return matches(barred_at_top, path);
}

static bool
has_key(const char *line)
{
	size_t run = 0, digits = 0;

	for (const char *at = line; *at != '\0'; at++) {
		run = isalnum((unsigned char)*at) ? run + 1 : 0;
		digits = run == 0 ? 0 : digits + (isdigit((unsigned char)*at) != 0);
		if (run >= KEY_LENGTH && digits >= KEY_DIGITS && digits < run)
			return true;
	}
	return false;
}

static bool
is_telling(const char *line)
{
	for (size_t i = 0; i < SBX_COUNT(telling); i++)
		if (strcasestr(line, telling[i]) != NULL)
			return true;
	for (const char *at = line; *at != '\0'; at++) {
		/* "auth" but not "authority", a setting whose name ends in "key", and a URL with an account.
		 */
		if ((strncasecmp(at, "auth", 4) == 0 && strncasecmp(at, "author", 6) != 0) ||
		    (strncasecmp(at, "key", 3) == 0 &&
			strspn(at + 3 + strspn(at + 3, " \t\"'"), "=:>") > 0) ||
		    (strncmp(at, "://", 3) == 0 && at[3 + strcspn(at + 3, "@/ \t")] == '@'))
			return true;
	}
	return has_key(line);
}

static size_t
count(const char *line, const char *set)
{
	size_t n = 0;

	for (; *line != '\0'; line++)
		n += strchr(set, *line) != NULL;
	return n;
}

/* Whether it is NAME=VALUE, with a value that cannot go on in the next line. */
static bool
is_whole_setting(const char *line)
{
	size_t len = strlen(line);

	while (len > 0 && isspace((unsigned char)line[len - 1]))
		len--;
	return strchr(line, '=') != NULL && strchr("=,+|", line[len - 1]) == NULL && count(line, "<>") == 0 &&
	    count(line, "\"") % 2 == 0 && count(line, "'") % 2 == 0 &&
	    count(line, "([{") == count(line, ")]}");
}

static bool
is_comment(const char *start)
{
	return (start[0] == '#' && start[1] != '!') || start[0] == ';' || strncmp(start, "//", 2) == 0;
}

static bool
has_form(const char *line, const char *form)
{
	regex_t compiled;

	if (regcomp(&compiled, form, REG_EXTENDED | REG_NOSUB) != 0)
		return false;

	bool found = regexec(&compiled, line, 0, NULL, 0) == 0;
	regfree(&compiled);
	return found;
}

/* Cuts a trailing comment off a single line, and returns whether it calls the rest a secret. */
static bool
cut_comment(char *line)
{
	char *end = line + strcspn(line, "\r\n"), quote = '\0';

	if (end[strspn(end, "\r\n")] != '\0')
		return false;
	/* Straight after the "=", it may as well be the value. */
	if (has_form(line, "^[^=#]*=[ \t]*#"))
		return false;
	for (char *at = line + 1; at < end; at++) {
		if (at[-1] == quote)
			quote = '\0';
		else if (quote == '\0' && strchr("\"'", at[-1]) != NULL)
			quote = at[-1];
		if (quote != '\0' || *at != '#' || at[-1] == '$' ||
		    !(isblank((unsigned char)at[-1]) || isblank((unsigned char)at[1])))
			continue;

		bool labelled = false;
		for (size_t i = 0; i < SBX_COUNT(labels); i++)
			labelled |= strcasestr(at, labels[i]) != NULL;
		memmove(at, end, strlen(end) + 1);
		return labelled && !has_form(line, small_choice);
	}
	return false;
}

/* The length of the first line with its end, and with joined also of those that backslashes add to it. */
static size_t
line_length(const char *text, bool joined)
{
	size_t len = 0;

	for (bool more = true; more && text[len] != '\0';) {
		size_t end = len + strcspn(text + len, "\n"),
		       last = end - (end > len && text[end - 1] == '\r');

		more = joined && last > len && text[last - 1] == '\\';
		len = end + (text[end] != '\0');
	}
	return len;
}

bool
sbx_host_screen(const char *text, size_t len, struct sbx_buf *out)
{
	bool in_telling_section = false;
	size_t dropped_indent = SIZE_MAX;

	sbx_buf_puts(out, "");
	if (strlen(text) != len)
		return false;
	if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
		text += 3;
	for (size_t n; *text != '\0'; text += n) {
		size_t indent = strspn(text, " \t");
		const char *start = text + indent;

		n = line_length(text, !is_comment(start));
		if (is_comment(start))
			continue;

		SBX_AUTOFREE char *line = sbx_must(strndup(text, n));
		bool tells = is_telling(line), blank = strchr("\r\n", *start) != NULL;
		/* Not every format has such comments, so a line that is harmless as it stands stays whole. */
		if (tells)
			tells = cut_comment(line) || is_telling(line);

		bool refers = tells && !has_key(line) && has_form(line, reference);
		/* In some formats a value goes on in the lines that are indented further. */
		if (!blank && indent > dropped_indent)
			return false;
		if (*start == '[')
			in_telling_section = tells;
		else if (tells && !refers && !in_telling_section && !is_whole_setting(line))
			return false;
		if (!blank)
			dropped_indent = tells && !in_telling_section ? indent : SIZE_MAX;
		if ((!tells || refers) && !in_telling_section)
			sbx_buf_puts(out, line);
	}
	return true;
}
