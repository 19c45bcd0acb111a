/* URLs and policies, against what must hold for any of them. */
#include <ctype.h>
#include <sys/mman.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "policy/policy.h"

static void
add_pieces(struct sbx_buf *text, size_t most)
{
	static const char *const pieces[] = { "a", "test", ".", ".", "0", "1", "127", "0x", "255", "08", "[",
		"]", ":", "::", "ffff", "@", "/", "\\", "%", "%2e", "%41", "\t", " ", "#", "?", "*", "*.",
		"xn--", "\xc3\x9f", "\xe3\x80\x82", "\xef\xbc\x91", "\xc2\xad", "/24", ":80" };

	for (size_t n = 1 + below(most); n > 0; n--)
		sbx_buf_puts(text, pieces[below(SBX_COUNT(pieces))]);
}

static void
hosts_are_fixed_points(void)
{
	size_t parsed = 0;

	for (int round = 0; round < 100000; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_url url;
		struct sbx_host again;

		sbx_buf_puts(&text, "http://");
		add_pieces(&text, 7);
		mangle(&text, below(4) == 0);

		/* With no byte to spare, the sanitizer sees a read past the end. */
		SBX_AUTOFREE char *exact = memcpy(sbx_must(malloc(text.len)), text.data, text.len);
		if (sbx_url_parse(exact, text.len, &url) != SBX_URL_WEB)
			continue;
		parsed++;
		for (const char *c = url.host.text; *c != '\0'; c++)
			CHECK(isgraph((unsigned char)*c) && !isupper((unsigned char)*c) &&
				strchr("/\\@?#%", *c) == NULL,
			    text.data);
		CHECK(sbx_host_parse(url.host.text, strlen(url.host.text), &again) &&
			strcmp(again.text, url.host.text) == 0 && again.is_address == url.host.is_address,
		    text.data);
	}
	CHECK(parsed > 10000, NULL);
}

static void
spellings_of_a_number_agree(void)
{
	for (int round = 0; round < 20000; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		uint32_t number = (uint32_t)random_bits();
		struct sbx_address expected = sbx_address_v4(number);
		size_t leading = below(4);
		struct sbx_host host;

		for (size_t i = 0; i <= leading; i++) {
			unsigned part = i < leading ? number >> (24 - 8 * i) & 0xff :
						      number << (8 * i) >> (8 * i);
			size_t radix = below(4);

			sbx_buf_printf(&text,
			    radix == 0	   ? "%u" :
				radix == 1 ? "0%o" :
				radix == 2 ? "0x%x" :
					     "0X00%X",
			    part);
			sbx_buf_puts(&text, i < leading || below(2) ? "." : "");
		}
		CHECK(sbx_host_parse(text.data, text.len, &host) && host.is_address &&
			memcmp(&host.address, &expected, sizeof(expected)) == 0,
		    text.data);
	}
}

static void
policies_survive_storing(void)
{
	static const char *const verbs[] = { "allow ", "DENY ", "allow-private ", "", "resolve a=", "dns ",
		"upstream http://", "# " };
	size_t accepted = 0;

	for (int round = 0; round < 10000; round++) {
		SBX_AUTOPOLICY struct sbx_policy policy = { 0 }, copy = { 0 };
		SBX_AUTOCLOSE int file = memfd_create("policy", 0);
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_error e;

		for (size_t n = 1 + below(2); n > 0; n--) {
			sbx_buf_puts(&text, verbs[below(SBX_COUNT(verbs))]);
			add_pieces(&text, 4);
			sbx_buf_puts(&text, below(2) ? "\n" : "\r\n");
		}
		mangle(&text, below(4) == 0);
		CHECK(sbx_write_all(file, text.data, text.len) == 0 && lseek(file, 0, SEEK_SET) == 0, NULL);
		if (sbx_policy_read(&policy, file, &e) == -1) {
			CHECK(strncmp(e.msg, "line ", 5) == 0, e.msg);
			continue;
		}
		accepted++;
		CHECK(sbx_policy_load(&copy, policy.written, &e) == 0 &&
			json_object_equal(copy.written, policy.written),
		    text.data);
	}
	CHECK(accepted > 500, NULL);
}

static void
a_denied_host_is_denied_as_it_was_spelled(void)
{
	size_t denied = 0;

	for (int round = 0; round < 30000; round++) {
		SBX_AUTOPOLICY struct sbx_policy policy = { 0 };
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_verdict verdict;
		struct sbx_host host;
		struct sbx_error e;

		add_pieces(&text, 5);
		if (!sbx_host_parse(text.data, text.len, &host) ||
		    sbx_policy_set(&policy, "deny", text.data, &e) == -1)
			continue;
		denied++;
		CHECK(!sbx_judge_host(&policy, &host, 80, &verdict) && verdict.reason == SBX_REASON_POLICY,
		    text.data);
	}
	CHECK(denied > 1000, NULL);
}

TESTS({ "a URL's host is plain, and parses to itself", hosts_are_fixed_points },
    { "every spelling of an IPv4 address is that address", spellings_of_a_number_agree },
    { "a policy file is refused by its line, or survives storing", policies_survive_storing },
    { "a host that is a deny rule is denied", a_denied_host_is_denied_as_it_was_spelled })
