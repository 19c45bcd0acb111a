/* What is kept back of the host's /etc. */
#include "../unit/tap.h"
#include "image/host.h"

static const char *const harmless[] = { "size = 1\n", "security.provider.1=SUN\n", "\n",
	"authorityKeyIdentifier=keyid:always,issuer\n", "list=a, \\\n    b\n", "url=https://a.test/x@y\n",
	"main is a.B from c\n", "color = #fff\n", "private_key = $dir/private/cakey.pem\n",
	"password_file=/etc/app/pw\n", "export TOKEN=\"$CI_TOKEN\"\n", "proxy: ${http_proxy}\n",
	"key = $ENV::KEY_FILE\n" };

/* Each is dropped, and the rest of its file stays. */
static const char *const removable[] = { "password=SECRET\n", "http.proxyHost = SECRET\n",
	"_auth=\"SECRET\"\n", "# was: SECRET\n", "  ; SECRET\n", "url=https://me:SECRET@a.test/\n",
	"API_KEY = SECRET\n", "token=a\\\nSECRET\n", "PAT=ghp_SECRET0123456789abcdefgh\n",
	"secret = # SECRET\n", "password=/SECRET\n", "secret=/SECRET/bPx/Rfi\n", "password=$SECRET\n",
	"password=$6$salt$SECRET\n", "token=${T:-SECRET}\n", "password=SECRET file=/etc/a\n",
	"password=/etc/a SECRET\n", "token=/var/SECRET0123456789abcdefgh\n", "password=SECRET # see /etc/a\n",
	"db = SECRET # the password\n", "db = \"SECRET # auth\"\n", "url=https://me:SECRET#1@a.test/\n",
	"a=SECRET # b \\\nauth\n", "secret = $other::SECRET\n", "[credentials]\nme=SECRET\n[other]\n" };

/* There is no telling where these end. */
static const char *const open_ended[] = { "<password>\nSECRET\n</password>\n", "password: |\n  SECRET\n",
	"token =\nSECRET\n", "token = \"a\nSECRET\"\n", "tokens = [a\nSECRET]\n", "password = a\n  SECRET\n",
	"token = a, # and\nSECRET\n", "password = /etc/a\n  SECRET\n",
	"-----BEGIN PRIVATE KEY-----\nSECRET\n", "SECRET0123456789abcdefgh\n" };

/* The word itself would give a line away. */
static void
add_line(struct sbx_buf *text, const char *line, bool crlf)
{
	for (; *line != '\0'; line++) {
		if (strncmp(line, "SECRET", 6) == 0) {
			sbx_buf_puts(text, "hunter");
			line += 5;
		} else if (*line == '\n' && crlf) {
			sbx_buf_puts(text, "\r\n");
		} else {
			sbx_buf_add(text, line, 1);
		}
	}
}

static void
screens(void)
{
	for (int round = 0; round < 2000; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 }, expected = { 0 }, out = { 0 };
		bool crlf = below(2), whole = true;

		sbx_buf_puts(&text, below(2) ? "\xef\xbb\xbf" : "");
		sbx_buf_puts(&expected, "");
		for (size_t n = below(8); n > 0; n--) {
			size_t kind = below(12);
			const char *line = kind == 0 ? open_ended[below(SBX_COUNT(open_ended))] :
			    kind < 5		     ? removable[below(SBX_COUNT(removable))] :
						       harmless[below(SBX_COUNT(harmless))];

			whole = whole && kind != 0;
			add_line(&text, line, crlf);
			add_line(&expected, kind >= 5 ? line : line[0] == '[' ? "[other]\n" : "", crlf);
		}
		if (CHECK(sbx_host_screen(text.data, text.len, &out) == whole, text.data) && whole)
			CHECK(strcmp(out.data, expected.data) == 0, text.data);

		mangle(&text, 4);
		sbx_buf_resize(&out, 0);
		if (sbx_host_screen(text.data, text.len, &out))
			CHECK(out.len <= text.len && strlen(text.data) == text.len, text.data);
	}
}

static void
cuts_comments(void)
{
	static const char *const cases[][2] = { { "mode = fast # bypass the cache\n", "mode = fast \n" },
		{ "key = $dir/a.pem# The private key\r\n", "key = $dir/a.pem\r\n" },
		{ "tries = 3 #for the password", "tries = 3 " }, { "[ca] # no auth\na=1\n", "[ca] \na=1\n" },
		{ "load 'a # b' # don't pass -x\n", "load 'a # b' \n" },
		{ "file = /etc/a # the password was hunter\n", "file = /etc/a \n" } };

	for (size_t i = 0; i < SBX_COUNT(cases); i++) {
		SBX_AUTOBUF struct sbx_buf out = { 0 };

		CHECK(sbx_host_screen(cases[i][0], strlen(cases[i][0]), &out) &&
			strcmp(out.data, cases[i][1]) == 0,
		    cases[i][0]);
	}
}

static void
bars(void)
{
	static const char *const barred[] = { "passwd-", "hostname", "apt/auth.conf.d/a", "ssl/private/a.pem",
		"maven/settings.xml", "maven/settings-security.xml", "xdg/pip/pip.conf", "npmrc", "a/.npmrc",
		"java/management/jmxremote.password", "security/limits.conf", "environment" };
	static const char *const open[] = { "java/security/java.security", "maven/m2.conf", "ssl/openssl.cnf",
		"services", "groff/man.local", "a/default/b" };

	for (size_t i = 0; i < SBX_COUNT(barred); i++)
		CHECK(sbx_host_is_barred(barred[i]), barred[i]);
	for (size_t i = 0; i < SBX_COUNT(open); i++)
		CHECK(!sbx_host_is_barred(open[i]), open[i]);
}

static void
resolves(void)
{
	static const char *const cases[][3] = { { "/usr/lib", "../../etc/a", "/etc/a" },
		{ "/usr", "/etc//a/./b/", "/etc/a/b" }, { "/usr", "../../../etc/a/../b", "/etc/b" },
		{ "/etc", "a/../..", "" } };
	char path[PATH_MAX];

	for (size_t i = 0; i < SBX_COUNT(cases); i++)
		CHECK(sbx_host_resolve(cases[i][0], cases[i][1], path) && strcmp(path, cases[i][2]) == 0,
		    cases[i][1]);
}

TESTS({ "a screened text keeps its settings and loses its credentials", screens },
    { "a trailing comment does not cost a harmless line", cuts_comments },
    { "files that hold identities and credentials are barred", bars }, { "links resolve", resolves })
