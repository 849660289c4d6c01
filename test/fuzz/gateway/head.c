/* All that the gateway reads of a request before it knows who calls. */
#include "gateway/credentials.h"
#include "gateway/router.h"
#include "gateway/url.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_claims struct token_claims claims = { 0 }, sealed = { .id = "" };
	struct http_request head;
	char id[SANDBOX_ID_SIZE];
	struct span token;
	unsigned port;

	if (http_parse_request(SPAN(data, size), &head, NULL) <= 0)
		return 0;
	json_decref(url_parse_query(head.query));
	if (router_read_host("p.example", head.host, id, &port))
		assert(port ? sandbox_id_is_valid(id) : !*id);
	if (credentials_read(&head.message.fields, &claims, NULL) == 0) {
		assert(claims.credential.len > 0 && http_is_text(buf_span(&claims.credential)));
		assert(!strpbrk((const char *)buf_span(&claims.namespace).ptr ?: "", "/?%"));
	}
	if (http_find_field(&head.message.fields, "x-access-token", &token))
		assert(token_open(span_from("key"), token, &sealed) < 0);
	return 0;
}
