/* UTF-8, and the encodings that turn bytes into text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

/* The length of the well-formed character that starts at s, or 0. */
size_t sbx_utf8_length(const char *s, size_t len);
bool sbx_utf8_valid(const char *s, size_t len);
/* The code point of the well-formed character of n bytes at s. */
uint32_t sbx_utf8_value(const char *s, size_t n);
/* A surrogate, which is no character, becomes a byte that is not UTF-8. */
void sbx_utf8_add(struct sbx_buf *out, uint32_t codepoint);

/* Whether a terminal may act on it: C0, DEL, C1, and what breaks a line or changes its direction. */
bool sbx_is_control(uint32_t codepoint);
/* Copies as much as fits, with \xNN for control characters and stray bytes. Returns the length. */
size_t sbx_escape(char *dst, size_t size, const char *s, size_t len);

/* Several times as fast as snprintf. Returns where the NUL is. */
char *sbx_decimal(char *dst, unsigned number);
/* dst takes 2 * len + 1 bytes. */
void sbx_hex(char *dst, const unsigned char *bytes, size_t len);

void sbx_base64_encode(struct sbx_buf *out, const void *bytes, size_t len);
/* Padding is optional. Returns false for anything else that is not base64. */
bool sbx_base64_decode(struct sbx_buf *out, const char *s, size_t len);

/* What follows prefix in s, or NULL if s starts otherwise. */
const char *sbx_after(const char *s, const char *prefix);

/* The value of a variable of the environment, or NULL if it is unset or empty. */
const char *sbx_setting(const char *name);

/* snprintf that treats truncation as an error. */
int sbx_format(char *dst, size_t size, struct sbx_error *e, const char *fmt, ...) SBX_PRINTF(4, 5);

/* Fills dst with len random characters of [a-z0-9] and a NUL. */
void sbx_random_name(char *dst, size_t len);
