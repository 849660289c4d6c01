#include "cli/registry/registry.h"

#include "cli/registry/login.h"

#define DOCKER_HUB_API "registry-1.docker.io"
#define ATTEMPTS 3

struct registry {
	struct reference reference;
	struct web *web;
	char *base; /* the repository's URL, with a final slash */
	struct login login;
	char *authorization; /* none until the registry asks */
};

void registry_free(struct registry *registry)
{
	if (!registry)
		return;
	web_free(registry->web);
	login_done(&registry->login);
	free(registry->base);
	free(registry->authorization);
	free(registry);
}

/* Fails with -EAGAIN for what may pass. */
static int refusal(const struct registry *registry, const struct web_response *response,
		   const char *request, struct error *err)
{
	auto_json json_t *body =
		json_loadb((const char *)response->body.data, response->body.len, 0, NULL);
	const char *message = json_text(json_array_get(json_at(body, "errors"), 0), "message");
	const struct login *login = &registry->login;
	const char *host = registry->reference.registry;
	long status = response->status;

	if (status == 401 || status == 403)
		return error_msg(err, EACCES,
				 "%s refused to %s %s (%ld%s%.200s): run `docker login %s`", host,
				 request,
				 login->basic || login->token || login->refresh_token
					 ? "with your credentials"
					 : "without credentials",
				 status, message ? " " : "", message ?: "", host);
	return error_msg(err, status >= 500 || status == 429 ? EAGAIN : EREMOTEIO,
			 "%s failed to %s (%ld%s%.200s)", host, request, status, message ? " " : "",
			 message ?: "");
}

/* ---- Authorization ---- */

static int set_authorization(struct registry *registry, const char *scheme, const char *value,
			     struct error *err)
{
	free(registry->authorization);
	registry->authorization = text_format("%s %s", scheme, value);
	return registry->authorization ? 0 : error_oom(err);
}

static int add_wish(const struct registry *registry, const struct challenge *challenge,
		    char separator, struct buf *out)
{
	auto_free char *scope =
		text_format("repository:%s:pull,push", registry->reference.repository);

	if (!scope || web_add_field(out, separator, "scope", scope) < 0)
		return -ENOMEM;
	return *challenge->service ? web_add_field(out, '&', "service", challenge->service) : 0;
}

static int ask_by_password(struct registry *registry, const struct challenge *challenge,
			   struct web_response *response, struct error *err)
{
	auto_free char *basic = text_format("Basic %s", registry->login.basic ?: "");
	struct web_request request = { "GET", .home = challenge->realm };
	auto_buf struct buf url = { 0 };

	if (!basic || buf_printf(&url, "%s", challenge->realm) < 0 ||
	    add_wish(registry, challenge, strchr(challenge->realm, '?') ? '&' : '?', &url) < 0 ||
	    buf_append(&url, SPAN("", 1)) < 0)
		return error_oom(err);
	request.url = (const char *)url.data;
	request.authorization = registry->login.basic ? basic : NULL;
	return web_send(registry->web, &request, response, err);
}

static int ask_by_refresh_token(struct registry *registry, const struct challenge *challenge,
				struct web_response *response, struct error *err)
{
	auto_buf struct buf form = { .secret = true };
	struct blob body;
	const struct web_request request = {
		"POST", challenge->realm, &body, .home = challenge->realm, .body_is_secret = true,
	};

	if (buf_printf(&form, "grant_type=refresh_token&client_id=sunaba") < 0 ||
	    web_add_field(&form, '&', "refresh_token", registry->login.refresh_token) < 0 ||
	    add_wish(registry, challenge, '&', &form) < 0)
		return error_oom(err);
	body = blob_in_memory("application/x-www-form-urlencoded", buf_span(&form));
	return web_send(registry->web, &request, response, err);
}

/* From the service that the registry names, which is often on another host. */
static int fetch_token(struct registry *registry, const struct challenge *challenge,
		       struct error *err)
{
	auto_response struct web_response response = { 0 };
	auto_json json_t *answer = NULL;
	const char *token;
	int r = registry->login.refresh_token
			? ask_by_refresh_token(registry, challenge, &response, err)
			: ask_by_password(registry, challenge, &response, err);

	if (r < 0)
		return r;
	if (response.status != 200)
		return refusal(registry, &response, "give a token", err);
	answer = json_loadb((const char *)response.body.data, response.body.len, 0, NULL);
	token = json_text(answer, "token");
	if (text_empty(token))
		token = json_text(answer, "access_token");
	if (text_empty(token))
		return error_msg(err, EPROTO, "the token service of %s answered with no token",
				 registry->reference.registry);
	return set_authorization(registry, "Bearer", token, err);
}

static int authorize(struct registry *registry, const struct challenge *challenge,
		     struct error *err)
{
	const struct login *login = &registry->login;
	int r;

	login_done(&registry->login);
	r = login_find(registry->reference.registry, &registry->login, err);
	if (r < 0)
		return r;
	if (challenge->scheme == SCHEME_BASIC)
		return login->basic ? set_authorization(registry, "Basic", login->basic, err) : 0;
	return login->token ? set_authorization(registry, "Bearer", login->token, err)
			    : fetch_token(registry, challenge, err);
}

/* A token can expire at any time, so any request may be challenged, once. */
static int call(struct registry *registry, const char *method, const char *url,
		const struct blob *body, struct web_response *response, struct error *err)
{
	struct web_request request = { method, url, body, .home = registry->base,
				       .authorization = registry->authorization };
	int r;

	if (!url)
		return error_oom(err);
	r = web_send(registry->web, &request, response, err);
	if (r < 0 || response->status != 401 || response->challenge.scheme == SCHEME_NONE)
		return r;
	r = authorize(registry, &response->challenge, err);
	request.authorization = registry->authorization;
	return r ?: web_send(registry->web, &request, response, err);
}

/* ---- Pushing ---- */

/* Leaves the upload's URL in the response. */
static int begin_upload(struct registry *registry, struct web_response *response, struct error *err)
{
	auto_free char *url = text_format("%sblobs/uploads/", registry->base);
	int r = call(registry, "POST", url, NULL, response, err);

	if (r == 0 && (response->status != 202 || !response->location))
		return refusal(registry, response, "begin an upload", err);
	return r;
}

static int push_blob(struct registry *registry, const struct blob *blob, struct error *err)
{
	auto_free char *stored = text_format("%sblobs/%s", registry->base, blob->digest);
	auto_response struct web_response response = { 0 };
	auto_free char *url = NULL;
	struct blob bytes = *blob;
	int r = call(registry, "HEAD", stored, NULL, &response, err);

	if (r < 0 || response.status == 200)
		return r;
	r = begin_upload(registry, &response, err);
	if (r != 0)
		return r;
	url = text_format("%s%cdigest=%s", response.location,
			  strchr(response.location, '?') ? '&' : '?', blob->digest);
	bytes.media_type = "application/octet-stream";
	r = call(registry, "PUT", url, &bytes, &response, err);
	if (r == 0 && response.status != 201)
		return refusal(registry, &response, "store a blob", err);
	return r;
}

static int push_manifest(struct registry *registry, const struct blob *manifest, struct error *err)
{
	auto_free char *url =
		text_format("%smanifests/%s", registry->base, registry->reference.tag);
	auto_response struct web_response response = { 0 };
	int r = call(registry, "PUT", url, manifest, &response, err);

	if (r == 0 && response.status != 201)
		return refusal(registry, &response, "store the manifest", err);
	return r;
}

int registry_push(struct registry *registry, const struct image *image, struct error *err)
{
	for (unsigned attempt = 1;; attempt++) {
		int r = push_blob(registry, &image->layer, err);

		if (r == 0)
			r = push_blob(registry, &image->config, err);
		if (r == 0)
			r = push_manifest(registry, &image->manifest, err);
		if ((r != -EAGAIN && r != -ECONNABORTED) || attempt == ATTEMPTS)
			return r;
		sleep(attempt);
	}
}

/* Only an upload shows the right to push. A registry that cannot cancel one lets it expire. */
static int check_access(struct registry *registry, struct error *err)
{
	auto_response struct web_response upload = { 0 }, ignored = { 0 };
	int r = begin_upload(registry, &upload, err);

	if (r == 0)
		call(registry, "DELETE", upload.location, NULL, &ignored, NULL);
	return r;
}

int registry_open(const struct reference *reference, const struct web_options *options,
		  struct registry **ret, struct error *err)
{
	auto_with(registry_free) struct registry *registry = calloc(1, sizeof(*registry));
	const char *host = reference->registry;
	int r;

	if (!registry)
		return error_oom(err);
	registry->reference = *reference;
	registry->base = text_format("%s://%s/v2/%s/", options->plain_http ? "http" : "https",
				     text_equal(host, DOCKER_HUB) ? DOCKER_HUB_API : host,
				     reference->repository);
	if (!registry->base)
		return error_oom(err);
	r = web_new(options, &registry->web, err) ?: check_access(registry, err);
	if (r == 0)
		*ret = take_ptr(&registry);
	return r;
}
