#include "proxy/dns.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct dns_answer answer = { .n_addresses = size % (DNS_MAX_ADDRESSES + 1) };
	uint8_t reply[DNS_MAX_REPLY];
	struct dns_query query;
	int code = dns_parse_query(SPAN(data, size), &query, NULL);
	size_t len;

	if (code < 0)
		return 0;
	assert(code != DNS_NOERROR || strlen(query.name) + 6 == query.question_len);
	len = dns_write_reply(&query, &answer, reply);
	/* A reply never draws a reply. */
	assert(dns_parse_query(SPAN(reply, len), &query, NULL) < 0);
	return 0;
}
