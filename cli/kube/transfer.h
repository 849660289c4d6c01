/* One request to the API server, as libcurl takes it. */
#pragma once

#include "lib/kube/http.h"

#include <curl/curl.h>

/* Zeroed, it is empty. It must not move once it is prepared. */
struct kube_http {
	CURL *easy;
	struct curl_slist *headers;
	struct buf body;
	char cause[CURL_ERROR_SIZE];
};

int kube_http_prepare(struct kube_http *http, const struct kube_config *config, const char *path,
		      unsigned timeout_s);
/* Without this it is a GET. */
int kube_http_set_body(struct kube_http *http, enum kube_verb verb, const json_t *body);
void kube_http_done(struct kube_http *http);

/* 0 until the answer has begun. */
long kube_http_status(const struct kube_http *http);
const char *kube_http_cause(const struct kube_http *http, CURLcode result);
