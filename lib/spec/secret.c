/* A guess at whether a variable holds a secret. It errs towards yes. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "spec/env.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

static bool
has_any(const char *text, const char *const *parts)
{
	for (; *parts != NULL; parts++)
		if (strcasestr(text, *parts) != NULL)
			return true;
	return false;
}

/* Whether a run of letters in name ends in suffix, or with whole, is just that. */
static bool
has_word(const char *name, const char *suffix, bool whole)
{
	for (const char *at = name; (at = strcasestr(at, suffix)) != NULL; at++)
		if (!isalpha((unsigned char)at[strlen(suffix)]) &&
		    (!whole || at == name || !isalpha((unsigned char)at[-1])))
			return true;
	return false;
}

static bool
secret_name(const char *name)
{
	static const char *const parts[] = { "SECRET", "TOKEN", "PASSW", "PASSPHRASE", "PASSCODE",
		"CREDENTIAL", "PRIVATE", "AUTHORIZATION", "AUTHENTICAT", "COOKIE", "SESSION", "WEBHOOK",
		"BEARER", "MNEMONIC", "CONNECTION_STRING", "CONNECTIONSTRING", NULL };
	static const char *const endings[] = { "KEY", "KEYS", "AUTH", "PASS", "PWD", "CREDS" };
	static const char *const words[] = { "PW", "PAT", "PIN", "DSN", "JWT", "OTP", "SALT", "SEED" };

	for (size_t i = 0; i < SBX_COUNT(endings); i++)
		if (has_word(name, endings[i], false))
			return true;
	for (size_t i = 0; i < SBX_COUNT(words); i++)
		if (has_word(name, words[i], true))
			return true;
	return has_any(name, parts);
}

/* scheme://anything@host, except the bare account names that ssh URLs carry. */
static bool
has_url_credentials(const char *value)
{
	for (const char *at = value; (at = strstr(at, "://")) != NULL; at += 3) {
		size_t user = strcspn(at + 3, "@ \t\n");
		bool ssh = at - value >= 3 && strncmp(at - 3, "ssh", 3) == 0;
		size_t colon = strcspn(at + 3, ":"), slash = strcspn(at + 3, "/");

		if (at[3 + user] == '@' && (colon < SBX_MIN(user, slash) || (user < slash && !ssh)))
			return true;
	}
	return false;
}

static bool
random_run(const char *run, size_t len)
{
	static const char *const prefixes[] = { "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_",
		"glpat-", "sk-", "sk_", "rk_", "xox", "xapp-", "AKIA", "ASIA", "AIza", "hf_", "npm_", "pypi-",
		"e2b_", "eyJ", "AGE-SECRET-KEY-" };
	size_t upper = 0, lower = 0, digits = 0, hex = 0, longest_hex = 0;

	for (size_t i = 0; len >= 12 && i < SBX_COUNT(prefixes); i++)
		if (sbx_after(run, prefixes[i]) != NULL)
			return true;
	for (size_t i = 0; i < len; i++) {
		unsigned char c = (unsigned char)run[i];

		upper += isupper(c) != 0;
		lower += islower(c) != 0;
		digits += isdigit(c) != 0;
		hex = isxdigit(c) ? hex + 1 : 0;
		longest_hex = hex > longest_hex ? hex : longest_hex;
	}
	return longest_hex >= 32 || (len >= 24 && upper >= 4 && lower >= 4 && (digits > 0 || len >= 40));
}

static bool
secret_value(const char *value)
{
	static const char *const parts[] = { "-----BEGIN ",
		"password=", "passwd=", "pwd=", "secret=", "token=", "key=", "sig=", "password\"", "secret\"",
		"token\"", "key\"", "bearer ", "authorization:", NULL };
	/* A slash belongs to base64, unless the value is a path. */
	const char *alphabet = value[0] == '/' ? ALPHANUMERIC "+_-" : ALPHANUMERIC "+_-/";

	for (const char *at = value; *at != '\0';) {
		size_t len = strspn(at, alphabet);

		if (random_run(at, len))
			return true;
		at += len > 0 ? len : 1;
	}
	return has_any(value, parts) || has_url_credentials(value);
}

bool
sbx_looks_secret(const char *name, const char *value)
{
	return secret_name(name) || secret_value(value);
}
