#include "proxy/dns.h"

#include "test/unit/proxy/testing.h"

#define HEADER "\0\7\1\0\0\1\0\0\0\0\0\0"
#define QUESTION "\1X\4test\0\0\1\0\1"

static void replies_echo_the_question(UNUSED void **state)
{
	struct dns_answer answer = { .ttl = 5,
				     .addresses = { ip_from_v4(0xcb007101) },
				     .n_addresses = 1 };
	uint8_t reply[DNS_MAX_REPLY];
	struct dns_query query;

	assert_int_equal(dns_parse_query(BYTES(HEADER QUESTION "extra"), &query, NULL), 0);
	assert_string_equal(query.name, "x.test");
	assert_true(span_equal(SPAN(reply, dns_write_reply(&query, &answer, reply)),
			       BYTES("\0\7\x81\x80\0\1\0\1\0\0\0\0" QUESTION
				     "\xc0\x0c\0\1\0\1\0\0\0\5\0\4\xcb\0\x71\1")));
	answer = (struct dns_answer){ .code = DNS_NXDOMAIN };
	assert_true(
		span_equal(SPAN(reply, dns_write_reply(&query, &answer, reply)),
			   BYTES("\0\7\x81\x83\0\1\0\0\0\1\0\0" QUESTION "\0\0\6\0\1\0\0\0\1\0\x16"
				 "\0\0\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\1\0\0\0\1")));
}

static void edns_is_answered_in_kind(UNUSED void **state)
{
#define ASKING "\0\7\1\0\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\x10\0\0"
	struct dns_answer answer = { .code = DNS_SERVFAIL };
	uint8_t reply[DNS_MAX_REPLY];
	struct dns_query query;

	assert_int_equal(dns_parse_query(BYTES(ASKING "\0\xff\xff\0\0"), &query, NULL), 0);
	assert_true(span_equal(
		SPAN(reply, dns_write_reply(&query, &answer, reply)),
		BYTES("\0\7\x81\x82\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\2\0\0\0\x80\0\0\0")));
	answer.code = dns_parse_query(BYTES(ASKING "\1\0\0\0\0"), &query, NULL);
	assert_true(span_equal(
		SPAN(reply, dns_write_reply(&query, &answer, reply)),
		BYTES("\0\7\x81\x80\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\2\0\1\0\0\0\0\0")));
}

static void odd_queries_are_refused(UNUSED void **state)
{
	const struct {
		struct span message;
		int result;
	} cases[] = {
		{ BYTES("\0\7\x81\0\0\1\0\0\0\0\0\0" QUESTION), -EBADMSG },
		{ BYTES("\0\7\x28\0\0\1\0\0\0\0\0\0" QUESTION), DNS_NOTIMP },
		{ BYTES("\0\7\1\0\0\2\0\0\0\0\0\0" QUESTION QUESTION), DNS_FORMERR },
		{ BYTES(HEADER "\xc0\x0c\0\1\0\1"), DNS_FORMERR },
		{ BYTES(HEADER "\1x\0\0\1\0\3"), DNS_NOTIMP },
		{ BYTES(HEADER "\6x.test\0\0\1\0\1"), DNS_NXDOMAIN },
		{ BYTES(HEADER "\2x\0\4test\0\0\1\0\1"), DNS_NXDOMAIN },
		{ BYTES(HEADER "\0\0\1\0\1"), DNS_NXDOMAIN },
	};
	struct dns_query query;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(dns_parse_query(cases[i].message, &query, NULL), cases[i].result);
	for (size_t len = 0; len < BYTES(HEADER QUESTION).len; len++)
		assert_int_not_equal(dns_parse_query(SPAN(HEADER QUESTION, len), &query, NULL), 0);
}

static void a_name_is_taken_exactly_when_it_fits(UNUSED void **state)
{
	for (int round = 0; round < 2000; round++) {
		uint8_t message[512] = HEADER;
		size_t len = 12, goal = 240 + random_below(20);
		struct dns_query query;

		while (len < goal) {
			size_t size = 1 + random_below(63);

			message[len++] = size;
			memset(message + len, 'x', size);
			len += size;
		}
		memcpy(message + len, "\0\0\1\0\1", 6);
		assert_int_equal(dns_parse_query(SPAN(message, len + 5), &query, NULL),
				 len - 12 + 1 <= 255 ? DNS_NOERROR : DNS_FORMERR);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(replies_echo_the_question),
		cmocka_unit_test(edns_is_answered_in_kind),
		cmocka_unit_test(odd_queries_are_refused),
		cmocka_unit_test(a_name_is_taken_exactly_when_it_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
