#include "image/notes.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

int
sbx_notes_each(int variant, sbx_note_reader *fn, void *arg, struct sbx_error *e)
{
	int fd = openat(variant, SBX_NOTES_FILE, SBX_O_FILE), result = 0;
	SBX_AUTOFREE char *line = NULL;
	size_t room = 0;

	if (fd == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "read the image's notes");

	FILE *in = sbx_must(fdopen(fd, "r"));
	for (ssize_t len; result == 0 && (len = getline(&line, &room, in)) > 0;) {
		SBX_AUTOPUT json_object *note = sbx_json_parse(line, (size_t)len, e);
		SBX_AUTOBUF struct sbx_buf path = { 0 };

		if (note == NULL || sbx_json_path(note, "path", &path, e) == -1)
			result = sbx_refuse(e, SBX_CORRUPT, "the image's notes: %s", e->msg);
		else
			result = fn(arg, path.data, note, e);
	}
	if (result == 0 && ferror(in))
		result = sbx_fail(e, errno, "read the image's notes");
	fclose(in);
	return result;
}

static int
remember(void *notes, const char *path, json_object *note, struct sbx_error *e)
{
	sbx_json_set_str(notes, path, sbx_json_text(note, NULL));
	return 0;
}

int
sbx_notes_gather(int variant, json_object **notes, struct sbx_error *e)
{
	*notes = *notes != NULL ? *notes : sbx_json_object();
	return sbx_notes_each(variant, remember, *notes, e);
}

int
sbx_notes_gather_all(const struct sbx_view *variants, json_object **notes, struct sbx_error *e)
{
	for (size_t i = variants->count; i-- > 0;)
		if (sbx_notes_gather(variants->dirs[i], notes, e) == -1)
			return -1;
	return 0;
}

FILE *
sbx_notes_append(int variant, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(variant, SBX_NOTES_FILE, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC,
	    0644);

	if (fd != -1 && fchmod(fd, 0644) == 0)
		return sbx_must(fdopen(sbx_take_fd(&fd), "a"));
	sbx_error_sys(e, errno, "write the image");
	return NULL;
}

int
sbx_note_write(FILE *out, json_object *note, struct sbx_error *e)
{
	return fprintf(out, "%s\n", sbx_json_text(note, NULL)) >= 0 ? 0 :
								      sbx_fail(e, errno, "write the image");
}
