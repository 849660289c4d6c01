/*
 * Admits a request to a preview. All previews are of one site, so to a browser SameSite does not
 * set one apart from another. The cookie therefore counts only where the browser says that the
 * preview itself or its user made the request.
 */
#include "gateway/directory.h"
#include "gateway/keyring.h"
#include "gateway/preview/access.h"
#include "gateway/preview/scrub.h"
#include "gateway/preview/visit.h"
#include "gateway/router.h"
#include "lib/sha256.h"
#include "lib/text.h"

#include <openssl/crypto.h>

#define HTML "text/html; charset=utf-8"
#define PAGE(body)                                                                         \
	"<!doctype html><html lang=en><meta name=viewport content=\"width=device-width\">" \
	"<meta name=color-scheme content=\"light dark\"><title>Sunaba preview</title>" body "\n"
#define RECEIPT_SIZE (2 * SHA256_DIGEST_LENGTH + 1)

/* It shows that a browser came by that link. Alone it opens nothing, so the guest may see it. */
static void receipt_for(struct span signature, char out[RECEIPT_SIZE])
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	sha256(signature, digest);
	text_hex(out, SPAN(digest, sizeof(digest)));
}

static bool has_receipt(const struct http_request *head)
{
	struct span shown = link_in_query(head);
	char receipt[RECEIPT_SIZE];

	receipt_for(link_in_cookie(head), receipt);
	return shown.len == RECEIPT_SIZE - 1 && CRYPTO_memcmp(shown.ptr, receipt, shown.len) == 0;
}

/* With the origin written out, no path can pass for another host. */
static int append_own_url(struct buf *out, const struct http_request *head)
{
	return buf_printf(out, "https://%.*s", SPAN_ARG(head->authority))
		       ?: append_target(out, head);
}

/*
 * No page may ever have the link as its address, not even ours: the guest's next page could read it
 * there. But after a redirect the request is as foreign as it was, so it then carries a receipt.
 */
static int exchange_link(const struct visit *visit, struct error *err)
{
	struct request *request = visit->request;
	auto_buf struct buf url = { 0 };
	char receipt[RECEIPT_SIZE];

	if (append_own_url(&url, &request->head) < 0)
		return error_oom(err);
	receipt_for(link_in_query(&request->head), receipt);
	if (access_is_foreign(&request->head) &&
	    buf_printf(&url, "%c" PREVIEW_LINK_PARAMETER "=%s",
		       memchr(url.data, '?', url.len) ? '&' : '?', receipt) < 0)
		return error_oom(err);
	visit_set_cookie(visit);
	visit_add_own_headers(visit);
	request_add_header(request, span_from("Location"), buf_span(&url));
	request_reply_bytes(request, text_equal(request->method, "GET") ? 303 : 307, NULL,
			    SPAN(NULL, 0));
	return 0;
}

/* The request that this page makes is the preview's own. */
static int honour_receipt(const struct visit *visit, struct error *err)
{
	struct request *request = visit->request;
	auto_buf struct buf refresh = { 0 };

	if (buf_printf(&refresh, "0; url=") < 0 || append_own_url(&refresh, &request->head) < 0)
		return error_oom(err);
	visit_add_own_headers(visit);
	request_add_header(request, span_from("Refresh"), buf_span(&refresh));
	request_reply_bytes(request, 200, HTML, span_from(PAGE("<p>Opening the preview…")));
	return 0;
}

/* A viewer who followed an honest link, or comes back from a sign-in, can go on with one click. */
static void refuse_foreign(const struct visit *visit)
{
	struct request *request = visit->request;

	if (!text_equal(request->method, "GET") || !access_is_navigation(&request->head)) {
		visit_refuse(visit, 403, "A page of another origin cannot use a private preview.");
		return;
	}
	visit_add_own_headers(visit);
	request_reply_bytes(request, 403, HTML,
			    span_from(PAGE("<p>Another page sent you to this private preview. "
					   "If you meant to come, <a href=\"\">continue</a>.")));
}

/* Without a good signature it leaves `why` alone: only who has one may learn more. */
static bool admits(struct visit *visit, enum admission admission, struct span signature,
		   struct error *why)
{
	struct span key = keyring_secret(visit->request->gateway->keyring);

	visit->admission = admission;
	visit->link = (struct preview_link){ .id = visit->request->id, .port = visit->port };
	return signature.len > 0 && preview_link_verify(key, signature, &visit->link) == 0 &&
	       visit_check(visit, why) == 0;
}

static void relay_unaided(struct visit *visit)
{
	struct request *request = visit->request;

	request->sandbox = json_incref(directory_find(request->gateway->directory, request->id));
	request->namespace = kube_namespace(request->sandbox);
	relay_start(visit);
}

static int relay_for_caller(struct request *request, UNUSED struct error *err)
{
	relay_start(request->state);
	return 0;
}

static int admit(struct visit *visit, struct error *err)
{
	static const struct route traffic = { .right = &right_to_forward,
					      .handler = relay_for_caller,
					      .dialect = DIALECT_TEXT };
	struct request *request = visit->request;
	struct span token = request_header(request, TRAFFIC_HEADER);
	bool is_public, has_cookie;
	struct error why;

	visit->admission = AS_PUBLIC;
	is_public = visit_check(visit, &why) == 0;

	if (admits(visit, BY_LINK, link_in_query(&request->head), &why)) {
		if (access_is_navigation(&request->head))
			return exchange_link(visit, err);
		relay_unaided(visit);
		return 0;
	}

	has_cookie = admits(visit, BY_COOKIE, link_in_cookie(&request->head), &why);
	if (has_cookie && text_equal(request->method, "GET") && has_receipt(&request->head))
		return honour_receipt(visit, err);
	if (has_cookie && !access_is_foreign(&request->head)) {
		relay_unaided(visit);
	} else if (is_public) {
		visit->admission = AS_PUBLIC;
		relay_unaided(visit);
	} else if (token.len > 0) {
		visit->admission = BY_TOKEN;
		router_admit_traffic(request, request->id, token, &traffic);
	} else if (has_cookie) {
		refuse_foreign(visit);
	} else {
		visit_turn_away(visit, &why);
	}
	return 0;
}

int preview_serve(struct request *request, const char *id, unsigned port, struct error *err)
{
	struct visit *visit = request_keep(request, sizeof(*visit), visit_done);

	request->dialect = DIALECT_TEXT;
	if (!visit)
		return error_oom(err);
	visit->request = request;
	visit->port = port;

	if (!id) {
		visit_refuse(visit, 404, "A preview's name begins with a port and a sandbox's id.");
		return 0;
	}
	if (request->path[0] != '/') {
		visit_refuse(visit, 400, "A request to a preview needs a path.");
		return 0;
	}
	memmove(request->id, id, SANDBOX_ID_SIZE);
	return admit(visit, err);
}
