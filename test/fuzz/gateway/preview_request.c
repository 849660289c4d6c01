/* What the guest gets is one request with the same framing, and with no link. */
#include "gateway/preview/access.h"
#include "gateway/preview/forward.h"
#include "gateway/preview/scrub.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_buf struct buf head = { 0 };
	struct http_request request, again;
	ssize_t len;

	if (http_parse_request(SPAN(data, size), &request, NULL) <= 0 || request.path.ptr[0] != '/')
		return 0;
	access_is_foreign(&request);
	access_is_root_worker(&request);
	assert(forward_head(&request, "::1", span_from("key"), "id", &head) == 0);
	len = http_parse_request(buf_span(&head), &again, NULL);
	if (len == -EMSGSIZE)
		return 0;
	assert(len == (ssize_t)head.len && span_equal(again.path, request.path));
	assert(http_has_body(&again.message) == http_has_body(&request.message));
	assert(again.message.length == request.message.length);
	assert(link_in_query(&again).len == 0 && link_in_cookie(&again).len == 0);
	return 0;
}
