/* Each domain has a CA, which lasts. A server's certificate and key are only ever in memory. */
#include "authority.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/io.h"
#include "net/certificate.h"
#include "net/url.h"
#include "state/home.h"
#include "token/seed.h"

#define ROOT_FILE "ca-key.pem"

enum { MAX_NAME = 200, MAX_ROOT = 16 << 10, RETRY_SECONDS = 60 };

static time_t issued, tried;

int
authority_choose(const char *domain, struct sbx_error *e)
{
	char name[SBX_HOST_SIZE] = "";
	struct sbx_host host;
	int port;

	if (sbx_authority_parse(domain, strlen(domain), &host, &port))
		sbx_host_bare(&host, name);
	if (strlen(name) > MAX_NAME || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789.-")] != '\0' ||
	    name[0] == '.' || strchr(name, '.') == NULL || strstr(name, "..") != NULL)
		return sbx_refuse(e, SBX_INVALID,
		    "clients take no wildcard certificate for \"%.64s\": --local-tls needs a domain of two "
		    "labels or more, such as " LOCAL_DOMAIN,
		    domain);
	sbx_buf_puts(&config.local_name, name);
	return 0;
}

/* Leaves root empty if there is none, or if it would end before a new certificate does. */
static int
load_root(int dir, struct sbx_signer *root, struct sbx_error *e)
{
	SBX_AUTOSECRET struct sbx_buf text = { 0 };
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	SBX_AUTOCLOSE int fd = openat(dir, ROOT_FILE, SBX_O_FILE);
	time_t needed = time(NULL) + SBX_SERVER_DAYS * SBX_DAY;
	struct stat st;

	if (fd == -1 && errno == ENOENT)
		return 0;
	sbx_buf_printf(&path, "%s/tls/%s/" ROOT_FILE, sbx_home_path(), config.local_name.data);
	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "open %s", path.data);
	if (!S_ISREG(st.st_mode) || st.st_uid != geteuid() || (st.st_mode & 077))
		return sbx_refuse(e, SBX_DENIED,
		    "%s must be a file of your own with mode 600; remove it if others may have read it",
		    path.data);
	if (sbx_read_fd(fd, path.data, MAX_ROOT, &text, e) == -1)
		return -1;
	if (!sbx_signer_read(root, text.data, text.data) ||
	    X509_check_private_key(root->certificate, root->key) != 1)
		return sbx_refuse(e, SBX_CORRUPT, "%s is damaged: remove it, and a new CA is made",
		    path.data);
	if (X509_cmp_time(X509_get0_notAfter(root->certificate), &needed) <= 0)
		sbx_signer_free(root);
	return 0;
}

static int
prepare_root(struct sbx_signer *root, struct sbx_error *e)
{
	const char *name = config.local_name.data;
	SBX_AUTOBUF struct sbx_buf title = { 0 }, certificate = { 0 };
	SBX_AUTOSECRET struct sbx_buf both = { 0 };
	SBX_AUTOCLOSE int all = sbx_home_lock("tls", e);
	SBX_AUTOCLOSE int dir = all != -1 ? sbx_private_dir(all, name, SBX_O_DIR, e) : -1;

	if (dir == -1 || load_root(dir, root, e) == -1)
		return -1;

	bool is_new = root->certificate == NULL;
	sbx_buf_printf(&title, "Gateway %08x for %.40s", arc4random(), name);
	if ((is_new && !sbx_signer_make_root(root, title.data, name)) ||
	    !sbx_signer_write(root, &certificate, &both))
		return sbx_refuse(e, SBX_UNSUPPORTED, "OpenSSL cannot make the gateway's CA");
	sbx_buf_puts(&both, certificate.data);
	if (is_new && sbx_publish(dir, ROOT_FILE, both.data, SBX_PUBLISH_SYNC, e) == -1)
		return -1;
	return exports_publish(dir, certificate.data, e);
}

int
authority_issue(struct sbx_error *e)
{
	const char *name = config.local_name.data;
	SBX_AUTOSIGNER struct sbx_signer root = { 0 }, server = { 0 };
	SBX_AUTOBUF struct sbx_buf names = { 0 };

	tried = time(NULL);
	if (prepare_root(&root, e) == -1)
		return -1;
	sbx_buf_printf(&names, "DNS:%s,DNS:*.%s", name, name);
	sbx_buf_resize(&config.certificate, 0);
	sbx_buf_resize(&config.private_key, 0);
	if (!sbx_signer_issue(&root, &server, name, names.data) ||
	    !sbx_signer_write(&server, &config.certificate, &config.private_key))
		return sbx_refuse(e, SBX_UNSUPPORTED, "OpenSSL cannot make the gateway's certificate");
	return 0;
}

/* The clock may also have been set back, to before the certificate starts. */
void
authority_renew(void)
{
	time_t now = time(NULL);
	struct sbx_error e;

	issued = issued != 0 ? issued : tried;
	if (config.local_name.len == 0 || labs(now - tried) < RETRY_SECONDS ||
	    (now > issued - SBX_DAY && now < issued + SBX_RENEW_DAYS * SBX_DAY))
		return;
	if (authority_issue(&e) == 0 && server_restart(&e) == 0)
		issued = now;
	else
		sbx_warn("cannot renew the certificate: %s", e.msg);
}
