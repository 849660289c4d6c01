#include "gateway/preview/forward.h"
#include "gateway/preview/scrub.h"
#include "gateway/tokens.h"
#include "lib/base64.h"
#include "test/unit/gateway/preview_testing.h"

#define KEY BYTES("0123456789abcdef0123456789abcdef")
#define OURS \
	"X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Host: p.test\r\nX-Forwarded-Proto: https\r\n"

static void assert_forwarded(const char *target, const char *fields, const char *new_target,
			     const char *new_fields)
{
	auto_buf struct buf head = { 0 }, expected = { 0 };

	assert_int_equal(forward_head(get(target, fields), "192.0.2.1", KEY, "id", &head), 0);
	buf_printf(&expected,
		   "GET %s HTTP/1.1\r\nHost: p.test\r\n%s" OURS "Connection: close\r\n\r\n",
		   new_target, new_fields);
	if (!span_equal(buf_span(&head), buf_span(&expected)))
		fail_msg("%.*s", SPAN_ARG(buf_span(&head)));
}

static void the_link_leaves_the_target(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "/?sunaba-link=S", "/" },
		{ "/a?b=%zz&sunaba-link=S&&c&sunaba-link=T", "/a?b=%zz&&c" },
		{ "/?next=%2F%3Fsunaba-link%3DS&a=1", "/?a=1" },
		{ "/?", "/?" },
		{ "/sunaba-link?q=sunaba-link&&", "/sunaba-link?q=sunaba-link&&" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_forwarded(cases[i][0], "", cases[i][1], "");
	assert_text(link_in_query(get("/?xsunaba-link=T&sunaba-link=S&a", "")), "S");
	assert_text(link_in_cookie(get("/", "Cookie: a=b\r\nCookie: sunaba-link=T; " LINK_COOKIE
					    "=S\r\n")),
		    "S");
}

static void credentials_are_withheld(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "Cookie: " LINK_COOKIE "=S\r\n", "" },
		{ "Cookie: " LINK_COOKIE "=S; a=b; c=\"d\"\r\n", "Cookie: a=b; c=\"d\"\r\n" },
		{ "Referer: https://p.test/?sunaba-link=S\r\n", "" },
		{ "X-API-KEY: k\r\nX_Access_Token: t\r\nE2B-Traffic-Access-Token: t\r\n", "" },
		{ "Authorization: bearer  e2b_00\r\nAuthorization: Basic YTpi\r\n",
		  "Authorization: Basic YTpi\r\n" },
		{ "Authorization: e2b_00\r\n", "" },
		{ "Sec-WebSocket-Protocol: sunaba.token.AA, chat\r\n",
		  "Sec-WebSocket-Protocol: chat\r\n" },
		{ "X-Forwarded-For: 127.0.0.1\r\nForwarded: for=a\r\nProxy: b\r\n", "" },
		{ "Connection: host, a\r\nA: b\r\nUpgrade: h2c\r\n", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_forwarded("/", cases[i][0], "/", cases[i][1]);
}

static void assert_bearer(struct span token, bool passes)
{
	char field[512];

	snprintf(field, sizeof(field), "Authorization: Bearer %.*s\r\n", SPAN_ARG(token));
	assert_forwarded("/", field, "/", passes ? field : "");
}

static void assert_jwt(const char *claims, bool passes)
{
	auto_buf struct buf token = { 0 };

	buf_printf(&token, "e30.");
	base64_encode_url(span_from(claims), &token);
	buf_printf(&token, ".c2ln");
	assert_bearer(buf_span(&token), passes);
}

static void only_an_applications_own_bearer_passes(UNUSED void **state)
{
	auto_json json_t *access = token_seal(KEY, TOKEN_ACCESS, "id", "n", BYTES("c"));
	auto_json json_t *traffic = token_seal(KEY, TOKEN_TRAFFIC, "id", "n", BYTES("c"));

	assert_jwt("{\"sub\":\"system:serviceaccount:a:b\"}", false);
	assert_jwt("{\"sub\":\"alice\"}", true);
	assert_jwt("", true);
	assert_bearer(span_from(json_string_value(access)), false);
	assert_bearer(span_from(json_string_value(traffic)), false);
	assert_bearer(BYTES("k8s-aws-v1.aaaa"), false);
	assert_bearer(BYTES("opaque"), true);
}

static void *refuse(UNUSED size_t size)
{
	return NULL;
}

static void a_bearer_that_cannot_be_read_is_withheld(UNUSED void **state)
{
	json_set_alloc_funcs(refuse, free);
	assert_jwt("{\"sub\":\"system:serviceaccount:a:b\"}", false);
	json_set_alloc_funcs(malloc, free);
}

static void no_mixture_lets_a_link_through(UNUSED void **state)
{
	static const char *const parts[] = { "&", ";", "=", "?", ",", "a", "%", "sunaba-", "link" };

	for (int i = 0; i < 5000; i++) {
		auto_buf struct buf text = { 0 }, fields = { 0 }, head = { 0 };
		size_t place = random_below(8);
		struct http_request again;

		buf_printf(&text, "/?");
		for (size_t j = 0; j < 8; j++)
			buf_printf(&text, "%s",
				   j == place ? LINK_COOKIE "=SECRET"
					      : parts[random_below(ARRAY_SIZE(parts))]);
		buf_append_be(&text, 1, 0);
		buf_printf(&fields, "Cookie: %s\r\nReferer: %s\r\n%c", text.data, text.data, 0);
		assert_int_equal(forward_head(get((char *)text.data, (char *)fields.data), "::1",
					      KEY, "id", &head),
				 0);
		assert_false(contains(buf_span(&head), "SECRET"));
		assert_int_equal(http_parse_request(buf_span(&head), &again, NULL), head.len);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_link_leaves_the_target),
		cmocka_unit_test(credentials_are_withheld),
		cmocka_unit_test(only_an_applications_own_bearer_passes),
		cmocka_unit_test(a_bearer_that_cannot_be_read_is_withheld),
		cmocka_unit_test(no_mixture_lets_a_link_through),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
