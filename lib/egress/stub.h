/*
 * The DNS server inside a sandbox. It asks nobody: each name gets a placeholder address, by which a later
 * connection is known to be for that name.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "net/address.h"

#define SBX_STUB_NAMES 4096
#define SBX_DNS_NAME_SIZE 254
#define SBX_DNS_PACKET_SIZE 512

/* The latest names. All zeros is an empty one. */
struct sbx_stub {
	uint32_t addresses[SBX_STUB_NAMES];
	size_t next;
	char names[SBX_STUB_NAMES][SBX_DNS_NAME_SIZE];
};

/* Turns the query in packet into its answer. Returns the length, or 0 if it gets none. */
size_t sbx_stub_answer(struct sbx_stub *s, uint8_t packet[SBX_DNS_PACKET_SIZE], size_t len);
/* Whether it is in the range that placeholders come from. */
bool sbx_stub_is_placeholder(const struct sbx_address *a);
/* The name behind a placeholder, or NULL. */
const char *sbx_stub_name(const struct sbx_stub *s, uint32_t address);
