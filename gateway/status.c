#include "gateway/status.h"

#include "gateway/inside/envelope.h"
#include "lib/session.h"
#include "lib/text.h"

static const struct meaning {
	int code;
	unsigned status;
	const char *connect;
} meanings[] = {
	{ EINVAL, 400, "invalid_argument" },
	{ EBADMSG, 400, "invalid_argument" },
	{ EISDIR, 400, "invalid_argument" },
	{ ENOTDIR, 400, "invalid_argument" },
	{ ELOOP, 400, "invalid_argument" },
	{ ENAMETOOLONG, 400, "invalid_argument" },
	{ ENOEXEC, 400, "invalid_argument" },
	{ ESTALE, 400, "invalid_argument" }, /* the token of a page that has expired */
	{ EUSERS, 401, "unauthenticated" },  /* as the SDKs expect of an unknown Unix user */
	{ EKEYREJECTED, 401, "unauthenticated" },
	{ EACCES, 403, "permission_denied" },
	{ EPERM, 403, "permission_denied" },
	{ EROFS, 403, "permission_denied" },
	{ ENOENT, 404, "not_found" },
	{ ESRCH, 404, "not_found" },
	{ ETIME, 408, "deadline_exceeded" },
	{ EEXIST, 409, "already_exists" },
	{ EBUSY, 409, "failed_precondition" },
	{ ENOTEMPTY, 409, "failed_precondition" },
	{ EPIPE, 409, "failed_precondition" },
	{ EFBIG, 413, "invalid_argument" },
	{ ERROR_LONG_TARGET, 414, "invalid_argument" },
	{ EMEDIUMTYPE, 415, "invalid_argument" },
	{ ERANGE, 416, "out_of_range" },
	{ EAGAIN, 429, "resource_exhausted" },
	{ EMSGSIZE, 431, "invalid_argument" },
	{ ENOSYS, 501, "unimplemented" },
	{ EHOSTDOWN, 502, "unavailable" },
	{ ECONNREFUSED, 502, "unavailable" },
	{ ECONNRESET, 502, "unavailable" },
	{ EPROTO, 502, "unavailable" },
	{ EHOSTUNREACH, 503, "unavailable" },
	{ ECONNABORTED, 503, "unavailable" },
	{ EREMOTEIO, 503, "unavailable" },
	{ ETIMEDOUT, 504, "deadline_exceeded" },
	{ ENOSPC, 507, "resource_exhausted" },
	{ EDQUOT, 507, "resource_exhausted" },
	{ 0, 500, "internal" },
};

static const struct meaning *meaning_of(int code)
{
	const struct meaning *meaning = meanings;

	while (meaning->code && meaning->code != code)
		meaning++;
	return meaning;
}

unsigned status_for(int code)
{
	return meaning_of(code)->status;
}

/* Clients ignore it (RFC 9112, 4), so one phrase does for each class. */
const char *status_reason(unsigned status)
{
	static const char *const classes[] = { "Switching Protocols", "OK", "Redirect",
					       "Client Error", "Server Error" };

	return status >= 100 && status < 600 ? classes[status / 100 - 1] : "Unknown";
}

/* Whatever stands before the gateway should see these, and Connect's clients know them too. */
static bool is_turned_away(int code)
{
	return code == EKEYREJECTED || code == EACCES || code == EFBIG || code == ETIME ||
	       code == EBADMSG || code == EMEDIUMTYPE || code == EAGAIN;
}

struct failure_answer status_describe(const struct error *failure, enum dialect dialect,
				      bool has_begun)
{
	const struct meaning *meaning = meaning_of(failure->code);
	struct failure_answer answer = { meaning->status, "application/json", { 0 } };
	auto_json json_t *message = session_text(span_from(failure->message)), *body = NULL;

	if (dialect == DIALECT_TEXT) {
		answer.type = "text/plain; charset=utf-8";
		buf_printf(&answer.body, "%s\n", json_string_value(message) ?: "");
		return answer;
	}
	body = dialect == DIALECT_REST
		       ? json_pack("{si sO}", "code", meaning->status, "message", message)
		       : json_pack("{ss sO}", "code", meaning->connect, "message", message);
	if (dialect == DIALECT_CONNECT_STREAM && (has_begun || !is_turned_away(failure->code))) {
		answer = (struct failure_answer){ 200, ENVELOPE_MEDIA_TYPE, { 0 } };
		if (!body || envelope_append_end(&answer.body, body) < 0)
			buf_done(&answer.body);
	} else if (body) {
		json_append_to(&answer.body, body);
	}
	return answer;
}
