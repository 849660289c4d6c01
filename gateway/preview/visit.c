#include "gateway/preview/visit.h"

#include "gateway/directory.h"
#include "gateway/preview/access.h"
#include "gateway/preview/scrub.h"
#include "lib/clock.h"
#include "lib/public_ports.h"
#include "lib/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void visit_done(void *state)
{
	struct visit *visit = state;

	timer_free(visit->patrol);
	line_free(visit->line);
	answer_done(&visit->answer);
	seat_leave(&visit->seat);
}

int visit_check(const struct visit *visit, struct error *err)
{
	const struct gateway *gateway = visit->request->gateway;
	const json_t *sandbox = directory_find(gateway->directory, visit->request->id);

	switch (visit->admission) {
	case BY_LINK:
	case BY_COOKIE:
		return access_check_link(&visit->link, sandbox, clock_wall_ms(), err);
	case BY_TOKEN: /* The router keeps asking RBAC. */
		return 0;
	case AS_PUBLIC:
		if (!gateway->settings->private_previews_only &&
		    public_ports_have(sandbox, visit->port))
			return 0;
		break;
	}
	/* The same words whether or not there is such a sandbox. */
	return error_msg(err, EKEYREJECTED,
			 "This preview is private, or does not exist. Open it with a link from "
			 "`sunaba expose` or the console.");
}

void visit_set_cookie(const struct visit *visit)
{
	int64_t seconds = (visit->link.expires_ms - clock_wall_ms()) / 1000 + 1;
	char cookie[PREVIEW_LINK_SIZE + 128];

	if (text_print(cookie, sizeof(cookie),
		       LINK_COOKIE "=%.*s; Max-Age=%" PRId64
				   "; Path=/; Secure; HttpOnly; SameSite=Lax",
		       SPAN_ARG(link_in_query(&visit->request->head)), seconds) == 0)
		request_add_text(visit->request, "Set-Cookie", cookie);
}

void visit_add_own_headers(const struct visit *visit)
{
	struct request *request = visit->request;

	request_add_text(request, "Cache-Control", "no-store");
	request_add_text(request, "Content-Security-Policy",
			 "default-src 'none'; frame-ancestors 'none'");
	request_add_text(request, "Referrer-Policy", "no-referrer");
}

void visit_refuse(const struct visit *visit, unsigned status, const char *format, ...)
{
	char text[1024];
	va_list args;
	size_t len;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (request_has_begun(visit->request)) {
		request_refuse(visit->request, ECONNRESET, "%s", text);
		return;
	}
	len = strlen(text);
	text[len] = '\n';
	visit_add_own_headers(visit);
	/* RFC 9110, 15.5.2. No browser knows the scheme, so none asks for a password. */
	if (status == 401)
		request_add_text(visit->request, "WWW-Authenticate", "Sunaba-Link");
	if (status == 429)
		request_add_text(visit->request, "Retry-After", "1");
	request_reply_bytes(visit->request, status, "text/plain; charset=utf-8",
			    SPAN(text, len + 1));
}

void visit_turn_away(const struct visit *visit, const struct error *why)
{
	visit_refuse(visit, why->code == ENOENT ? 404 : 401, "%s", why->message);
}
