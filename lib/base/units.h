/* Numbers, sizes, durations and signals as people write them, and the clocks. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define SBX_KIB ((int64_t)1 << 10)
#define SBX_MIB ((int64_t)1 << 20)
#define SBX_GIB ((int64_t)1 << 30)

#define SBX_NEVER INT64_MAX
#define SBX_DURATION_MAX ((int64_t)3650 * 86400 * 1000)

int sbx_parse_int(const char *s, int64_t min, int64_t max, int64_t *out, struct sbx_error *e);
/* "1.5G", "512MB": bytes, with K, M, G or T as powers of 1024. */
int sbx_parse_size(const char *s, int64_t *bytes, struct sbx_error *e);
/* "90", "1.5m", "250ms", "1h30m". */
int sbx_parse_duration(const char *s, int64_t *ms, struct sbx_error *e);
/* "0.5" is 500. */
int sbx_parse_thousandths(const char *s, int64_t *out, struct sbx_error *e);
/* "TERM", "sigterm" or "15". */
int sbx_parse_signal(const char *s, int64_t *sig, struct sbx_error *e);

/* Milliseconds on the monotonic clock, which all deadlines use. */
int64_t sbx_now(void);
/* Milliseconds since 1970. */
int64_t sbx_wall_clock(void);
/* The time left until a deadline, as poll(2) takes it. */
int sbx_poll_timeout(int64_t deadline);

#define SBX_TIME_SIZE 32
/* Reads RFC 3339 as milliseconds since 1970. */
int sbx_parse_time(const char *s, int64_t *ms, struct sbx_error *e);
/* Writes RFC 3339 in UTC, to the second. */
void sbx_format_time(char dst[SBX_TIME_SIZE], int64_t seconds);
/* The same with a fraction of this many digits, from 1 to 9. */
void sbx_format_instant(char dst[SBX_TIME_SIZE], int64_t seconds, int64_t fraction, int digits);
