/* The viewer's half of VNC's protocol, for one who may only look. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

/* Browsers keep pages from connecting to this port, whatever the host. sbx-desktop has the number too. */
#define SBX_VNC_PORT 6665

struct sbx_rfb_filter {
	enum { SBX_RFB_VERSION, SBX_RFB_SECURITY, SBX_RFB_INIT, SBX_RFB_MESSAGES } stage;
	unsigned char head[20];
	size_t len;  /* of what has come of the head */
	size_t rest; /* of the message, after its head */
	bool passes;
};

/*
 * Adds to out those of a viewer's bytes that ask for the picture, and drops keys, the pointer, the clipboard
 * and whatever else changes the desktop. Returns false at a message whose length it cannot know.
 */
bool sbx_rfb_filter(struct sbx_rfb_filter *f, const char *data, size_t len, struct sbx_buf *out);
