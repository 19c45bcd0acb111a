#include "trust.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "egress/roots.h"
#include "wire/message.h"

struct trust trust;

/* Of the image's files, as the CA was added to them. */
static struct sbx_buf added;

void
trust_stamp(const char *path, struct sbx_buf *stamp)
{
	struct stat st = { 0 };

	stat(path, &st);
	sbx_buf_printf(stamp, "%llx %llx %llx.%lx\n", (unsigned long long)st.st_ino,
	    (unsigned long long)st.st_size, (unsigned long long)st.st_ctim.tv_sec,
	    (unsigned long)st.st_ctim.tv_nsec);
}

static void
add_to_image(void)
{
	trust_image_add();
	added.len = 0;
	trust_image_stamp(&added);
}

void
trust_refresh(void)
{
	SBX_AUTOBUF struct sbx_buf now = { 0 };

	if (trust.certificate == NULL)
		return;
	trust_image_stamp(&now);
	if (added.len == 0 || strcmp(now.data, added.data) != 0)
		add_to_image();
}

void
trust_forget(void)
{
	struct sbx_error ignored;

	if (trust.certificate != NULL)
		sbx_remove_tree(AT_FDCWD, TRUST_DIR, 0, &ignored);
	free(trust.certificate);
	trust.certificate = NULL;
	sbx_list_free(&trust.placeholders);
	sbx_buf_free(&added);
	sbx_journal_undo();
}

int
op_trust(struct call *call, struct sbx_error *e)
{
	const char *certificate = sbx_json_str(call->request, "certificate");
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	if (certificate == NULL || (trust.certificate != NULL && strcmp(certificate, trust.certificate) != 0))
		trust_forget();
	sbx_list_free(&trust.placeholders);
	if (sbx_json_words(call->request, "placeholders", &trust.placeholders, e) == -1)
		return -1;
	if (certificate != NULL && trust.certificate == NULL)
		trust.certificate = sbx_must(strdup(certificate));
	if (certificate != NULL && sbx_make_dirs(AT_FDCWD, TRUST_DIR, 0755, e) == -1)
		return -1;
	if (certificate == NULL) {
		sbx_reply(call->conn, NULL);
		return 0;
	}

	bool lacks_roots = sbx_roots_find() == NULL && access(TRUST_HOSTS_ROOTS, F_OK) == -1;
	sbx_json_set_bool(reply, "lacks_roots", lacks_roots);
	/* The keeper goes on meanwhile, and every later request waits. */
	sbx_reply(call->conn, reply);
	add_to_image();
	if (!lacks_roots)
		trust_prepare_files();
	return 0;
}

/* The bytes follow the request. */
int
op_roots(struct call *call, struct sbx_error *e)
{
	int64_t bytes = sbx_json_int(call->request, "bytes", 0);
	SBX_AUTOBUF struct sbx_buf roots = { 0 };

	if (bytes <= 0 || bytes > SBX_MAX_ROOTS)
		return sbx_refuse(e, SBX_INVALID, "\"bytes\" is out of range");
	if (sbx_read_full(call->conn, sbx_buf_room(&roots, (size_t)bytes), (size_t)bytes) != bytes)
		return sbx_wire_lost(e, 0);
	sbx_buf_resize(&roots, (size_t)bytes);
	if (!sbx_edit_write(TRUST_HOSTS_ROOTS, &roots, NULL))
		return sbx_fail(e, errno, "write " TRUST_HOSTS_ROOTS);
	sbx_reply(call->conn, NULL);
	trust_prepare_files();
	return 0;
}
