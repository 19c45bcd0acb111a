/* The gateway's own API key, which is the first team's, and its file. */
#include <string.h>
#include <sys/stat.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "serve.h"
#include "state/home.h"
#include "team/key.h"

enum { MIN_DIGITS = 32, MAX_DIGITS = 128 };

static int
make_key(const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf parent = { 0 }, name = { 0 }, line = { 0 };
	char key[SBX_KEY_SIZE];

	sbx_key_generate(key);
	sbx_buf_printf(&line, "%s\n", key);
	sbx_path_split(path, &parent, &name);

	SBX_AUTOCLOSE int dir = open(parent.data, SBX_O_DIR);
	if (dir == -1)
		return sbx_fail(e, errno, "make %s", path);
	return sbx_publish(dir, name.data, line.data, SBX_PUBLISH_SYNC | SBX_PUBLISH_NEW, e) == 0 ||
		e->code == SBX_EXISTS ?
	    0 :
	    -1;
}

/* An editor may have added a BOM and a line end. */
static int
take_key(const struct sbx_buf *text, const char *path, struct sbx_error *e)
{
	const char *start = sbx_after(text->data, "\xef\xbb\xbf");

	start = start != NULL ? start : text->data;
	start += strspn(start, " \t\r\n");

	const char *digits = sbx_after(start, SBX_KEY_PREFIX);
	size_t count = digits != NULL ? strspn(digits, "0123456789abcdef") : 0;
	if (count < MIN_DIGITS || count > MAX_DIGITS ||
	    digits + count + strspn(digits + count, " \t\r\n") != text->data + text->len)
		return sbx_refuse(e, SBX_INVALID,
		    "%s does not hold " SBX_KEY_PREFIX
		    " and %d to %d lower-case hex digits: remove it, and a key is made",
		    path, MIN_DIGITS, MAX_DIGITS);
	sbx_buf_add(&config.key, start, strlen(SBX_KEY_PREFIX) + count);
	sbx_token_hash(config.key.data, config.key_hash);
	return 0;
}

int
key_load(const char *given, struct sbx_buf *path, struct sbx_error *e)
{
	SBX_AUTOSECRET struct sbx_buf text = { 0 };
	SBX_AUTOFREE char *cwd = given != NULL && given[0] != '/' ? getcwd(NULL, 0) : NULL;
	struct stat st;

	if (given == NULL)
		sbx_buf_printf(path, "%s/secrets/api-key", sbx_home_path());
	else
		sbx_buf_printf(path, "%s%s%s", cwd != NULL ? cwd : "", cwd != NULL ? "/" : "", given);
	if (lstat(path->data, &st) == -1 && errno == ENOENT && make_key(path->data, e) == -1)
		return -1;

	SBX_AUTOCLOSE int fd = open(path->data, SBX_O_FILE & ~O_NOFOLLOW);
	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "open %s", path->data);
	if (!S_ISREG(st.st_mode) || (st.st_uid != geteuid() && st.st_uid != 0) || (st.st_mode & 077))
		return sbx_refuse(e, SBX_DENIED,
		    "%s must be a file of your own with mode 600; replace the key if others may have read it",
		    path->data);
	sbx_buf_puts(&text, "");
	return sbx_read_fd(fd, path->data, 4096, &text, e) == 0 ? take_key(&text, path->data, e) : -1;
}

bool
holds_api_key(const char *text)
{
	return strstr(text, config.key.data) != NULL || sbx_key_is_within(text);
}
