/* Archives from lines of text. A checksum and half a kilobyte for each name would keep the fuzzer at the
 * door. */
#include <stdio.h>

#include "fuzz.h"

enum { BLOCK = 512, MODE = 100, UID = 108, GID = 116, SIZE = 124, TIME = 136, SUM = 148, TYPE = 156 };
enum { LINK = 157, MAGIC = 257, NAME_BYTES = 100, MAX_BYTES = 128 << 10 };

static void
add_member(struct sbx_buf *out, char type, const char *name, const char *link, const char *mode,
    struct bytes content)
{
	static const char zeros[BLOCK];
	char header[BLOCK] = "";
	unsigned sum = 0;

	strncpy(header, name, NAME_BYTES);
	strncpy(header + MODE, mode, 8);
	strcpy(header + UID, "0");
	strcpy(header + GID, "0");
	snprintf(header + SIZE, 12, "%011o", (unsigned)content.len);
	strcpy(header + TIME, "1");
	memset(header + SUM, ' ', 8);
	header[TYPE] = type;
	strncpy(header + LINK, link, NAME_BYTES);
	memcpy(header + MAGIC, "ustar\00000", 8);
	for (size_t i = 0; i < BLOCK; i++)
		sum += (unsigned char)header[i];
	snprintf(header + SUM, 8, "%06o", sum);
	sbx_buf_add(out, header, BLOCK);
	sbx_buf_add(out, content.data, content.len);
	sbx_buf_add(out, zeros, -content.len % BLOCK);
}

/* A record's length counts its own digits. */
static void
add_record(struct sbx_buf *pax, const char *key, struct bytes rest)
{
	sbx_buf_printf(pax, "%05zu %s", 7 + strlen(key) + rest.len, key);
	sbx_buf_add(pax, rest.data, rest.len);
	sbx_buf_puts(pax, "\n");
}

static void
add_line(struct sbx_buf *out, char type, struct bytes line)
{
	SBX_AUTOBUF struct sbx_buf pax = { 0 };
	struct bytes name = cut(&line, '\t'), second = cut(&line, '\t');
	bool links = type == '1' || type == '2';
	const char *mode = type == '5' ? "755" : "644";

	if (name.len > NAME_BYTES)
		add_record(&pax, "path=", name);
	if (links && second.len > NAME_BYTES)
		add_record(&pax, "linkpath=", second);
	while (line.len > 0) {
		struct bytes field = cut(&line, '\t');

		if (strchr(field.data, '=') != NULL)
			add_record(&pax, "", field);
		else
			mode = field.data;
	}
	if (pax.len > 0)
		add_member(out, 'x', "pax", "", "644", kept(&pax));
	add_member(out, type, name.data, links ? second.data : "", mode,
	    (struct bytes){ second.data, links ? 0 : second.len });
}

void
add_file(struct sbx_buf *archive, const char *name, struct bytes content)
{
	add_member(archive, '0', name, "", "644", content);
}

void
add_lines(struct sbx_buf *archive, struct bytes lines)
{
	static const char end[2 * BLOCK];

	while (lines.len > 0 && archive->len < MAX_BYTES) {
		struct bytes line = cut(&lines, '\n');

		if (line.data[0] == '!') {
			sbx_buf_resize(archive, archive->len - SBX_MIN(archive->len, 100 * (line.len - 1)));
			return;
		}
		if (line.len > 0)
			add_line(archive, line.data[0], (struct bytes){ line.data + 1, line.len - 1 });
	}
	sbx_buf_add(archive, end, sizeof(end));
}

struct bytes
archive_of(struct bytes lines)
{
	SBX_AUTOBUF struct sbx_buf archive = { 0 };

	add_lines(&archive, lines);
	return kept(&archive);
}
