#include "cli/kube/transfer.h"

#include "lib/text.h"
#include "lib/version.h"

static bool add_header(struct kube_http *http, const char *name, struct span value)
{
	auto_free char *line = text_format("%s%.*s", name, SPAN_ARG(value));
	struct curl_slist *list;

	if (!line)
		return false;
	line[strcspn(line, "\r\n")] = '\0';
	list = curl_slist_append(http->headers, line);
	if (list)
		http->headers = list;
	return list;
}

static bool set_source(CURL *easy, CURLoption as_file, CURLoption as_blob,
		       const struct kube_source *source)
{
	struct curl_blob blob = { (void *)buf_span(&source->data).ptr, source->data.len,
				  CURL_BLOB_NOCOPY };

	if (source->file)
		return !curl_easy_setopt(easy, as_file, source->file);
	return !blob.len || !curl_easy_setopt(easy, as_blob, &blob);
}

static bool set_identity(struct kube_http *http, const struct kube_config *config)
{
	CURL *easy = http->easy;

	/* The cluster's CA replaces the system's. */
	if (config->ca.file || config->ca.data.len) {
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
		curl_easy_setopt(easy, CURLOPT_CAINFO, NULL);
	}
	return set_source(easy, CURLOPT_CAINFO, CURLOPT_CAINFO_BLOB, &config->ca) &&
	       set_source(easy, CURLOPT_SSLCERT, CURLOPT_SSLCERT_BLOB, &config->certificate) &&
	       set_source(easy, CURLOPT_SSLKEY, CURLOPT_SSLKEY_BLOB, &config->key) &&
	       (!config->token.data.len ||
		add_header(http, "Authorization: Bearer ", buf_span(&config->token.data)));
}

int kube_http_prepare(struct kube_http *http, const struct kube_config *config, const char *path,
		      unsigned timeout_s)
{
	auto_free char *url = text_format("%s%s", config->server, path);
	auto_free char *agent = text_format("%s/%s", program_invocation_short_name, SUNABA_VERSION);
	CURL *easy = http->easy = curl_easy_init();

	if (!url || !agent || !easy || !set_identity(http, config) ||
	    !add_header(http, "Accept: ", span_from("application/json")) ||
	    curl_easy_setopt(easy, CURLOPT_URL, url) ||
	    curl_easy_setopt(easy, CURLOPT_USERAGENT, agent) ||
	    curl_easy_setopt(easy, CURLOPT_PROXY, config->proxy ?: ""))
		return -ENOMEM;
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, http->headers);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, http->cause);
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, 5L);
	curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)timeout_s);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 10L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 2L);
	return 0;
}

int kube_http_set_body(struct kube_http *http, enum kube_verb verb, const json_t *body)
{
	struct kube_http_verb spelt = kube_http_verb(verb);
	CURL *easy = http->easy;

	if (!spelt.type)
		return 0;
	http->body.secret = true;
	if (!body || json_append_to(&http->body, body) < 0 ||
	    !add_header(http, "Content-Type: ", span_from(spelt.type)) ||
	    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, spelt.method) ||
	    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)http->body.len) ||
	    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, buf_span(&http->body).ptr))
		return -ENOMEM;
	return 0;
}

void kube_http_done(struct kube_http *http)
{
	curl_easy_cleanup(http->easy);
	curl_slist_free_all(http->headers);
	buf_done(&http->body);
}

long kube_http_status(const struct kube_http *http)
{
	long status = 0;

	curl_easy_getinfo(http->easy, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

const char *kube_http_cause(const struct kube_http *http, CURLcode result)
{
	return *http->cause ? http->cause : curl_easy_strerror(result);
}
