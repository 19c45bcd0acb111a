#include "base/units.h"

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

int
sbx_parse_int(const char *s, int64_t min, int64_t max, int64_t *out, struct sbx_error *e)
{
	char *end;

	errno = 0;
	long long n = strtoll(s, &end, 10);
	if (!isdigit((unsigned char)s[s[0] == '-']) || *end != '\0' || errno != 0 || n < min || n > max)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not a whole number from %lld to %lld", s,
		    (long long)min, (long long)max);
	*out = n;
	return 0;
}

/* A fraction rounds up, because zero often means "no limit". */
static bool
parse_scaled(const char *s, const struct unit *units, int (*compare)(const char *, const char *), int64_t max,
    int64_t *out)
{
	int64_t digits = 0, divisor = 1;
	bool point = false, any = false;

	for (; isdigit((unsigned char)*s) || (*s == '.' && !point); s++) {
		if (*s == '.') {
			point = true;
			continue;
		}
		if (digits > INT64_MAX / 100 || divisor > INT64_MAX / 100)
			return false;
		digits = digits * 10 + (*s - '0');
		divisor *= point ? 10 : 1;
		any = true;
	}
	for (; any && units->suffix != NULL; units++) {
		if (compare(s, units->suffix) != 0)
			continue;
		if (__builtin_mul_overflow(digits, units->scale, &digits))
			return false;
		*out = digits / divisor + (digits % divisor != 0);
		return *out <= max;
	}
	return false;
}

int
sbx_parse_size(const char *s, int64_t *bytes, struct sbx_error *e)
{
	static const struct unit units[] = { { "", 1 }, { "K", SBX_KIB }, { "M", SBX_MIB }, { "G", SBX_GIB },
		{ "T", SBX_GIB << 10 }, { "KiB", SBX_KIB }, { "MiB", SBX_MIB }, { "GiB", SBX_GIB },
		{ "TiB", SBX_GIB << 10 }, { NULL, 0 } };

	if (!parse_scaled(s, units, strcasecmp, SBX_GIB << 20, bytes))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%s\" is not a size such as 4096, 512K, 64M or 1.5G (at most 1024T)", s);
	return 0;
}

int
sbx_parse_duration(const char *s, int64_t *ms, struct sbx_error *e)
{
	static const struct unit units[] = { { "", 1000 }, { "ms", 1 }, { "s", 1000 }, { "m", 60000 },
		{ "h", 3600000 }, { "d", 86400000 }, { NULL, 0 } };

	if (!parse_scaled(s, units, strcmp, SBX_DURATION_MAX, ms))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%s\" is not a duration such as 30, 250ms, 5m, 2h or 1d (at most 3650d)", s);
	return 0;
}

int
sbx_parse_thousandths(const char *s, int64_t *out, struct sbx_error *e)
{
	static const struct unit units[] = { { "", 1000 }, { NULL, 0 } };

	if (!parse_scaled(s, units, strcmp, INT_MAX, out))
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
