#include "controller/preview.h"

#include "controller/gateway_identity.h"
#include "controller/pod.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/preview_link.h"
#include "lib/sandbox.h"
#include "lib/session.h"
#include "lib/text.h"

/* Anyone who makes a pod can name an owner for it, so the Sandbox must name the pod too. */
static bool is_pod_of(const json_t *pod, const json_t *sandbox)
{
	return sandbox && text_equal(kube_controller(pod).uid, kube_uid(sandbox)) &&
	       text_equal(kube_annotation(sandbox, ANNOTATION_POD_NAME) ?: kube_name(sandbox),
			  kube_name(pod));
}

static int identify(const struct controller *controller, const char *node, const json_t *call,
		    char id[SANDBOX_ID_SIZE], struct error *err)
{
	const char *namespace = json_text(call, "namespace") ?: "";
	const json_t *pod = kube_cache_get(controller->caches[CACHE_PODS], namespace,
					   json_text(call, "name") ?: "");
	const json_t *sandbox = kube_cache_get(controller->caches[CACHE_SANDBOXES], namespace,
					       owning_sandbox(pod) ?: "");

	if (!pod_needs_plan(pod) || !text_equal(pod_node(pod), node) ||
	    !text_equal(kube_uid(pod), json_text(call, "uid")))
		return error_msg(err, EHOSTDOWN, "that pod is not on this node");
	if (!is_pod_of(pod, sandbox) || sandbox_id(sandbox, id) < 0)
		return error_msg(err, ESRCH,
				 "only a Sandbox has links, and this pod belongs to none");
	return 0;
}

static int sign(const struct controller *controller, const char *node, const json_t *call,
		json_t **ret, struct error *err)
{
	json_int_t port = json_int(call, "port"), seconds = json_int(call, "seconds");
	char id[SANDBOX_ID_SIZE], signature[PREVIEW_LINK_SIZE], expires[CLOCK_TEXT_SIZE];
	struct preview_link link = { .id = id, .port = port, .issued_ms = clock_wall_ms() };
	auto_buf struct buf key = { .secret = true };
	int r;

	if (port < 1 || port > UINT16_MAX)
		return error_msg(err, EINVAL, "port must be from 1 to %d", UINT16_MAX);
	if (seconds < 1 || seconds > PREVIEW_LINK_MAX_SECONDS)
		return error_msg(err, EINVAL, "seconds must be from 1 to %d",
				 PREVIEW_LINK_MAX_SECONDS);
	if (!controller_is_synced(controller))
		return error_msg(err, EAGAIN, "the controller is still starting");
	if ((r = identify(controller, node, call, id, err)) < 0 ||
	    (r = gateway_seal_key(controller, &key, err)) < 0)
		return r;
	link.expires_ms = link.issued_ms + seconds * 1000;
	r = preview_link_sign(buf_span(&key), &link, signature);
	if (r < 0)
		return error_set(err, r, "sign the link");
	clock_format(expires, link.expires_ms);
	*ret = json_pack("{s{ss ss ss}}", "link", "id", id, "signature", signature, "expires",
			 expires);
	return 0;
}

json_t *preview_reply(const struct controller *controller, const char *node, const json_t *call)
{
	struct error err;
	json_t *reply;

	return sign(controller, node, call, &reply, &err) < 0 ? session_failure_fields(&err)
							      : reply;
}
