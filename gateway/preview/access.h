/* Who may see a port: the rules of docs/previews.md, without I/O. */
#pragma once

#include "lib/http.h"
#include "lib/json.h"
#include "lib/preview_link.h"

/* Whether a link with a good signature holds now. The sandbox is NULL if there is none. */
int access_check_link(const struct preview_link *link, const json_t *sandbox, int64_t now_ms,
		      struct error *err);

/* Whether a browser says that a page of another origin caused the request. */
bool access_is_foreign(const struct http_request *request);
/* Whether a browser will show the answer as a page, whose scripts could read its address. */
bool access_is_navigation(const struct http_request *request);
/* Whether it fetches a service worker that could intercept a link to the port's root. */
bool access_is_root_worker(const struct http_request *request);
