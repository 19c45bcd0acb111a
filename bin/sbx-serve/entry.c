/* Files as envd describes them. Each field is read by its type, as the guest is hostile. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "serve.h"

json_object *
file_request(struct exchange *x, const char *op, const char *verb, const char *path)
{
	json_object *request = request_as_user(x, op);

	if (request != NULL) {
		sbx_json_set_str(request, "verb", verb);
		sbx_json_set_str(request, "path", path != NULL && path[0] != '\0' ? path : ".");
		sbx_json_set_str(request, "detail", ATTRIBUTE_PREFIX);
		sbx_json_set_bool(request, "exact", true);
		sbx_json_set_bool(request, "assisted", true);
	}
	return request;
}

/* The protocol has only UTF-8, so another byte becomes U+FFFD. */
static void
copy_text(json_object *to, const char *key, json_object *from, const char *from_key)
{
	SBX_AUTOBUF struct sbx_buf bytes = { 0 }, text = { 0 };
	struct sbx_error e;

	if (sbx_json_bytes(from, from_key, &bytes, &e) != 1)
		return;
	sbx_buf_puts(&text, "");
	for (size_t at = 0, n; at < bytes.len; at += n != 0 ? n : 1) {
		if ((n = sbx_utf8_length(bytes.data + at, bytes.len - at)) != 0)
			sbx_buf_add(&text, bytes.data + at, n);
		else
			sbx_utf8_add(&text, 0xfffd);
	}
	sbx_json_set_bytes(to, key, text.data, text.len);
}

static json_object *
identify(json_object *entry)
{
	static const struct sbx_field fields[] = { { "attributes", SBX_FIELD_MAP }, { 0 } };
	json_object *info = sbx_json_object(), *attributes = sbx_json_get(entry, "attributes");
	struct sbx_error e;

	copy_text(info, "name", entry, "name");
	copy_text(info, "path", entry, "path");
	if (attributes != NULL && sbx_fields_check(entry, fields, false, &e) == 0)
		sbx_json_set(info, "metadata", json_object_get(attributes));
	return info;
}

json_object *
written_info(json_object *entry)
{
	json_object *info = identify(entry);

	sbx_json_set_str(info, "type", "file");
	return info;
}

static void
add_mode(json_object *info, json_object *entry, bool link)
{
	const char *octal = sbx_json_str(entry, "mode");
	long mode = octal != NULL ? strtol(octal, NULL, 8) & 0777 : 0;
	char text[] = "-rwxrwxrwx";

	if (link)
		text[0] = 'L';
	else if (sbx_json_is(entry, "type", "dir"))
		text[0] = 'd';
	for (int bit = 0; bit < 9; bit++)
		if (!(mode & (0400 >> bit)))
			text[1 + bit] = '-';
	sbx_json_set_int(info, "mode", mode);
	sbx_json_set_str(info, "permissions", text);
}

static void
add_time(json_object *info, json_object *entry)
{
	const char *modified = sbx_json_str(entry, "modified");
	int64_t ms, ns = sbx_json_int(entry, "modified_ns", 0);
	char text[SBX_TIME_SIZE];
	struct sbx_error e;

	if (modified == NULL || sbx_parse_time(modified, &ms, &e) == -1 || ms < 0)
		ms = 0;
	sbx_format_instant(text, ms / 1000, ns >= 0 && ns < 1000000000 ? ns : 0, 9);
	sbx_json_set_str(info, "modifiedTime", text);
}

/* The SDKs leave out an entry that is neither, so a FIFO or a broken link counts as a file. */
json_object *
entry_info(json_object *entry)
{
	json_object *info = identify(entry);
	char size[24];

	snprintf(size, sizeof(size), "%lld", (long long)sbx_json_int(entry, "size", 0));
	sbx_json_set_str(info, "type",
	    sbx_json_is(entry, "type", "dir") ? "FILE_TYPE_DIRECTORY" : "FILE_TYPE_FILE");
	sbx_json_set_str(info, "size", size);
	copy_text(info, "owner", entry, "owner");
	copy_text(info, "group", entry, "group");
	copy_text(info, "symlinkTarget", entry, "target");

	bool link = sbx_json_get(info, "symlinkTarget") != NULL;
	if (link)
		sbx_json_set_bool(info, "isSymlink", true);
	add_mode(info, entry, link);
	add_time(info, entry);
	return info;
}

json_object *
event_info(json_object *event)
{
	static const char *const kinds[][2] = { { "create", "EVENT_TYPE_CREATE" },
		{ "write", "EVENT_TYPE_WRITE" }, { "remove", "EVENT_TYPE_REMOVE" },
		{ "rename", "EVENT_TYPE_RENAME" }, { "chmod", "EVENT_TYPE_CHMOD" } };
	json_object *info = sbx_json_object();

	copy_text(info, "name", event, "name");
	for (size_t i = 0; i < SBX_COUNT(kinds); i++)
		if (sbx_json_is(event, "event", kinds[i][0]))
			sbx_json_set_str(info, "type", kinds[i][1]);
	if (sbx_json_get(event, "entry") != NULL)
		sbx_json_set(info, "entry", entry_info(sbx_json_get(event, "entry")));
	return info;
}
