/*
 * libcurl signs the requests. Debian 12's version signs the path and the query as they are given,
 * and does not hash a body for S3. So names need no escaping, queries are written sorted and
 * escaped, and we supply the body's hash.
 */
#include "node/bucket/s3.h"

#include "lib/text.h"
#include "lib/version.h"
#include "node/bucket/s3_xml.h"
#include "node/bucket/sparse.h"

#include <curl/curl.h>
#include <sys/param.h>

/*
 * Debian's libcurl loads GnuTLS for protocols that we never use. This is what its macro
 * GNUTLS_SKIP_GLOBAL_INIT defines, and keeps it from starting up, which takes most of a megabyte.
 */
int _gnutls_global_init_skip(void);
int _gnutls_global_init_skip(void)
{
	return 1;
}

#define ATTEMPTS 4
#define FIRST_PAUSE_MS 100U
#define CONNECT_SECONDS 10L
/* A transfer is given up when it is slower than this for so long. */
#define STALL_BYTES_PER_SECOND 1024L
#define STALL_SECONDS 30L

#define MAX_ERROR_BODY (64 << 10)
#define MAX_HEADERS (64 << 10)
#define MAX_PAGE (4 << 20)
/* S3 may answer with an empty page while it skips deleted objects. */
#define MAX_FRUITLESS_PAGES 1000

DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)
DEFINE_CLEANUP(char *, curl_free)

struct s3 {
	const struct bucket_settings *settings;
	CURL *easy;
	char cause[CURL_ERROR_SIZE];
};

struct request {
	const char *method;
	const char *name;  /* of the object, or of the folder that is listed */
	const char *query; /* only for a listing */
	const char *header;
	struct span body;
	struct buf *answer;
	size_t max;

	size_t header_bytes;
	bool too_large;
};

static size_t on_header(UNUSED char *data, UNUSED size_t one, size_t length, void *ctx)
{
	struct request *request = ctx;

	request->header_bytes += length;
	return request->header_bytes <= MAX_HEADERS ? length : 0;
}

static size_t on_data(char *data, UNUSED size_t one, size_t length, void *ctx)
{
	struct request *request = ctx;

	request->too_large = request->answer->len + length > MAX(request->max, MAX_ERROR_BODY);
	return request->too_large || buf_append(request->answer, SPAN(data, length)) < 0 ? 0
											 : length;
}

static bool trust_only(CURL *easy, char *ca)
{
	struct curl_blob blob = { ca, strlen(ca), CURL_BLOB_COPY };

	return !curl_easy_setopt(easy, CURLOPT_CAINFO, NULL) &&
	       !curl_easy_setopt(easy, CURLOPT_CAPATH, NULL) &&
	       !curl_easy_setopt(easy, CURLOPT_CAINFO_BLOB, &blob);
}

static bool configure(struct s3 *s3)
{
	const struct bucket_settings *settings = s3->settings;
	auto_free char *scope = text_format("aws:amz:%s:s3", settings->region);
	CURL *easy = s3->easy;

	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, s3->cause);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_SECOND);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
	return scope && !curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https") &&
	       !curl_easy_setopt(easy, CURLOPT_USERAGENT, SUNABA_USER_AGENT) &&
	       !curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, scope) &&
	       !curl_easy_setopt(easy, CURLOPT_USERNAME, settings->access_key_id) &&
	       !curl_easy_setopt(easy, CURLOPT_PASSWORD, settings->secret_access_key) &&
	       (!settings->ca || trust_only(easy, settings->ca));
}

int s3_new(const struct bucket_settings *settings, struct s3 **ret, struct error *err)
{
	struct s3 *s3 = calloc(1, sizeof(*s3));

	if (!s3)
		return error_oom(err);
	s3->settings = settings;
	if (!(s3->easy = curl_easy_init()) || !configure(s3)) {
		s3_free(s3);
		return error_msg(err, EIO, "libcurl cannot be set up for S3");
	}
	*ret = s3;
	return 0;
}

void s3_free(struct s3 *s3)
{
	if (s3)
		curl_easy_cleanup(s3->easy);
	free(s3);
}

static struct curl_slist *headers_of(const struct s3 *s3, const struct request *request)
{
	auto_with(curl_slist_free_all) struct curl_slist *list = NULL;
	auto_strv struct strv lines = { 0 };
	char digest[DIGEST_SIZE];

	digest_of(request->body, digest);
	strv_add(&lines, "x-amz-content-sha256: %s", digest);
	if (s3->settings->session_token)
		strv_add(&lines, "x-amz-security-token: %s", s3->settings->session_token);
	if (text_equal(request->method, "PUT"))
		strv_add(&lines, "Content-Type: application/octet-stream");
	if (request->header)
		strv_add(&lines, "%s", request->header);
	for (size_t i = 0; i < lines.len; i++) {
		struct curl_slist *longer = curl_slist_append(list, lines.items[i]);

		if (!longer)
			return NULL;
		list = longer;
	}
	return lines.failed ? NULL : take_ptr(&list);
}

static bool prepare(struct s3 *s3, struct request *request, struct curl_slist *headers)
{
	const struct bucket_settings *settings = s3->settings;
	auto_free char *url = request->query ? text_format("%s?%s", settings->url, request->query)
					     : text_format("%s%s%s", settings->url,
							   settings->prefix, request->name);
	CURL *easy = s3->easy;

	if (text_equal(request->method, "PUT")) {
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, (const char *)request->body.ptr ?: "");
	} else {
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)0);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, NULL);
		curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
	}
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, request);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
	return url && !curl_easy_setopt(easy, CURLOPT_URL, url) &&
	       !curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
}

/* A wrong bucket or a proxy also answers 404, and that must not pass for a lost snapshot. */
static int errno_of(long status, const char *code)
{
	if (status == 404 && text_equal(code, "NoSuchKey"))
		return ENOENT;
	if (status == 401 || status == 403)
		return EACCES;
	if (status == 412)
		return ESTALE;
	if (status == 416)
		return EBADMSG;
	if ((status >= 500 && status != 501) || status == 408 || status == 409 || status == 429 ||
	    text_equal(code, "RequestTimeout"))
		return EAGAIN;
	return EREMOTEIO;
}

static int errno_of_transfer(CURLcode result)
{
	switch (result) {
	case CURLE_COULDNT_RESOLVE_HOST:
	case CURLE_COULDNT_CONNECT:
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
	case CURLE_PARTIAL_FILE:
	case CURLE_GOT_NOTHING:
		return EAGAIN;
	case CURLE_OPERATION_TIMEDOUT:
		return ETIMEDOUT;
	default:
		return EREMOTEIO;
	}
}

static int attempt(struct s3 *s3, struct request *request, struct error *err)
{
	const char *verb = request->query ? "LIST" : request->method;
	char code[S3_CODE_SIZE];
	CURLcode result;
	long status = 0;

	buf_consume(request->answer, request->answer->len);
	request->header_bytes = 0;
	request->too_large = false;
	result = curl_easy_perform(s3->easy);
	curl_easy_getinfo(s3->easy, CURLINFO_RESPONSE_CODE, &status);
	if (request->too_large && status / 100 == 2)
		return error_msg(err, request->query || request->max == 0 ? EPROTO : EBADMSG,
				 "%s %s: the bucket's answer is larger than any that we store",
				 verb, request->name);
	if (result != CURLE_OK && !request->too_large)
		return error_msg(err, errno_of_transfer(result),
				 "%s %s: no answer from the bucket: %s", verb, request->name,
				 *s3->cause ? s3->cause : curl_easy_strerror(result));
	if (status / 100 == 2)
		return 0;
	s3_error_code(buf_span(request->answer), code);
	return error_msg(err, errno_of(status, code), "%s %s: the bucket answers %ld%s%s", verb,
			 request->name, status, *code ? " " : "", code);
}

static int perform(struct s3 *s3, struct request *request, struct error *err)
{
	auto_with(curl_slist_free_all) struct curl_slist *headers = headers_of(s3, request);
	int r;

	if (!headers || !prepare(s3, request, headers))
		return error_oom(err);
	for (int i = 0; (r = attempt(s3, request, err)) == -EAGAIN && i + 1 < ATTEMPTS; i++)
		usleep((FIRST_PAUSE_MS * 1000) << (2 * i));
	return r;
}

/*
 * It is opaque, and goes back in a header, so it may have any visible character. If-Match never
 * matches a weak one (RFC 9110, sections 8.8.3 and 13.1.1).
 */
static void copy_etag(CURL *easy, char ret[S3_ETAG_SIZE])
{
	struct curl_header *header;
	bool usable = curl_easy_header(easy, "ETag", 0, CURLH_HEADER, -1, &header) == CURLHE_OK &&
		      text_print(ret, S3_ETAG_SIZE, "%s", header->value) == 0 &&
		      !text_after(ret, "W/");

	for (const char *at = ret; usable && *at; at++)
		usable = *at > ' ' && *at <= '~';
	if (!usable)
		*ret = '\0';
}

int s3_get(struct s3 *s3, const char *name, size_t max, struct buf *out,
	   char ret_etag[S3_ETAG_SIZE], struct error *err)
{
	struct request request = { "GET", name, .answer = out, .max = max };
	int r = perform(s3, &request, err);

	if (r == 0 && ret_etag)
		copy_etag(s3->easy, ret_etag);
	return r;
}

int s3_get_start(struct s3 *s3, const char *name, size_t length, size_t max, struct buf *out,
		 struct error *err)
{
	char range[64];
	struct request request = { "GET", name, .header = range, .answer = out, .max = max };

	text_print(range, sizeof(range), "Range: bytes=0-%zu", length - 1);
	return perform(s3, &request, err);
}

int s3_put(struct s3 *s3, const char *name, struct span body, const char *etag, struct error *err)
{
	auto_buf struct buf answer = { 0 };
	struct request request = { "PUT", name, .body = body, .answer = &answer };
	char condition[S3_ETAG_SIZE + 16];

	if (!text_empty(etag)) {
		text_print(condition, sizeof(condition), "If-Match: %s", etag);
		request.header = condition;
	}
	return perform(s3, &request, err);
}

int s3_delete(struct s3 *s3, const char *name, struct error *err)
{
	auto_buf struct buf answer = { 0 };
	struct request request = { "DELETE", name, .answer = &answer };
	int r = perform(s3, &request, err);

	return r == -ENOENT ? 0 : r;
}

/* Takes the token of the page, and leaves that of the next. */
static int list_page(struct s3 *s3, const char *folder, char token[S3_TOKEN_SIZE], json_t *objects,
		     struct error *err)
{
	auto_free char *start = text_format("%s%s", s3->settings->prefix, folder), *query = NULL;
	auto_with(curl_free) char *prefix = start ? curl_easy_escape(s3->easy, start, 0) : NULL;
	auto_with(curl_free) char *from = curl_easy_escape(s3->easy, token, 0);
	auto_buf struct buf answer = { 0 };
	struct request request = { "GET", *folder ? folder : "/", .answer = &answer,
				   .max = MAX_PAGE };
	auto_json json_t *page = json_object();
	const char *key;
	json_t *time;
	int r;

	if (!page || !prefix || !from ||
	    !(query = text_format("%s%s%slist-type=2&max-keys=1000&prefix=%s",
				  *token ? "continuation-token=" : "", from, *token ? "&" : "",
				  prefix)))
		return error_oom(err);
	request.query = query;
	if ((r = perform(s3, &request, err)) < 0 ||
	    (r = s3_page_parse(buf_span(&answer), page, token, err)) < 0)
		return r;
	json_object_foreach(page, key, time)
		if (text_after(key, start) &&
		    json_object_set(objects, key + strlen(s3->settings->prefix), time) < 0)
			return error_oom(err);
	return 0;
}

int s3_list(struct s3 *s3, const char *folder, size_t max, json_t **ret, struct error *err)
{
	auto_json json_t *objects = json_object();
	char token[S3_TOKEN_SIZE] = "";
	unsigned fruitless = 0;

	if (!objects)
		return error_oom(err);
	do {
		size_t before = json_object_size(objects);
		int r = list_page(s3, folder, token, objects, err);

		if (r < 0)
			return r;
		fruitless += json_object_size(objects) == before;
		if (json_object_size(objects) > max || fruitless > MAX_FRUITLESS_PAGES)
			return error_msg(err, EPROTO, "the bucket's listing of /%s is too long",
					 folder);
	} while (*token);
	*ret = take_ptr(&objects);
	return 0;
}
