#include "node/line_request.h"

#include "lib/session.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *message = json_loadb((const char *)data, size, 0, NULL), *refusal = NULL;
	struct line_request request;
	struct error why;

	if (line_request_parse(message, &request, &why) < 0) {
		refusal = session_failure_fields(&why);
		assert(refusal);
		return 0;
	}
	assert(*request.uid && *request.namespace && request.caller);
	assert(request.service != LINE_SESSION || *request.container);
	assert(request.service != LINE_PORT || (request.port > 0 && request.port <= UINT16_MAX));
	return 0;
}
