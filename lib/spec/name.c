#include "spec/name.h"

#include <ctype.h>
#include <string.h>

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789"

bool
sbx_is_id(const char *s)
{
	return strspn(s, ID_CHARACTERS) == SBX_ID_LENGTH && s[SBX_ID_LENGTH] == '\0';
}

int
sbx_name_check(const char *s, struct sbx_error *e)
{
	size_t len = strspn(s, ID_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._-");

	if (len == 0 || len >= SBX_NAME_SIZE || s[len] != '\0' || strchr("._-", s[0]) != NULL)
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.*s\" is not a name: up to 63 letters, digits, '.', '_' and '-', "
		    "starting with a letter or digit",
		    strlen(s) < SBX_NAME_SIZE ? 40 : 8, s);
	return 0;
}

/* It becomes part of a URL's path as it is. */
int
sbx_image_reference_check(const char *s, struct sbx_error *e)
{
	size_t len = strspn(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/@");

	if (sbx_name_check(s, e) == 0)
		return 0;
	if (strpbrk(s, ":/@") == NULL && s[0] != '.')
		return -1;
	if (s[len] != '\0' || len >= SBX_REFERENCE_SIZE || !isalnum((unsigned char)s[0]) ||
	    !isalnum((unsigned char)s[len - 1]) || strstr(s, "/.") != NULL || strstr(s, "//") != NULL)
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.64s\" is neither a name nor a reference such as python:3.12-slim; " SBX_IMPORT_HINT,
		    s);
	return 0;
}
