/* The calls by which a sandbox's user lets others see its ports. */
#include "gateway/directory.h"
#include "gateway/keyring.h"
#include "gateway/router.h"
#include "gateway/steps.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/preview_link.h"
#include "lib/public_ports.h"
#include "lib/text.h"

#define DEFAULT_SECONDS 3600
#define MAX_ATTEMPTS 8

static int read_port(const struct request *request, unsigned *ret, struct error *err)
{
	uint64_t port;

	if (text_empty(request->gateway->settings->preview_domain))
		return error_msg(err, ENOSYS,
				 "previews are off: the operator has given them no domain");
	if (text_to_uint(span_from(request->operand), UINT16_MAX, &port) < 0 || port == 0)
		return error_msg(err, EINVAL, "a port is a number from 1 to 65535");
	if (port == SDK_PORT)
		return error_msg(err, EINVAL, "port %d stands for the SDKs' own calls: use another",
				 SDK_PORT);
	*ret = port;
	return 0;
}

static json_t *url_of(const struct request *request, unsigned port, const char *signature)
{
	return json_sprintf("https://%u-%s.%s/%s%s", port, request->id,
			    request->gateway->settings->preview_domain,
			    signature ? "?" PREVIEW_LINK_PARAMETER "=" : "", signature ?: "");
}

static int make_link(struct request *request, struct error *err)
{
	const json_t *asked = json_at(request->body, "seconds");
	json_int_t seconds = asked ? json_integer_value(asked) : DEFAULT_SECONDS;
	struct preview_link link = { .id = request->id, .issued_ms = clock_wall_ms() };
	char signature[PREVIEW_LINK_SIZE], expires[CLOCK_TEXT_SIZE];
	int r = read_port(request, &link.port, err);

	if (r < 0)
		return r;
	if (json_check_keys(request->body, JSON_KEYS("seconds"), err) < 0)
		return -EINVAL;
	if (seconds < 1 || seconds > PREVIEW_LINK_MAX_SECONDS)
		return error_msg(err, EINVAL, "seconds must be a whole number from 1 to %d",
				 PREVIEW_LINK_MAX_SECONDS);
	link.expires_ms = link.issued_ms + seconds * 1000;
	if (preview_link_sign(keyring_secret(request->gateway->keyring), &link, signature) < 0)
		return error_msg(err, EIO, "the gateway's key cannot sign a link");

	clock_format(expires, link.expires_ms);
	request_reply(request, 201,
		      json_pack("{s:o, s:s}", "url", url_of(request, link.port, signature),
				"expiresAt", expires));
	return 0;
}

/* With a version, the API server refuses it if the object has changed since. Takes the value. */
static int annotate(struct request *request, const char *version, const char *key, json_t *value,
		    step_fn *fn, struct error *err)
{
	json_t *patch =
		json_pack("{s:{s:s, s:s*, s:{s:o}}}", "metadata", "uid", kube_uid(request->sandbox),
			  "resourceVersion", version, "annotations", key, value);

	if (!patch)
		return error_oom(err);
	return step_call(request, KUBE_MERGE, &kube_sandboxes, kube_name(request->sandbox), NULL,
			 patch, fn, err);
}

static void on_revoked(struct request *request, json_t *sandbox, const struct error *failure)
{
	if (failure) {
		request_fail(request, failure);
		return;
	}
	directory_offer(request->gateway->directory, sandbox);
	request_reply(request, 204, NULL);
}

static int revoke_links(struct request *request, struct error *err)
{
	char now[CLOCK_TEXT_SIZE];

	clock_format(now, clock_wall_ms());
	return annotate(request, NULL, ANNOTATION_LINKS_REVOKED, json_string(now), on_revoked, err);
}

struct exposure {
	unsigned port, attempts;
	bool is_public;
};

static int read_sandbox(struct request *request, struct error *err);

static void on_written(struct request *request, json_t *sandbox, const struct error *failure)
{
	struct exposure *exposure = request->state;
	struct error err;

	if (!failure) {
		directory_offer(request->gateway->directory, sandbox);
		request_reply(request, 200,
			      json_pack("{s:o, s:b}", "url", url_of(request, exposure->port, NULL),
					"public", exposure->is_public));
	} else if (failure->code != EEXIST || ++exposure->attempts == MAX_ATTEMPTS) {
		request_fail(request, failure);
	} else if (read_sandbox(request, &err) < 0) {
		request_fail(request, &err);
	}
}

static void on_read(struct request *request, json_t *sandbox, const struct error *failure)
{
	const struct exposure *exposure = request->state;
	struct error err;

	if (failure)
		request_fail(request, failure);
	else if (annotate(request, json_text(sandbox, "metadata", "resourceVersion"),
			  ANNOTATION_PUBLIC_PORTS,
			  public_ports_with(sandbox, exposure->port, exposure->is_public),
			  on_written, &err) < 0)
		request_fail(request, &err);
}

/* The list is one value, so two calls at once must not each write what they last saw. */
static int read_sandbox(struct request *request, struct error *err)
{
	return step_call(request, KUBE_GET, &kube_sandboxes, kube_name(request->sandbox), NULL,
			 NULL, on_read, err);
}

static int set_exposure(struct request *request, struct error *err)
{
	struct exposure *exposure = request_keep(request, sizeof(*exposure), NULL);
	int r;

	if (!exposure)
		return error_oom(err);
	r = read_port(request, &exposure->port, err);
	if (r < 0)
		return r;
	if (json_check_keys(request->body, JSON_KEYS("public"), err) < 0)
		return -EINVAL;
	if (!json_is_boolean(json_at(request->body, "public")))
		return error_msg(err, EINVAL, "public must be true or false");
	exposure->is_public = json_flag(request->body, "public");
	if (exposure->is_public && request->gateway->settings->private_previews_only)
		return error_msg(err, EACCES,
				 "the operator allows no public previews: make a link instead");
	return read_sandbox(request, err);
}

const struct route preview_routes[] = {
	{ "POST", "/sunaba/v1/sandboxes/{id}/ports/{port}/links", &right_to_forward, make_link,
	  ROUTE_JSON, DIALECT_REST },
	{ "PUT", "/sunaba/v1/sandboxes/{id}/ports/{port}", &right_to_change, set_exposure,
	  ROUTE_JSON, DIALECT_REST },
	{ "DELETE", "/sunaba/v1/sandboxes/{id}/links", &right_to_change, revoke_links, 0,
	  DIALECT_REST },
	{ 0 },
};
