#include "gateway/credentials.h"

#include "gateway/url.h"
#include "lib/text.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ID "0123456789abcdef0123456789abcdef01234567"
#define OTHER_ID "0123456789abcdef0123456789abcdef01234568"
#define KEY span_from("the key that all replicas share.")

static bool holds(const struct buf *buf, const char *text)
{
	return span_equal(buf_span(buf), span_from(text));
}

static int open_as(struct span key, struct span token, enum token_purpose purpose, const char *id)
{
	auto_claims struct token_claims claims = { .purpose = purpose, .id = id };

	return token_open(key, token, &claims);
}

static void a_token_opens_only_for_its_sandbox_and_purpose(UNUSED void **state)
{
	auto_json json_t *sealed = token_seal(KEY, TOKEN_ACCESS, ID, "team", span_from("secret"));
	auto_claims struct token_claims claims = { .purpose = TOKEN_ACCESS, .id = ID };
	struct span token = span_from(json_string_value(sealed));

	assert_int_equal(token_open(KEY, token, &claims), 0);
	assert_string_equal(buf_span(&claims.namespace).ptr, "team");
	assert_true(holds(&claims.credential, "secret"));

	assert_int_equal(open_as(KEY, token, TOKEN_TRAFFIC, ID), -EKEYREJECTED);
	assert_int_equal(open_as(KEY, token, TOKEN_ACCESS, OTHER_ID), -EKEYREJECTED);
	assert_int_equal(open_as(span_from("another"), token, TOKEN_ACCESS, ID), -EKEYREJECTED);
}

static void a_token_that_is_changed_or_cut_is_refused(UNUSED void **state)
{
	auto_json json_t *sealed = token_seal(KEY, TOKEN_ACCESS, ID, "team", span_from("secret"));
	auto_free char *text = strdup(json_string_value(sealed));

	for (size_t i = 0; text[i]; i++) {
		char was = text[i];

		assert_int_equal(open_as(KEY, SPAN(text, i), TOKEN_ACCESS, ID), -EKEYREJECTED);
		text[i] = was == 'A' ? 'B' : 'A';
		assert_int_equal(open_as(KEY, span_from(text), TOKEN_ACCESS, ID), -EKEYREJECTED);
		text[i] = was;
	}
}

static void credentials_are_found_in_each_form(UNUSED void **state)
{
	static const struct {
		const char *fields, *token, *namespace;
		int code;
	} cases[] = {
		{ "X-API-KEY: e2b_616263", "abc", NULL, 0 },
		{ "X-API-KEY: abc\r\nAuthorization: Basic cm9vdDo=", "abc", NULL, 0 },
		{ "Authorization: bearer abc\r\nX-Sunaba-Namespace: team", "abc", "team", 0 },
		{ "Sec-WebSocket-Protocol: x, sunaba.token.YWJj, sunaba.namespace.a", "abc", "a",
		  0 },
		{ "Authorization: Basic cm9vdDo=", .code = EKEYREJECTED },
		{ "X-API-KEY: ", .code = EKEYREJECTED },
		{ "X-API-KEY: e2b_", .code = EKEYREJECTED },
		{ "X-API-KEY: e2b_616", .code = EKEYREJECTED },
		{ "X-API-KEY: e2b_610d0a62", .code = EKEYREJECTED },
		{ "X-API-KEY: a\r\nX-API-KEY: b", .code = EKEYREJECTED },
		{ "X-API-KEY: a\r\nX-Sunaba-Namespace: a/../b", .code = EINVAL },
		{ "X-API-KEY: a\r\nX-Sunaba-Namespace: ..", .code = EINVAL },
		{ "X-API-KEY: a\r\nX-Sunaba-Namespace: ", .code = EINVAL },
		{ "X-API-KEY: a\r\nX-Sunaba-Namespace: a\r\nX-Sunaba-Namespace: b",
		  .code = EINVAL },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_free char *text = text_format("%s\r\n\r\n", cases[i].fields);
		auto_claims struct token_claims claims = { 0 };
		struct http_fields fields;

		assert_true(http_parse_fields(span_from(text), &fields, NULL) > 0);
		assert_int_equal(credentials_read(&fields, &claims, NULL), -cases[i].code);
		if (cases[i].code)
			continue;
		assert_true(holds(&claims.credential, cases[i].token));
		assert_string_equal((const char *)buf_span(&claims.namespace).ptr ?: "",
				    cases[i].namespace ?: "");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_token_opens_only_for_its_sandbox_and_purpose),
		cmocka_unit_test(a_token_that_is_changed_or_cut_is_refused),
		cmocka_unit_test(credentials_are_found_in_each_form),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
