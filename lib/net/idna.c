#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <unicode/uidna.h>

#include "base/text.h"
#include "net/url.h"

/* U+1E9E was "ss" until Unicode 15.1, and has been U+00DF since. */
#define CAPITAL_SHARP_S "\xe1\xba\x9e"

/* The standard checks neither hyphens nor lengths. */
#define HARMLESS \
	(UIDNA_ERROR_EMPTY_LABEL | UIDNA_ERROR_LABEL_TOO_LONG | UIDNA_ERROR_DOMAIN_NAME_TOO_LONG | \
	    UIDNA_ERROR_LEADING_HYPHEN | UIDNA_ERROR_TRAILING_HYPHEN | UIDNA_ERROR_HYPHEN_3_4)

static UIDNA *idna;
static bool dated;

static bool
convert(const char *text, size_t len, char out[SBX_HOST_SIZE])
{
	UIDNAInfo info = UIDNA_INFO_INITIALIZER;
	UErrorCode status = idna != NULL ? U_ZERO_ERROR : U_MISSING_RESOURCE_ERROR;
	int32_t size = uidna_nameToASCII_UTF8(idna, text, (int32_t)len, out, SBX_HOST_SIZE, &info, &status);

	return U_SUCCESS(status) && size < SBX_HOST_SIZE && (info.errors & ~(uint32_t)HARMLESS) == 0;
}

static void
start(void)
{
	UErrorCode status = U_ZERO_ERROR;
	char out[SBX_HOST_SIZE];

	idna = uidna_openUTS46(UIDNA_CHECK_BIDI | UIDNA_CHECK_CONTEXTJ | UIDNA_NONTRANSITIONAL_TO_ASCII |
		UIDNA_NONTRANSITIONAL_TO_UNICODE,
	    &status);
	dated = !convert(CAPITAL_SHARP_S, strlen(CAPITAL_SHARP_S), out) || strcmp(out, "ss") == 0;
}

bool
sbx_domain_to_ascii(const char *text, size_t len, char out[SBX_HOST_SIZE])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t plain = 0;

	if (memchr(text, '\0', len) != NULL)
		return false;
	for (; plain < len && plain + 1 < SBX_HOST_SIZE && isascii(text[plain]); plain++)
		out[plain] = (char)tolower(text[plain]);
	out[plain] = '\0';
	if (plain == len)
		return true;
	pthread_once(&once, start);
	return sbx_utf8_valid(text, len) &&
	    !(dated && memmem(text, len, CAPITAL_SHARP_S, strlen(CAPITAL_SHARP_S)) != NULL) &&
	    convert(text, len, out);
}
