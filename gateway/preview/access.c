#include "gateway/preview/access.h"

#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/names.h"

int access_check_link(const struct preview_link *link, const json_t *sandbox, int64_t now_ms,
		      struct error *err)
{
	const char *revoked = kube_annotation(sandbox, ANNOTATION_LINKS_REVOKED);
	int64_t revoked_ms;

	if (now_ms >= link->expires_ms)
		return error_msg(err, EKEYREJECTED, "This link has expired. Ask for a new one.");
	if (!sandbox)
		return error_msg(err, ENOENT, "The sandbox of this link no longer exists.");
	if (!revoked)
		return 0;
	if (kube_time_parse(revoked, &revoked_ms) < 0)
		return error_msg(err, EKEYREJECTED,
				 "No link to this sandbox holds while its annotation %s is not a "
				 "time such as 2026-01-05T09:12:00Z.",
				 ANNOTATION_LINKS_REVOKED);
	if (link->issued_ms <= revoked_ms)
		return error_msg(err, EKEYREJECTED, "This link was revoked. Ask for a new one.");
	return 0;
}

bool access_is_foreign(const struct http_request *request)
{
	const struct http_fields *fields = &request->message.fields;
	struct span value;

	if (http_find_field(fields, "sec-fetch-site", &value))
		return !http_equal(value, "same-origin") && !http_equal(value, "none");
	/* The handshake of a WebSocket may have only this. */
	if (http_find_field(fields, "origin", &value))
		return !http_take_prefix(&value, "https://") ||
		       !http_same_letters(value, request->authority);
	return false;
}

bool access_is_navigation(const struct http_request *request)
{
	const struct http_fields *fields = &request->message.fields;
	struct span mode;

	if (http_find_field(fields, "sec-fetch-mode", &mode))
		return http_equal(mode, "navigate");
	return http_has_field(fields, HTTP_NAMES("upgrade-insecure-requests"));
}

/* A worker's scope is at most its script's directory, since answer.c lets nobody widen it. */
bool access_is_root_worker(const struct http_request *request)
{
	struct span rest = request->path;

	return http_has_field(&request->message.fields, HTTP_NAMES("service-worker")) &&
	       span_take(&rest, 1, NULL) && !span_take_until(&rest, '/', NULL);
}
