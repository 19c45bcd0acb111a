#include "base/units.h"

#include <bsd/stdlib.h>
#include <ctype.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/scope.h"

struct unit {
	const char *suffix;
	int64_t scale;
};

static const struct unit thousandths[] = { { "", 1000 }, { NULL, 0 } };

int
sbx_parse_int(const char *s, int64_t min, int64_t max, int64_t *out, struct sbx_error *e)
{
	const char *wrong;
	long long n = strtonum(s, min, max, &wrong);

	if (wrong != NULL || !isdigit((unsigned char)s[s[0] == '-']))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not a whole number from %lld to %lld", s,
		    (long long)min, (long long)max);
	*out = n;
	return 0;
}

/* Reads a number at *s, and moves past it. It is digits / divisor. */
static bool
take_number(const char **s, int64_t *digits, int64_t *divisor)
{
	bool point = false, any = false;

	*digits = 0;
	*divisor = 1;
	for (; isdigit((unsigned char)**s) || (**s == '.' && !point); ++*s) {
		if (**s == '.') {
			point = true;
			continue;
		}
		if (*digits > INT64_MAX / 100 || *divisor > INT64_MAX / 100)
			return false;
		*digits = *digits * 10 + (**s - '0');
		*divisor *= point ? 10 : 1;
		any = true;
	}
	return any;
}

/*
 * Reads a number and one of the units at *s, moves past them, and returns the unit or NULL.
 * A fraction rounds up, because zero often means "no limit".
 */
static const struct unit *
take_scaled(const char **s, const struct unit *units, int (*compare)(const char *, const char *, size_t),
    int64_t *out)
{
	int64_t digits, divisor;

	if (!take_number(s, &digits, &divisor))
		return NULL;

	size_t len = strcspn(*s, "0123456789.");
	while (units->suffix != NULL &&
	    (strlen(units->suffix) != len || compare(*s, units->suffix, len) != 0))
		units++;
	if (units->suffix == NULL || __builtin_mul_overflow(digits, units->scale, &digits))
		return NULL;
	*s += len;
	*out = digits / divisor + (digits % divisor != 0);
	return units;
}

static bool
parse_scaled(const char *s, const struct unit *units, int64_t max, int64_t *out)
{
	return take_scaled(&s, units, strncasecmp, out) != NULL && *s == '\0' && *out <= max;
}

/* As in Docker's limits, MB is a power of 1024 too. */
int
sbx_parse_size(const char *s, int64_t *bytes, struct sbx_error *e)
{
	static const struct unit units[] = { { "", 1 }, { "B", 1 }, { "K", SBX_KIB }, { "KB", SBX_KIB },
		{ "KiB", SBX_KIB }, { "M", SBX_MIB }, { "MB", SBX_MIB }, { "MiB", SBX_MIB }, { "G", SBX_GIB },
		{ "GB", SBX_GIB }, { "GiB", SBX_GIB }, { "T", SBX_GIB << 10 }, { "TB", SBX_GIB << 10 },
		{ "TiB", SBX_GIB << 10 }, { NULL, 0 } };

	if (!parse_scaled(s, units, SBX_GIB << 20, bytes))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%s\" is not a size such as 4096, 512K, 64MB or 1.5G (at most 1024T)", s);
	return 0;
}

/* Each part has a smaller unit than the one before. Only a number on its own may have none: "1h30" is
 * unclear. */
static bool
parse_parts(const char *s, int64_t *ms)
{
	static const struct unit units[] = { { "d", 86400000 }, { "h", 3600000 }, { "m", 60000 },
		{ "s", 1000 }, { "ms", 1 }, { NULL, 0 } };
	const struct unit *unit = units;
	int64_t part;

	*ms = 0;
	do {
		if ((unit = take_scaled(&s, unit, strncmp, &part)) == NULL || part > SBX_DURATION_MAX - *ms)
			return false;
		*ms += part;
		unit++;
	} while (*s != '\0');
	return true;
}

int
sbx_parse_duration(const char *s, int64_t *ms, struct sbx_error *e)
{
	if (!parse_scaled(s, thousandths, SBX_DURATION_MAX, ms) && !parse_parts(s, ms))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%s\" is not a duration such as 30, 250ms, 5m, 1h30m or 1d (at most 3650d)", s);
	return 0;
}

int
sbx_parse_thousandths(const char *s, int64_t *out, struct sbx_error *e)
{
	if (!parse_scaled(s, thousandths, INT_MAX, out))
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not a number such as 2 or 0.5", s);
	return 0;
}

int
sbx_parse_signal(const char *s, int64_t *sig, struct sbx_error *e)
{
	const char *name = strncasecmp(s, "SIG", 3) == 0 ? s + 3 : s;

	if (isdigit((unsigned char)*s))
		return sbx_parse_int(s, 1, NSIG - 1, sig, e);
	for (int i = 1; i < NSIG; i++) {
		const char *known = sigabbrev_np(i);

		if (known != NULL && strcasecmp(name, known) == 0) {
			*sig = i;
			return 0;
		}
	}
	return sbx_refuse(e, SBX_INVALID, "\"%s\" is not a signal such as TERM, KILL or 9", s);
}

static int64_t
read_clock(clockid_t id)
{
	struct timespec t;

	clock_gettime(id, &t);
	return (int64_t)t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

int64_t
sbx_now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

int64_t
sbx_wall_clock(void)
{
	return read_clock(CLOCK_REALTIME);
}

int
sbx_poll_timeout(int64_t deadline)
{
	if (deadline == SBX_NEVER)
		return -1;

	int64_t left = deadline - sbx_now();
	return left < 0 ? 0 : (int)SBX_MIN(left, INT_MAX);
}

void
sbx_format_time(char dst[SBX_TIME_SIZE], int64_t seconds)
{
	time_t t = seconds;
	struct tm tm;

	if (gmtime_r(&t, &tm) == NULL || strftime(dst, SBX_TIME_SIZE, "%FT%TZ", &tm) == 0)
		dst[0] = '\0';
}

void
sbx_format_instant(char dst[SBX_TIME_SIZE], int64_t seconds, int64_t fraction, int digits)
{
	sbx_format_time(dst, seconds);

	size_t len = strcspn(dst, "Z");
	snprintf(dst + len, SBX_TIME_SIZE - len, ".%0*lldZ", digits, (long long)fraction);
}

int
sbx_parse_time(const char *s, int64_t *ms, struct sbx_error *e)
{
	struct tm tm = { 0 }, zone = { 0 };
	const char *rest = strptime(s, "%Y-%m-%dT%H:%M:%S", &tm);
	int64_t fraction = 0, weight = 100;

	if (rest != NULL && *rest == '.')
		for (rest++; *rest >= '0' && *rest <= '9'; rest++, weight /= 10)
			fraction += (*rest - '0') * weight;
	if (rest == NULL || (rest = strptime(rest, "%z", &zone)) == NULL || *rest != '\0')
		return sbx_refuse(e, SBX_INVALID, "\"%.64s\" is not a time such as 2026-01-31T12:00:00Z", s);
	*ms = (timegm(&tm) - zone.tm_gmtoff) * 1000 + fraction;
	return 0;
}
