/* The vectors are those that E2B's and AgentENV's servers give. */
#include "token/token.h"

#include "tap.h"

#define ID "01936f8e-72f5-7000-8000-000000000001"
#define TOKEN "4f00f2a93a87c37161ae01c59b6d4f84506668113441277e9f6272dd4bfae1a7"

static void
derives(void)
{
	static const char *const vectors[][4] = {
		{ "test-seed", TOKEN, "586547d7c10facb0f4871297fdbfd9d2b4376f4b02b2e1487646c1c87a293bd8",
		    "de1b4fba3204b6da3a2eff5adea59d75f296b24b731fd5fafc7c013084cdda76"
		    "60f267398b865889a42a307de2336cf0dcc2104cea9ed8adbe77568356523a8f" },
		{ "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f",
		    "17bce97f78ce5a29fdef7664edd3a605ca29ad5497b6ab041eef636729c42fea",
		    "54388cf9204cd4fe7f7bcef07a862198d7ff6ca47363e24b829449af3b0efa31",
		    "7f672155caa05d2c0777b82b2d406bf533bdb685943fecbfa7d0a922062cf5c2"
		    "4f5a4b54a2368286d98091ce0e8afe52ade7895f01787a3f3d965b26dce4e75a" },
	};
	char text[SBX_HASH_SIZE];

	for (size_t i = 0; i < SBX_COUNT(vectors); i++) {
		sbx_token_derive(vectors[i][0], ID, text);
		CHECK(strcmp(text, vectors[i][1]) == 0, text);
		sbx_traffic_token_derive(vectors[i][0], ID, text);
		CHECK(strcmp(text, vectors[i][2]) == 0, text);
		sbx_token_derive_hash(vectors[i][0], ID, text);
		CHECK(strcmp(text, vectors[i][3]) == 0, text);
		CHECK(sbx_token_matches(vectors[i][1], vectors[i][3]), text);
		CHECK(!sbx_token_matches(vectors[i][2], vectors[i][3]), text);
		CHECK(!sbx_token_matches(vectors[i][1], ""), text);
	}
}

static void
signs(void)
{
	static const struct {
		struct sbx_grant grant;
		const char *signature;
	} vectors[] = {
		{ { "/home/user/a.txt", "read", "", false, 0 },
		    "v1_3UlXEfUAAaB/fMqMhHNiamyPZuG+2Kx9hGujvM5jm7E" },
		{ { "/home/user/a.txt", "read", "user", true, 1767229200 },
		    "v1_goiaRqZOu6qJdx7CEqRLAXK45TrXYaddL8gP8e0hX4c" },
		{ { "a b+\xc3\xa9.txt", "write", "root", false, 0 },
		    "v1_WoPgi6U43/0SZhwxXh+oCJfx1LJX2jOzdGhXcClNyf0" },
		{ { "", "write", "", false, 0 }, "v1_GccqyUMsZYqVMnbU7uIo5XwkW2KdBmOuQjEhhbftC2g" },
	};
	struct sbx_error e;

	for (size_t i = 0; i < SBX_COUNT(vectors); i++) {
		SBX_AUTOBUF struct sbx_buf made = { 0 };
		const struct sbx_grant *g = &vectors[i].grant;
		const char *wanted = vectors[i].signature;

		CHECK(sbx_grant_sign(g, TOKEN, &made, &e) == 0 && strcmp(made.data, wanted) == 0, wanted);
		CHECK(sbx_grant_verify(g, TOKEN, wanted, 1767229199, &e) == 0, wanted);
		CHECK((sbx_grant_verify(g, TOKEN, wanted, 1767229200, &e) == -1) == g->expires, wanted);
		CHECK(sbx_grant_verify(g, TOKEN, "v1_", INT64_MAX, &e) == -1 && strstr(e.msg, "invalid"),
		    e.msg);
	}
}

TESTS({ "tokens match the fixed vectors", derives }, { "signatures match the fixed vectors", signs })
