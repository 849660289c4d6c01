/*
 * As an endpoint's answer, the input gives a token that a node can send, or none. As a spec, it
 * gives a URL in which the client finds the host, port and path that were judged, or none.
 */
#include "controller/vault/credential.h"
#include "controller/vault/mint_reply.h"
#include "lib/credential.h"
#include "lib/fetch/url.h"
#include "lib/text.h"

#include <assert.h>

#define NOW_MS 1000000000000LL

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_answer(const char *type, long status, struct span body)
{
	auto_json json_t *token = NULL;
	struct credential parsed;
	struct error err;

	if (mint_reply_parse(type, status, body, NOW_MS, &token, &err) < 0)
		return;
	json_object_update_new(token,
			       json_pack("{ss ss ss}", "name", "n", "kind", "query", "field", "f"));
	assert(status == 200 && credential_parse(token, &parsed, NULL) == 0 && !parsed.unavailable);
	assert(parsed.expires_ms > NOW_MS && parsed.expires_ms <= NOW_MS + MINT_MAX_LIFETIME_MS);
}

static void read_as_spec(struct span text)
{
	auto_json json_t *spec = json_loadb((const char *)text.ptr, text.len, 0, NULL);
	auto_json json_t *compiled = NULL;
	const json_t *endpoint;
	struct fetch_url url;
	const char *query;
	struct error err;

	if (credential_compile(spec, &compiled, &err) < 0 ||
	    !(endpoint = json_at(compiled, "grant", "endpoint")))
		return;
	assert(fetch_url_parse(json_text(endpoint, "url"), &url) == 0 && url.secure);
	assert(text_equal(url.host, json_text(endpoint, "host")));
	assert(url.port == json_int(endpoint, "port"));
	query = text_after(url.target, json_text(endpoint, "path"));
	assert(query && (*query == '\0' || *query == '?'));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const types[] = { GRANT_OAUTH2, GRANT_GITHUB_APP, GRANT_AWS_ROLE };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		read_as_answer(types[i], 200, SPAN(data, size));
		read_as_answer(types[i], 400, SPAN(data, size));
	}
	read_as_spec(SPAN(data, size));
	return 0;
}
